-- Fixed windows and calendars. The state is the count, when it ends, and the times
-- of its first and latest charge.

-- For a fixed window a is its length, and b is 0. For a calendar a to d are the edges
-- of the client's period and its neighbours, since the server's time may be in any.
-- It also returns when the period starts, for paced.lua.
algorithms[2] = function(key, cost, n, a, b, c, d, at, x)
	local now, count, ends, first = clock, 0, 0, 0
	local old = redis.call('GET', key)
	if old then
		local latest
		count, ends, first, latest = struct.unpack('<dddd', old)
		now = math.max(now, latest)
	end

	local start, edge
	if b == 0 then
		start = now - now % a
		edge = start + a
	elseif now < a or now >= d then
		error({ err = 'ERR weir: the clocks of client and server are over a calendar period apart' })
	elseif now < b then
		start, edge = a, b
	elseif now < c then
		start, edge = b, c
	else
		start, edge = c, d
	end

	if now >= ends or count == 0 then
		count, ends, first = 0, edge, now
	elseif ends ~= edge and (edge < ends or first >= start - (edge - start) * 1.2) then
		-- The zone or billing day has changed. Usage from over a period before this one
		-- (periods vary) is not carried on, or two settings could pass it back and forth
		-- for good.
		ends = edge
		if op == TAKE then
			redis.call('SET', key, struct.pack('<dddd', count, ends, first, now), 'PX', expiry(ends - clock))
		end
	end

	local retry = 0
	if op >= REFUND then
		-- The grant must still count, under the setting that it was made with and this one.
		if op ~= CREDIT and (count >= MOST or now >= x or at < math.max(first, start)) then
			return
		end
		count = math.max(count - cost, 0)
	elseif op == CHARGE or cost <= math.max(n - count, 0) then
		count = math.min(count + cost, MOST)
	else
		retry = cost > n and NEVER or ends - clock
	end
	return struct.pack('<dddd', count, ends, first, now), retry, n - count, count > 0 and ends - clock or 0, now, ends, 0, start
end
