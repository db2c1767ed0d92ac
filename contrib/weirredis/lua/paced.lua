-- Paced limits, with the arithmetic of ring/paced.go. The state is a calendar's, which
-- window.lua keeps, with the time up to which its grants have paid, and the n that it had.

local function ceildiv(a, b, c)
	local q, r = muldiv(a, b, c)
	return q + math.min(r, 1)
end

-- lasts returns how long room would last at the rate of before units in left.
local function lasts(left, room, before)
	return before > 0 and math.min(ceildiv(left + 1, room, before) - 1, 2 ^ 51) or 2 ^ 51
end

-- even returns when an even spending of n leaves room.
local function even(room, n, start, ends)
	return room > 0 and start + ceildiv(n - room, ends - start, n) or ends
end

-- respread returns paid once a new n or a credit has changed the room from before.
local function respread(paid, before, room, n, now, start, ends)
	if room == before or room <= 0 or paid <= now then
		return paid
	end
	local span, lead = lasts(ends - paid, room, before), paid - now
	lead = span < 2 ^ 51 and ceildiv(lead, ends - now, span + lead) or 0
	return math.max(now + lead, math.min(paid, even(room, n, start, ends)))
end

-- withPace returns a calendar's state as a paced limit's. It keeps the version at its end, if any.
local function withPace(state, paid, n, stamp)
	local version = (#state == 44 or #state == 60) and state:sub(-8) or ''
	return struct.pack('<c32ddI4', state, paid, n, stamp) .. version
end

-- Former keys have used held units of the budget, and have paid up to heldUntil. Its y is the
-- time that this key has paid up to.
algorithms[6] = function(key, cost, n, a, b, c, d, stamp, at, x, _, _, ahead, held, heldUntil)
	local asked, calendar = op, algorithms[2]
	op = PEEK
	local state, _, balance, reset, own, now, ends, start = calendar(key, 0, n, a, b, c, d, stamp)
	op = asked
	held = held or 0
	if ahead < 0 then
		ahead = math.floor((ends - start) / 100)
	end

	local paid, before = start, math.max(balance - held, 0)
	if balance < n then
		local old = redis.call('GET', key)
		local _, oldEnds = struct.unpack('<dd', old)
		local oldPaid, oldN
		if #old >= 48 then
			oldPaid, oldN = struct.unpack('<dd', old, 33)
			paid = math.min(math.max(oldPaid, start), ends)
			paid = respread(paid, math.max(oldN - (n - balance) - held, 0), before, n, now, start, ends)
		else
			-- No pace has paid for a calendar's units, so they wait for the even line.
			paid = even(before, n, start, ends)
		end
		-- Even a denial starts the new terms, so that its retry holds.
		if op == TAKE and (oldN ~= n or oldEnds ~= ends) then
			redis.call('SET', key, withPace(state, paid, n, own), 'PX', expiry(reset))
		end
	end
	if held > 0 then
		paid = math.max(paid, heldUntil, even(before, n, start, ends))
	end

	if op < CHARGE and cost > 0 and cost <= before and paid - ahead > now then
		return nil, paid - ahead - clock, balance, reset, own, now, ends, paid, true
	end

	local retry, room, granted, _
	-- In a Take, a calendar would store the key without its pace.
	op = asked == TAKE and PEEK or asked
	state, retry, room, reset, _, granted = calendar(key, cost, n, a, b, c, d, stamp, at, x)
	op = asked
	if not state then
		return
	end
	local after = room - held
	if op == CREDIT then
		paid = respread(paid, before, after, n, now, start, ends)
	elseif op >= REFUND then
		if after > before then
			paid = math.min(paid, math.max(ends - lasts(ends - paid, after, before), even(after, n, start, ends)))
		end
	elseif retry == 0 and cost > 0 and granted > 0 then
		local from = math.max(paid, op == CHARGE and at > 0 and at < now and at or now)
		paid = cost < before and from + ceildiv(cost, ends - from, before) or ends
	end
	local paused = after <= 0 or paid - ahead > now
	return withPace(state, paid, n, own), retry, room, reset, own, granted, ends, paid, paused
end
