if op == RESET then
	redis.call('DEL', unpack(KEYS))
	return ''
end

local function apply(key, write, reset)
	if type(write) == 'function' then
		write()
	elseif write and reset > 0 then
		redis.call('SET', key, write, 'PX', expiry(reset))
	elseif write then
		redis.call('DEL', key)
	end
end

local asked = op
if op == LOOK or op == SPEND then
	op = TAKE
end

-- A script has no rollback, so every limit is decided before any is charged. Only a SPEND
-- without room, which nothing can refuse, is charged at once.
local writes, resets, reply, passed = { false, false, false }, { 0, 0, 0 }, '', true
for i = 1, #KEYS do
	local kind, shadow, probe, cost, n, a, b, c, d, at, x, y, thenN, thenA = struct.unpack('<BBBddddddddddd', ARGV[1], 91 * i - 66)
	local key, algorithm, write, retry, room, reset, _ = KEYS[i], algorithms[kind + 1]
	write, retry, room, reset, at, x, y = algorithm(key, probe == 1 and 0 or cost, n, a, b, c, d, at, x, y, thenN, thenA)
	if probe == 1 then
		-- That was its balance. An idle key, as most locks are, needs no second look.
		write = nil
		if room < cost or reset > 0 then
			_, retry = algorithm(key, cost, n, a, b, c, d, 0, 0, 0)
		end
	elseif retry ~= 0 and (asked == SPEND or asked == TAKE and shadow == 2) then
		-- For a shadow calendar too, what passed is what counts.
		op = CHARGE
		write, _, room, reset, at, x, y = algorithm(key, cost, n, a, b, c, d, 0, 0, 0)
		op = TAKE
		if asked == SPEND then
			apply(key, write, reset)
			_, retry, room, reset = algorithm(key, cost, n, a, b, c, d, 0, 0, 0)
			write = nil
		end
	elseif retry ~= 0 then
		write = nil
	end
	writes[i], resets[i] = write or false, reset or 0
	if retry and retry ~= 0 and shadow == 0 then
		passed = false
	end
	reply = reply .. struct.pack('<dddddddd', retry or 0, room or 0, reset or 0, at or 0, x or 0, y or 0, n, a)
end

if asked == SPEND or passed and asked > LOOK then
	for i = 1, #KEYS do
		apply(KEYS[i], writes[i], resets[i])
	end
end
return reply
