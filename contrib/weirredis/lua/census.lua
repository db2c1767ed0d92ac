-- The heartbeat's script. Its key is a sorted set of the replicas, each with the second
-- in which it was last seen. The member 'count' has minus their number, which spares
-- an ACL the right to ZCARD.
--
-- ARGV has the seconds that a silent replica stays, the number of open replicas, those
-- replicas, and then any that have closed. The reply is the count, and then a 1 for each
-- open replica that is new, or a 0.
local key, stay, open = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])
local now = tonumber(redis.call('TIME')[1])

-- A full server lets this write through, and then all that follow it.
local count = -redis.call('ZREMRANGEBYSCORE', key, 1, now - stay)
count = count - (redis.call('ZSCORE', key, 'count') or 0)
local reply = {}
for i = 1, open do
	reply[i + 1] = redis.call('ZADD', key, now, ARGV[i + 2])
	count = count + reply[i + 1]
end
for i = open + 3, #ARGV do
	count = count - redis.call('ZREM', key, ARGV[i])
end
if count > 0 then
	redis.call('ZADD', key, -count, 'count')
	if redis.call('PTTL', key) < stay * 1000 then
		redis.call('PEXPIRE', key, (stay + 60) * 1000)
	end
else
	redis.call('DEL', key)
end
reply[1] = count
return reply
