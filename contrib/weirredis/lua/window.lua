-- Fixed windows and calendars. The state is the count, when it ends, the times of its
-- first and latest charge, and its stamp. paced.lua keeps two more numbers before the stamp,
-- and the ID of a schedule after it.
-- If tenants are stored, it ends with the newest version of them that has agreed to its end.

-- For a fixed window a is its length, and b is 0. For a calendar a to d are the edges
-- of the client's period and its neighbours, since the server's time may be in any.
-- Its y is when the period starts, for paced.lua.
algorithms[2] = function(key, cost, n, a, b, c, d, stamp, at, x)
	local now = clock
	local count, ends, first = 0, 0, 0
	local pace, changed = '', false
	local version = 0
	local old = redis.call('GET', key)
	if old then
		local latest, own
		if #old == 44 or #old >= 60 then
			version = struct.unpack('<d', old, #old - 7)
			old = old:sub(1, -9)
		end
		if #old == 36 then
			count, ends, first, latest, own = struct.unpack('<ddddI4', old)
		else
			count, ends, first, latest = struct.unpack('<dddd', old)
			own = #old >= 52 and struct.unpack('<I4', old, 49) or 0
		end
		now = now > latest and now or latest
		if own ~= stamp and own ~= 0 and (op == REFUND or op == UNDO) then
			return
		end
		-- A calendar drops the pace that its key had as a paced limit. A former key, which is
		-- asked with the stamp 0, keeps it: an older release would fail without it.
		if #old >= 48 and stamp == 0 then
			pace = old:sub(33, 48)
		elseif #old >= 48 then
			changed = true
		end
		stamp = own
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
		version = tenantsVersion
	elseif tenantsVersion < version then
		-- This replica may not have heard of a new zone or billing day yet, so the end stays.
	elseif ends ~= edge and (edge < ends or first >= start - (edge - start) * 1.2) then
		-- The zone or billing day has changed. Usage from over a period before this one
		-- (periods vary) is not carried on, or two settings could pass it back and forth
		-- for good.
		ends, changed = edge, true
	end
	version = tenantsVersion > version and tenantsVersion or version
	local form = version > 0 and '<ddddc0I4d' or '<ddddc0I4'
	if changed and op == TAKE then
		redis.call('SET', key, struct.pack(form, count, ends, first, now, pace, stamp, version), 'PX', expiry(ends - clock))
	end

	local retry, granted = 0, now
	if op == CHARGE and at > 0 and at < start and at < first then
		-- Its period is over. A receipt with the time 0 refunds nothing.
		cost, granted = 0, 0
	end
	if op >= REFUND then
		-- The grant must still count, under the setting that it was made with and this one.
		if op ~= CREDIT and (count >= MOST or now >= x or at < math.max(first, start)) then
			return
		end
		count = math.max(count - cost, 0)
	elseif op == CHARGE or cost == 0 or cost <= n - count then
		count = count + cost < MOST and count + cost or MOST
	else
		retry = cost > n and NEVER or ends - clock
	end
	local state = struct.pack(form, count, ends, first, now, pace, stamp, version)
	return state, retry, n - count, count > 0 and ends - clock or 0, stamp, granted, ends, start
end
