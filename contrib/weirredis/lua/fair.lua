-- What fairbucket.lua and fairslots.lua have in common. Each wraps an algorithm, which still decides
-- whether there is room, and may only deny more. So no share ever passes a limit.
--
-- The shares are in a sorted set beside the limit's key. Its one member with the score -inf is the
-- header, which is packed numbers. With one key, the header and the tenants expire together.

-- A sharer is function(asked, shares, tenant, class, classes, weight, shareOnly). It returns an algorithm.
local sharers = { false, false }

local function readHeader(shares)
	return redis.call('ZRANGEBYSCORE', shares, '-inf', '-inf')[1]
end

local function writeHeader(shares, old, new, life)
	if new ~= old then
		redis.call('ZADD', shares, '-inf', new) -- first, so that a full server refuses it
		if old then
			redis.call('ZREM', shares, old)
		end
	end
	redis.call('PEXPIRE', shares, expiry(life))
end

-- fair returns the algorithm of the check that starts at this place in packed.
local function fair(kind, asked, shares, packed, place)
	local class, classes, shareOnly, weight, tenant = struct.unpack('<BBBHc11', packed, place + SHARE_PLACE)
	return sharers[kind - FAIR_KIND + 1](asked, shares, tenant, class, classes, weight, shareOnly == 1)
end
