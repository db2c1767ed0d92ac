-- The sliding window. The state is the number and count of each sub-window that has
-- usage, oldest first. A sub-window counts until slots more have ended after it.
-- The stamp comes first, as the count of a sub-window so old that older releases skip it.

algorithms[3] = function(key, cost, n, per, slots, _, _, stamp, at, x)
	local function expires(window)
		local q, r = muldiv(window + slots + 1, per, slots)
		return (r > 0 and q + 1 or q) - clock
	end

	local function windowOf(time)
		return (time - time % per) / per * slots + muldiv(time % per, slots, per)
	end

	local old = redis.call('GET', key) or ''
	local present = windowOf(clock)
	local oldestAt = 1
	if old ~= '' then
		local oldest, own = struct.unpack('<dd', old)
		if oldest == -MOST then
			oldestAt = 17
		else
			own = 0
		end
		if own ~= stamp and own ~= 0 and (op == REFUND or op == UNDO) then
			return
		end
		stamp = own
		local latest = struct.unpack('<d', old, #old - 15)
		present = present > latest and present or latest
	end
	-- Newest first: overflow is the last sub-window to expire before cost fits.
	local from, used = #old + 1, 0
	local target, count = op >= REFUND and x or present, 0
	if op == CHARGE and at > 0 and at < clock then
		target = windowOf(at)
		cost = target < present - slots and 0 or cost
	end
	-- The sub-windows after the target begin at later.
	local later = from
	local newest, overflow, found
	while from > oldestAt do
		local window, units = struct.unpack('<dd', old, from - 16)
		if window < present - slots then
			break
		end
		from, used, newest = from - 16, used + units, newest or window
		if not overflow and used + cost > n then
			overflow = window
		end
		if window == target then
			count, found = units, from
		elseif window > target then
			later = from
		end
	end

	if op == CREDIT then
		for last = #old - 15, from, -16 do
			local window, units = struct.unpack('<dd', old, last)
			if units > cost then
				return struct.pack('<ddc0dd', -MOST, stamp, old:sub(from, last - 1), window, units - cost), 0, 0, expires(window)
			end
			cost = cost - units
		end
		return struct.pack('<dd', -MOST, stamp), 0, 0, 0
	elseif op >= REFUND then
		if not found or count >= MOST then
			return
		end
		local cell = count > cost and struct.pack('<dd', target, count - cost) or ''
		local state = old:sub(from, found - 1) .. cell .. old:sub(found + 16)
		return struct.pack('<ddc0', -MOST, stamp, state), 0, 0, state ~= '' and expires((struct.unpack('<d', state, #state - 15))) or 0
	elseif cost > 0 and (op == CHARGE or used + cost <= n) then
		count = count + cost < MOST and count + cost or MOST
		local state = struct.pack('<ddc0ddc0', -MOST, stamp, old:sub(from, (found or later) - 1), target, count, old:sub(later))
		return state, 0, n - used - cost, expires(later > #old and target or newest), stamp, 0, target
	end
	local retry = cost == 0 and 0 or cost > n and NEVER or expires(overflow)
	return nil, retry, n - used, newest and expires(newest) or 0
end
