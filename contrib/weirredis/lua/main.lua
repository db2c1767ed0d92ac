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

-- decide answers one request, whose count keys come after skip others. writes is room for its changes.
--
-- A script has no rollback, so every limit is decided before any is charged. Only a SPEND
-- without room, which nothing can refuse, is charged at once.
local function decide(asked, packed, skip, count, writes)
	op = (asked == LOOK or asked == SPEND) and TAKE or asked
	local reply, passed = '', true
	for i = 1, count do
		local kind, shadow, probe, cost, n, a, b, c, d, at, x, y, thenN, thenA = struct.unpack('<BBBddddddddddd', packed, 91 * i - 66)
		local key, algorithm, write, retry, room, reset, _ = KEYS[skip + i], algorithms[kind + 1]
		write, retry, room, reset, at, x, y = algorithm(key, probe == 1 and 0 or cost, n, a, b, c, d, at, x, y, thenN, thenA)
		if probe == 1 then
			-- That was its balance. An idle key, as most locks are, needs no second look.
			write = nil
			if room < cost or reset > 0 then
				_, retry = algorithm(key, cost, n, a, b, c, d, 0, 0, 0, thenN, thenA)
			end
		elseif retry ~= 0 and (asked == SPEND or asked == TAKE and shadow == 2) then
			-- For a shadow calendar too, what passed is what counts.
			op = CHARGE
			write, _, room, reset, at, x, y = algorithm(key, cost, n, a, b, c, d, 0, 0, 0, thenN, thenA)
			op = TAKE
			if asked == SPEND then
				apply(key, write, reset)
				_, retry, room, reset = algorithm(key, cost, n, a, b, c, d, 0, 0, 0, thenN, thenA)
				write = nil
			end
		elseif retry ~= 0 then
			write = nil
		end
		writes[2 * i - 1], writes[2 * i] = write or false, reset or 0
		if retry and retry ~= 0 and shadow == 0 then
			passed = false
		end
		reply = reply .. struct.pack('<dddddddd', retry or 0, room or 0, reset or 0, at or 0, x or 0, y or 0, n, a)
	end

	if asked == SPEND or passed and asked > LOOK then
		for i = 1, count do
			apply(KEYS[skip + i], writes[2 * i - 1], writes[2 * i])
		end
	end
	return reply
end

local writes = { false, 0, false, 0, false, 0 } -- sized, so that it seldom grows
if not ARGV[2] then
	return decide(op, ARGV[1], 0, #KEYS, writes)
end

-- The requests of a shared call have one op and time. An error is its own request's reply, in a list.
local asked, skip, replies = op, 0, {}
for i, packed in ipairs(ARGV) do
	local count = (#packed - 24) / 91
	local ok, reply = pcall(decide, asked, packed, skip, count, writes)
	replies[i], skip = ok and reply or { type(reply) == 'table' and reply.err or tostring(reply) }, skip + count
end
return replies
