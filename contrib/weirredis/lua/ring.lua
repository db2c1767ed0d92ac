-- The sliding window. The state is the number and count of each sub-window that has
-- usage, oldest first. A sub-window counts until slots more have ended after it.

algorithms[3] = function(key, cost, n, per, slots, _, _, _, x)
	local function expires(window)
		local q, r = muldiv(window + slots + 1, per, slots)
		return q + math.min(r, 1) - clock
	end

	local old = redis.call('GET', key) or ''
	local present = math.floor(clock / per) * slots + muldiv(clock % per, slots, per)
	if old ~= '' then
		present = math.max(present, (struct.unpack('<d', old, #old - 15)))
	end
	-- Newest first: overflow is the last sub-window to expire before cost fits.
	local from, used, newest, overflow = #old + 1, 0, nil, nil
	local target, count, found = op >= REFUND and x or present, 0, nil
	while from > 1 do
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
		end
	end

	if op == CREDIT then
		for last = #old - 15, from, -16 do
			local window, units = struct.unpack('<dd', old, last)
			if units > cost then
				return old:sub(from, last - 1) .. struct.pack('<dd', window, units - cost), 0, 0, expires(window)
			end
			cost = cost - units
		end
		return '', 0, 0, 0
	elseif op >= REFUND then
		if not found or count >= MOST then
			return
		end
		local cell = count > cost and struct.pack('<dd', target, count - cost) or ''
		local state = old:sub(from, found - 1) .. cell .. old:sub(found + 16)
		return state, 0, 0, state ~= '' and expires((struct.unpack('<d', state, #state - 15))) or 0
	elseif cost > 0 and (op == CHARGE or used + cost <= n) then
		local state = old:sub(from, found and found - 1) .. struct.pack('<dd', present, math.min(count + cost, MOST))
		return state, 0, n - used - cost, expires(present), 0, present
	end
	local retry = cost == 0 and 0 or cost > n and NEVER or expires(overflow)
	return nil, retry, n - used, newest and expires(newest) or 0
end
