-- A script is this file, the algorithms that its call needs, and main.lua or draw.lua.
--
-- Every number is a whole double under 2^53, and times are Unix microseconds.
-- Numbers cross the wire and rest in keys packed, since text would lose digits.
--
-- Each local that a function shares costs an allocation in every call. So script.go
-- writes in the constants: the ops, NEVER, and MOST, at which a debt stops growing
-- and is no longer refunded.

local op, clock, margin = struct.unpack('<ddd', ARGV[1])

local function serverTime()
	local time = redis.call('TIME')
	return time[1] * 1e6 + time[2]
end
if clock < 0 then
	clock = serverTime()
end

-- expiry is the PX of a key that counts for wait more.
local function expiry(wait)
	return string.format('%d', math.ceil((wait < NEVER and wait or NEVER) / 1000) + margin)
end

-- muldiv returns a*b/c and its remainder. Both are exact if the quotient is under 2^53.
local function muldiv(a, b, c)
	local product = a * b
	if product < 2 ^ 53 then
		local r = product % c
		return (product - r) / c, r
	end
	local q, r, bq, br = 0, 0, math.floor(b / c), b % c
	while a > 0 do
		if a % 2 == 1 then
			q, r = q + bq, r + br
			if r >= c then
				q, r = q + 1, r - c
			end
		end
		a, bq, br = math.floor(a / 2), bq * 2, br * 2
		if br >= c then
			bq, br = bq + 1, br - c
		end
	end
	return q, r
end

-- An algorithm is function(key, cost, n, a, b, c, d, at, x, y, thenN, thenA): a to d
-- are its parameters. The rest is the receipt of the grant being corrected, which ends
-- with the n and a that it was made under. With no receipt, a paced limit's thenA is
-- its ahead. An algorithm sees no LOOK, SPEND or RESET, and returns
--
--   write, retry, room, reset, at, x, y
--
-- A retry of 0 is a grant. write makes the change: it is the key's new value, a
-- function, or nil. room is negative for a debt. The last three
-- begin the new grant's receipt.
local algorithms = { false, false, false, false, false, false } -- sized, so that it never grows
