-- A script is this file, the other files that its call needs, and main.lua or draw.lua.
--
-- Every number is a whole double under 2^53, and times are Unix microseconds.
-- Numbers cross the wire and rest in keys packed, since text would lose digits.
--
-- Each local that a function shares costs an allocation in every call. So script.go
-- writes in the constants: the ops, NEVER, and MOST, at which a debt stops growing
-- and is no longer refunded. A call of math or struct is dear too, so the code that
-- every grant runs makes few. (a + -a % b) / b is a/b rounded up.

local op, clock, margin = struct.unpack('<ddd', ARGV[1])

-- The version of the stored tenants that the present check's calendar comes from: see window.lua.
local tenantsVersion = 0

local function serverTime()
	local time = redis.call('TIME')
	return time[1] * 1e6 + time[2]
end
if clock < 0 then
	clock = serverTime()
end

-- expiry is the PX of a key that counts for wait more.
local function expiry(wait)
	wait = wait < NEVER and wait or NEVER
	return string.format('%d', (wait + -wait % 1000) / 1000 + margin)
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

-- apply makes the change that an algorithm has returned.
local function apply(key, write, reset)
	if type(write) == 'function' then
		write()
	elseif write and reset > 0 then
		redis.call('SET', key, write, 'PX', expiry(reset))
	elseif write then
		redis.call('DEL', key)
	end
end

-- An algorithm is
--
--   function(key, cost, n, a, b, c, d, stamp, at, x, y, thenN, thenA, held, heldUntil)
--
-- a to d are its parameters. stamp to thenA are the receipt of the grant being refunded,
-- which ends with the n and a that it was made under. A paced limit's thenA is its ahead,
-- and its thenN may place its schedule.
-- In a CHARGE, at is when the cost was spent, or 0 for now.
-- Only former.lua passes the last two. An algorithm sees no LOOK, SPEND or RESET, and returns
--
--   write, retry, room, reset, stamp, at, x, y, paused
--
-- A retry of 0 is a grant. write makes the change: it is the key's new value, a
-- function, or nil. room is negative for a debt. stamp to y begin the new grant's receipt.
--
-- A key keeps the random stamp of the call that made it, and takes a refund only with that
-- stamp. So once a Reset or Credit has deleted a key, its grants cannot refund newer usage.
-- A key that an older release has written has the stamp 0, and takes any refund.
local algorithms = { false, false, false, false, false, false } -- sized, so that it never grows
