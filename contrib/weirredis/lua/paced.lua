-- Paced limits, with the arithmetic of ring/paced.go. The state is a calendar's, which
-- window.lua keeps, then the time up to which its grants have paid, and the n that it had.

local function ceildiv(a, b, c)
	local q, r = muldiv(a, b, c)
	return q + math.min(r, 1)
end

-- lasts returns how long room would last at the rate of before units in left.
local function lasts(left, room, before)
	return before > 0 and math.min(ceildiv(left + 1, room, before) - 1, 2 ^ 51) or 2 ^ 51
end

-- respread returns paid once a new n or a credit has changed the room from before.
local function respread(paid, before, room, n, now, start, ends)
	if room == before or room <= 0 or paid <= now then
		return paid
	end
	local span, lead = lasts(ends - paid, room, before), paid - now
	lead = span < 2 ^ 51 and ceildiv(lead, ends - now, span + lead) or 0
	return math.max(now + lead, math.min(paid, start + ceildiv(n - room, ends - start, n)))
end

algorithms[6] = function(key, cost, n, a, b, c, d, at, x, _, _, ahead)
	local asked, calendar = op, algorithms[2]
	op = PEEK
	local state, _, balance, reset, now, ends, _, start = calendar(key, 0, n, a, b, c, d)
	op = asked

	local paid, before = start, math.max(balance, 0)
	if balance < n then
		local _, oldEnds, _, _, oldPaid, oldN = struct.unpack('<dddddd', redis.call('GET', key))
		paid = math.min(math.max(oldPaid, start), ends)
		paid = respread(paid, math.max(oldN - (n - balance), 0), before, n, now, start, ends)
		-- Even a denial starts the new terms, so that its retry holds.
		if op == TAKE and (oldN ~= n or oldEnds ~= ends) then
			redis.call('SET', key, state .. struct.pack('<dd', paid, n), 'PX', expiry(reset))
		end
	end

	if op < CHARGE and cost > 0 and cost <= before then
		local due = paid - (ahead < 0 and math.floor((ends - start) / 100) or ahead)
		if due > now then
			return nil, due - clock, balance, reset
		end
	end

	local retry, room
	state, retry, room, reset = calendar(key, cost, n, a, b, c, d, at, x)
	if not state then
		return
	elseif op == CREDIT then
		paid = respread(paid, before, room, n, now, start, ends)
	elseif op >= REFUND then
		if room > before then
			paid = math.min(paid, math.max(ends - lasts(ends - paid, room, before), start + ceildiv(n - room, ends - start, n)))
		end
	elseif retry == 0 and cost > 0 then
		local from = math.max(paid, now)
		paid = cost < before and from + ceildiv(cost, ends - from, before) or ends
	end
	return state .. struct.pack('<dd', paid, n), retry, room, reset, now, ends
end
