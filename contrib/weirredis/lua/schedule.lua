-- Flights and hours, with the arithmetic of internal/schedule. schedule.go gives their bytes.
-- A week has 6048e8 microseconds, and a minute 6e7.

-- The argument of the present request.
local argument = ARGV[1]

-- useSchedules makes packed the present request, and returns where its checks end.
local function useSchedules(packed)
	argument = packed
	local size = 24
	while size < #packed and packed:byte(size + 1) ~= 255 do
		size = size + CHECK_SIZE
	end
	return size
end

-- Without hours, a schedule has no spans.
local function readSchedule(place)
	local id, start, ends, ticks, top, stretches, spans, at = struct.unpack('<ddddddd', argument, place)
	return {
		id = id, start = start, ends = ends, ticks = ticks, top = top,
		stretches = stretches, stretchesAt = at, spans = spans, spansAt = at + 24 * stretches,
	}
end

-- stretchOf returns when stretch i starts, its shift and its base. Stretches and spans count from 0.
local function stretchOf(s, i)
	return struct.unpack('<ddd', argument, s.stretchesAt + 24 * i)
end

-- stretchAt returns the shift and the base at t, and when they end.
local function stretchAt(s, t)
	local ends = 2 ^ 53
	for i = s.stretches - 1, 0, -1 do
		local from, shift, base = stretchOf(s, i)
		if from <= t or i == 0 then
			return shift, base, ends
		end
		ends = from
	end
end

local function spanOf(s, i)
	local from, to, weight, before = struct.unpack('<I2I2I4d', argument, s.spansAt + 16 * i)
	return from * 6e7, to * 6e7, weight, before
end

-- spanAt returns the first span that ends after a time of the week. That may be the next week's first.
local function spanAt(s, inWeek)
	local low, high = 0, s.spans
	while low < high do
		local middle = (low + high - (low + high) % 2) / 2
		local _, to = spanOf(s, middle)
		if to > inWeek then
			high = middle
		else
			low = middle + 1
		end
	end
	if low == s.spans then
		local from, to, weight = spanOf(s, 0)
		return from + 6048e8, to + 6048e8, weight, s.ticks
	end
	return spanOf(s, low)
end

-- positionAt returns the ticks from the start of the flight to t. If s is open at t, it also
-- returns a time until which it stays so.
local function positionAt(s, t)
	local inFlight = t >= s.start and t < s.ends
	t = t < s.start and s.start or t > s.ends and s.ends or t
	if s.spans == 0 then
		return t - s.start, inFlight and s.ends
	end
	local shift, base, stretchEnds = stretchAt(s, t)
	local inWeek = math.fmod(t + shift, 6048e8)
	local from, to, weight, before = spanAt(s, inWeek)
	local ticks = base + (t + shift - inWeek) / 6048e8 * s.ticks + before
	if inWeek < from then
		return ticks, false
	end
	return ticks + muldiv(weight, inWeek - from, s.top), inFlight and math.min(t + to - inWeek, stretchEnds, s.ends)
end

-- timeAt returns the first instant of the flight that has a position. It may be inexact before the first stretch.
local function timeAt(s, ticks)
	if s.spans == 0 or ticks <= 0 then
		return math.min(s.start + math.max(ticks, 0), s.ends)
	end
	local i = 0
	while i < s.stretches - 1 and positionAt(s, (stretchOf(s, i + 1))) < ticks do
		i = i + 1
	end
	local _, shift, base = stretchOf(s, i)
	local inWeek = math.fmod(ticks - base - 1, s.ticks) + 1
	local weeks = (ticks - base - inWeek) / s.ticks
	local low, high = 0, s.spans - 1
	while low < high do
		local middle = (low + high + (low + high) % 2) / 2
		local _, _, _, before = spanOf(s, middle)
		if before < inWeek then
			low = middle
		else
			high = middle - 1
		end
	end
	local from, _, weight, before = spanOf(s, low)
	local passed, rest = muldiv(s.top, inWeek - before, weight)
	return math.min(weeks * 6048e8 + from + passed + math.min(rest, 1) - shift, s.ends)
end

-- untilOpen returns the wait for the first instant from t on at which s is open.
local function untilOpen(s, t)
	t = math.max(t, s.start)
	while s.spans > 0 and t < s.ends do
		local shift, _, stretchEnds = stretchAt(s, t)
		local inWeek = math.fmod(t + shift, 6048e8)
		t = math.min(t + math.max(spanAt(s, inWeek) - inWeek, 0), stretchEnds)
		if t < stretchEnds then
			break
		end
	end
	return t < s.ends and t - clock or NEVER
end

