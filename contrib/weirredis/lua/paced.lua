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
-- A schedule's ID comes before that.
local function withPace(state, paid, n, stamp, schedule, now)
	local version = (#state == 44 or #state == 60) and state:sub(-8) or ''
	if schedule then
		-- The key has a time, which keeps its meaning under another schedule.
		local paidUntil = timeAt(schedule, paid)
		if paidUntil > now and paid <= positionAt(schedule, now) then
			paidUntil = now
		end
		return struct.pack('<c32ddI4I4', state, paidUntil, n, stamp, schedule.id) .. version
	end
	return struct.pack('<c32ddI4', state, paid, n, stamp) .. version
end

-- Former keys have used held units of the budget, and have paid up to heldUntil. Its y is the
-- time that this key has paid up to. A negative place is that of its schedule. With one, start, ends,
-- present, paid and ahead are positions in weighted time.
algorithms[6] = function(key, cost, n, a, b, c, d, stamp, at, x, _, place, ahead, held, heldUntil)
	local asked, calendar = op, algorithms[2]
	op = PEEK
	local state, _, balance, reset, own, now, ends, start = calendar(key, 0, n, a, b, c, d, stamp)
	op = asked
	held = held or 0
	local firstTime, lastTime, present, open = start, ends, now, true
	local schedule = WITH_SCHEDULES and place < 0 and readSchedule(-place)
	if schedule then
		start = positionAt(schedule, start)
		ends = positionAt(schedule, ends)
		present, open = positionAt(schedule, now)
		if ahead > 0 and schedule.spans > 0 then
			ahead = muldiv(100, ahead, schedule.top)
		end
	end
	if ahead < 0 then
		ahead = math.floor((ends - start) / 100)
	end

	local paid, before = start, math.max(balance - held, 0)
	if balance < n then
		local old = redis.call('GET', key)
		local _, oldEnds = struct.unpack('<dd', old)
		local oldPaid, oldN
		local oldID = (#old == 56 or #old == 64) and struct.unpack('<I4', old, 53)
		local rescheduled = oldID ~= (schedule and schedule.id)
		if #old >= 48 then
			oldPaid, oldN = struct.unpack('<dd', old, 33)
			paid = math.min(math.max(oldPaid, firstTime), lastTime)
			if schedule then
				paid = positionAt(schedule, paid)
			end
			if rescheduled then
				paid = math.min(paid, present + ahead + math.floor((ends - start) / 100))
			end
			paid = respread(paid, math.max(oldN - (n - balance) - held, 0), before, n, present, start, ends)
		else
			-- No pace has paid for a calendar's units, so they wait for the even line.
			paid = even(before, n, start, ends)
		end
		-- Even a denial starts the new terms, so that its retry holds.
		if op == TAKE and (oldN ~= n or oldEnds ~= lastTime or rescheduled) then
			redis.call('SET', key, withPace(state, paid, n, own, schedule, now), 'PX', expiry(reset))
		end
	end
	if held > 0 then
		if schedule then
			heldUntil = positionAt(schedule, math.max(heldUntil, firstTime))
		end
		paid = math.max(paid, heldUntil, even(before, n, start, ends))
	end

	if op < CHARGE and cost > 0 and cost <= before and (paid - ahead > present or not open) then
		if schedule then
			local due = paid - ahead > present and timeAt(schedule, paid - ahead) or now
			return nil, untilOpen(schedule, due), balance, reset, own, now, lastTime, timeAt(schedule, paid), true
		end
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
	if schedule and retry > 0 and retry < NEVER then
		retry = untilOpen(schedule, lastTime)
	end
	local after = room - held
	if op == CREDIT then
		paid = respread(paid, before, after, n, present, start, ends)
	elseif op >= REFUND then
		if after > before then
			paid = math.min(paid, math.max(ends - lasts(ends - paid, after, before), even(after, n, start, ends)))
		end
	elseif retry == 0 and cost > 0 and granted > 0 then
		local from = present
		if op == CHARGE and at > 0 and at < now then
			from = schedule and positionAt(schedule, math.max(at, firstTime)) or at
		end
		from = math.max(paid, from)
		paid = cost < before and from + ceildiv(cost, ends - from, before) or ends
	end
	local paused = after <= 0 or paid - ahead > present or not open
	state = withPace(state, paid, n, own, schedule, now)
	if schedule then
		paid = struct.unpack('<d', state, 33)
	end
	return state, retry, room, reset, own, granted, lastTime, paid, paused
end
