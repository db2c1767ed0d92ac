if op == RESET then
	for _, key in ipairs(KEYS) do
		if key:sub(-7) == ':#books' then
			resetBooks(key)
		else
			redis.call('DEL', key)
		end
	end
	return ''
end

-- Each check has its former keys, then its own, and then a log's pages, the books of keep.lua or the shares of fair.lua.
-- These many are used up. The script's record comes last.
local taken = 0

-- decide answers one request. writes is room for its changes.
--
-- A script has no rollback, so every limit is decided before any is charged. Only what
-- nothing can refuse is done at once: a SPEND without room, and a refund.
local function decide(asked, packed, writes)
	op = (asked == LOOK or asked == SPEND) and TAKE or asked
	local reply, passed, noRoom = '', true, false
	local count = ((WITH_SCHEDULES and useSchedules(packed) or #packed) - 24) / CHECK_SIZE
	for i = 1, count do
		local kind, shadow, role, formers, mustExist, cost, n, a, b, c, d, stamp, spentAt, x, y, thenN, thenA =
			struct.unpack('<BBBBBdddddddddddd', packed, 25 + CHECK_SIZE * (i - 1))
		tenantsVersion = (asked == REFUND or asked == UNDO) and 0 or y
		local key = KEYS[taken + formers + 1]
		local algorithm
		if kind < 6 then
			algorithm = formers > 0 and withFormer(kind, taken + 1, taken + formers) or algorithms[kind + 1]
			taken = taken + formers + (kind == 3 and 2 or 1)
		elseif kind >= FAIR_KIND then
			algorithm = fair(kind, asked, KEYS[taken + formers + 2], packed, 25 + CHECK_SIZE * (i - 1))
			taken = taken + formers + 2
		else
			-- A total is 6, and keep adds 8. If the key has a hashed part, these store its first former
			-- name, which has the text that a list needs.
			local text = formers > 0 and key:find('}.*#') and KEYS[taken + 1] or ''
			if kind == 6 then
				algorithm = total(text)
			else
				algorithm = formers > 0 and withFormer(kind - 8, taken + 1, taken + formers) or algorithms[kind - 7]
				algorithm = kept(algorithm, KEYS[taken + formers + 2], text)
			end
			taken = taken + formers + (kind == 6 and 1 or 2)
		end

		local note = 0
		local write, retry, room, reset, own, at, paused, _
		write, retry, room, reset, own, at, x, y, paused = algorithm(key, role == PROBE and 0 or cost, n, a, b, c, d, stamp, spentAt, x, y, thenN, thenA)
		if role == PROBE then
			-- That was its balance. An idle key, as most locks are, needs no second look.
			write = nil
			if room < cost or reset > 0 or paused then
				_, retry = algorithm(key, cost, n, a, b, c, d, stamp, 0, 0, 0, thenN, thenA)
			end
		elseif role == WATCHED and (asked == REFUND or asked == UNDO) then
			op = PEEK
			local _, _, before = algorithm(key, 0, n, a, b, c, d, stamp, 0, 0, 0, thenN, thenA)
			op = asked
			apply(key, write, reset)
			op = PEEK
			_, _, room, reset, _, _, _, _, paused = algorithm(key, 0, n, a, b, c, d, stamp, 0, 0, 0, thenN, thenA)
			op = asked
			write = nil
			note = room > before and room > 0 and RETURNED or 0
		elseif asked == SPEND and spentAt > 0 or retry ~= 0 and (asked == SPEND or asked == TAKE and shadow == 2) then
			-- For a shadow calendar or total too, what passed is what counts.
			op = CHARGE
			write, _, room, reset, own, at, x, y = algorithm(key, cost, n, a, b, c, d, stamp, spentAt, 0, 0, thenN, thenA)
			op = TAKE
			if asked == SPEND then
				apply(key, write, reset)
				_, retry, room, reset, _, _, _, _, paused = algorithm(key, retry == 0 and 0 or cost, n, a, b, c, d, stamp, 0, 0, 0, thenN, thenA)
				write = nil
			end
		elseif retry ~= 0 then
			write = nil
		end
		if mustExist == 1 and write and cost > 0 and redis.call('PTTL', key) == -2 then
			write = nil
			noRoom = noRoom or shadow == 0
		end
		writes[3 * i - 2], writes[3 * i - 1], writes[3 * i] = key, write or false, reset or 0
		if retry and retry ~= 0 and shadow == 0 then
			passed = false
		end
		reply = reply .. struct.pack('<dddddddddB', retry or 0, room or 0, reset or 0,
			own or 0, at or 0, x or 0, y or 0, n, a, paused and note + PAUSED or note)
	end

	if asked <= LOOK or not passed and asked ~= SPEND then
		return reply
	elseif noRoom then
		error({ err = NO_ROOM })
	elseif asked <= UNDO and not ARGV[2] then
		-- One command both looks for the record and makes it. A full server refuses it.
		local recorded = redis.call('SET', KEYS[#KEYS], reply, 'NX', 'GET', 'PX', RECORD_LIFE)
		if recorded then
			return recorded
		end
	end
	for i = 3, 3 * count, 3 do
		apply(writes[i - 2], writes[i - 1], writes[i])
	end
	return reply, true
end

local writes = { false, false, 0, false, false, 0, false, false, 0 } -- sized, so that it seldom grows
if not ARGV[2] then
	return (decide(op, ARGV[1], writes))
end

-- The requests of a shared call have one op and time. An error is its own request's reply, in a list.
-- One record has all their replies. If it is here already, it has those of requests that are voided.
local recorded = redis.call('GET', KEYS[#KEYS])
local asked, replies, anyCharged = op, recorded and cmsgpack.unpack(recorded) or {}, false
for i = 1, #ARGV - 1 do
	local first, packed, reply = taken, ARGV[i], replies[i]
	local ok, charged
	if not reply then
		ok, reply, charged = pcall(decide, asked, packed, writes)
		replies[i] = ok and reply or { type(reply) == 'table' and reply.err or tostring(reply) }
		anyCharged = anyCharged or charged
	end
	if not ok then
		-- Skip all of its keys, also those that it did not reach.
		taken = first
		for check = 25, WITH_SCHEDULES and useSchedules(packed) or #packed, CHECK_SIZE do
			local kind, _, _, formers = packed:byte(check, check + 3)
			taken = taken + formers + ((kind == 3 or kind > 8) and 2 or 1)
		end
	end
end
if anyCharged then
	redis.call('SET', KEYS[#KEYS], cmsgpack.pack(replies), 'PX', RECORD_LIFE)
end
return replies
