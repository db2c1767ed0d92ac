-- Reads or writes tenants' records. KEYS[1] is a sorted set with three kinds of member:
--
--   'e', version, hash, the id's length, id, record   with its version as the score
--   'i', id                                           with minus that version
--   'h', first version, latest version, sum of hashes with the score +inf
--
-- So one range by score has all changes after a version, and ends with the head. They share a key, so
-- that a server loses all or none. A removal is an entry with no record. KEYS[2] lists the versions of those.
--
-- ARGV has the action, the record that a swap expects, and how many removals to keep. Then it has an
-- id, a record and a hash for each tenant. The reply is the record that the last one had.
local key, removals, action = KEYS[1], KEYS[2], ARGV[1]

local function score(version)
	return string.format('%.0f', version)
end

local function memberAt(place)
	return redis.call('ZRANGEBYSCORE', key, place, place)[1]
end

-- open returns an entry's hash, id and record.
local function open(entry)
	local hash, length = struct.unpack('<I4I4', entry, 10)
	return hash, entry:sub(18, 17 + length), entry:sub(18 + length)
end

-- forgetOldestRemoval leaves alone a tenant that has been set again.
local function forgetOldestRemoval()
	local entry = memberAt(redis.call('LINDEX', removals, 0))
	redis.call('LTRIM', removals, 1, -1)
	if entry then
		local _, id, record = open(entry)
		if record == '' then
			redis.call('ZREM', key, entry, 'i' .. id)
		end
	end
end

local function write(id, record, hash, old, oldHash)
	-- Versions follow the clock, so that they still rise after the server has lost some.
	local time = redis.call('TIME')
	local version = time[1] * 1e6 + time[2]
	local head, origin, latest, sum = memberAt('+inf'), version, 0, 0
	if head then
		origin, latest, sum = struct.unpack('<ddI4', head, 2)
	end
	version = math.max(version, latest + 1)
	if record == '' then
		if redis.call('LLEN', removals) >= tonumber(ARGV[3]) then
			forgetOldestRemoval()
		end
		redis.call('RPUSH', removals, score(version))
	end
	redis.call('ZREM', key, head or '', old or '')
	redis.call('ZADD', key,
		score(version), 'e' .. struct.pack('<dI4I4', version, hash, #id) .. id .. record,
		score(-version), 'i' .. id,
		'+inf', 'h' .. struct.pack('<ddI4', origin, version, (sum + hash - oldHash) % 2 ^ 32))
end

local found
for i = 4, #ARGV, 3 do
	local id, record = ARGV[i], ARGV[i + 1]
	local place = redis.call('ZSCORE', key, 'i' .. id)
	local old = place and memberAt(score(-place))
	local oldHash, _ = 0, nil
	found = ''
	if old then
		oldHash, _, found = open(old)
	end
	local wanted = action == 'put' or action == 'swap' and found == ARGV[2] or action == 'restore' and not old
	-- Removing an unknown tenant is a change too: it keeps a replica from restoring it.
	if wanted and not (old and found == record) then
		write(id, record, tonumber(ARGV[i + 2]), old, oldHash)
	end
end
return found
