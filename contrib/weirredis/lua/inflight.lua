-- In-flight caps. The state is a sorted set of leases, "token:units", scored by when
-- they lapse. The member "sum" has the negated sum of their units as its score.
-- Leases are renewed in real time, and so always run on the server's clock.

algorithms[5] = function(key, cost, n, lease, _, _, _, _, _, x, y)
	local now = serverTime()
	local member, lapses = string.format('%d-%d:%d', x, y, cost), string.format('%d', now + lease)
	local function outlive()
		-- Replicas may have leases of different lengths.
		redis.call('PEXPIRE', key, expiry(math.max(lease, (redis.call('PTTL', key) - margin) * 1000)))
	end
	if op == RENEW then
		return function()
			-- A full server refuses only a script's first write, and only one that may grow.
			outlive()
			-- A renewal that comes late must not shorten the lease of a grant that has been detached.
			redis.call('ZADD', key, 'XX', 'GT', lapses, member)
		end, 0
	end

	local present = string.format('%d', now)
	local used = -(redis.call('ZSCORE', key, 'sum') or 0)
	for _, lapsed in ipairs(redis.call('ZRANGEBYSCORE', key, 0, present)) do
		used = used - lapsed:match(':(%d+)')
	end
	if op < REFUND and cost > math.max(n - used, 0) then
		return nil, cost > n and NEVER or lease, n - used, 0
	end
	return function()
		if op == TAKE then
			-- This comes first, so that a full server refuses it.
			used = used + cost * redis.call('ZADD', key, lapses, member)
		end
		redis.call('ZREMRANGEBYSCORE', key, 0, present)
		if op ~= TAKE then
			used = used - cost * redis.call('ZREM', key, member)
		end
		if used <= 0 then
			return redis.call('DEL', key)
		end
		redis.call('ZADD', key, string.format('%d', -used), 'sum')
		outlive()
	end, 0, n - used - cost, 0, 0, 0, x, y
end
