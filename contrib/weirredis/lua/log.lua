-- The sliding log. The state is a list with one time for each unit, oldest first. A
-- sorted set would merge equal times.

algorithms[4] = function(key, cost, n, per, _, _, _, at)
	if op == CREDIT then
		return function()
			redis.call('LTRIM', key, 0, string.format('%d', -cost - 1))
		end, 0
	elseif op >= REFUND then
		return function()
			redis.call('LREM', key, string.format('%d', -cost), string.format('%d', at))
		end, 0
	end

	local function stamp(i)
		return tonumber(redis.call('LINDEX', key, i))
	end
	local length = redis.call('LLEN', key)
	local newest = length > 0 and stamp(-1) or -NEVER
	local now = math.max(clock, newest)
	-- Few stamps expire between calls, so gallop from the oldest, then bisect.
	local dead, live, step = newest + per <= now and length or 0, length - 1, 1
	while dead < live do
		local i = math.min(dead + step - 1, math.floor((dead + live) / 2))
		if stamp(i) + per <= now then
			dead, step = i + 1, step * 2
		else
			live = i
		end
	end

	local used = length - dead
	if cost == 0 or op ~= CHARGE and used + cost > n then
		local retry = cost == 0 and 0 or cost > n and NEVER or stamp(length + cost - n - 1) + per - clock
		return nil, retry, n - used, used > 0 and newest + per - clock or 0
	end
	return function()
		-- Under a lowered limit, the log holds more than n until they expire.
		local keep, text = math.max(n, used), string.format('%d', now)
		local left, batch = math.min(cost, keep), {}
		for i = 1, math.min(left, 1000) do
			batch[i] = text
		end
		local size = math.min(used + left, keep)
		while left > 0 do
			length = redis.call('RPUSH', key, unpack(batch, 1, math.min(left, #batch)))
			left = left - #batch
		end
		if size > 0 and size < length then
			redis.call('LTRIM', key, -size, -1)
		end
		redis.call('PEXPIRE', key, expiry(now + per - clock))
	end, 0, n - used - cost, now + per - clock, now
end
