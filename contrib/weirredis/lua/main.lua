-- A script has no rollback, so every limit is decided before any is charged.

local writes, resets, reply, passed = { false, false, false }, { 0, 0, 0 }, '', true
for i = 1, #KEYS do
	local kind, shadow, cost, n, a, b, c, d, at, x, y, thenN, thenA = struct.unpack('<BBddddddddddd', ARGV[1], 90 * i - 65)
	local write, retry, remaining, reset, _
	write, retry, remaining, reset, at, x, y = algorithms[kind + 1](KEYS[i], cost, n, a, b, c, d, at, x, y, thenN, thenA)
	if retry == 0 then
		writes[i], resets[i] = write, reset
	elseif shadow == 2 and op == TAKE then
		-- For a shadow calendar, what passed is what counts.
		op = CHARGE
		writes[i], _, _, resets[i], at, x, y = algorithms[kind + 1](KEYS[i], cost, n, a, b, c, d)
		op = TAKE
	elseif retry and shadow == 0 then
		passed = false
	end
	reply = reply .. struct.pack('<dddddddd', retry or 0, remaining or 0, reset or 0, at or 0, x or 0, y or 0, n, a)
end

if passed and op ~= PEEK then
	for i = 1, #KEYS do
		local write = writes[i]
		if type(write) == 'function' then
			write()
		elseif write and resets[i] > 0 then
			redis.call('SET', KEYS[i], write, 'PX', expiry(resets[i]))
		elseif write then
			redis.call('DEL', KEYS[i])
		end
	end
end
return reply
