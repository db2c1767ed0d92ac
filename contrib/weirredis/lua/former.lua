-- Former keys: those of layout 1 that hold usage of a limit whose key is now another.
--
-- Their usage is never moved. Each call adds it to that of the limit's own key, which takes
-- all new charges. So an older release goes on with its keys, what it charges later still
-- counts, and nothing can count twice. They expire by themselves.

-- withFormer returns the algorithm for a limit whose former keys are KEYS[first] to KEYS[last].
local function withFormer(kind, first, last)
	local algorithm = algorithms[kind + 1]
	-- Nearly always there are none. One command can tell, if the user has the right to it.
	if last - first > 1 and redis.acl_check_cmd('EXISTS', KEYS[first]) and redis.call('EXISTS', unpack(KEYS, first, last)) == 0 then
		return algorithm
	end
	local keys
	for i = first, last do
		if redis.call('PTTL', KEYS[i]) ~= -2 then
			keys = keys or {}
			keys[#keys + 1] = KEYS[i]
		end
	end
	if not keys then
		return algorithm
	end

	return function(key, cost, n, a, b, c, d, stamp, at, x, y, thenN, thenA)
		local asked, size = op, kind == 0 and b or n
		-- A Take brings every key its new rate or zone. Any other call only reads.
		local reading = asked == TAKE and TAKE or PEEK
		local function ask(i, how, units)
			op = how
			-- A bucket's d is the hold of a draw, which is for its own key.
			return (kind == 3 and oldLog or algorithm)(keys[i], units, n, a, b, c, kind == 0 and 0 or d, 0, 0, 0, 0, thenN, thenA)
		end

		-- The former keys hold held units, some for as long as heldFor. They have paid for
		-- the time up to heldUntil, in a bucket or a paced limit.
		local used = {}
		local held, heldFor, heldUntil
		local function addUp()
			held, heldFor, heldUntil = 0, 0, 0
			for i = 1, #keys do
				local _, _, room, reset, _, _, _, paid = ask(i, reading, 0)
				used[i] = size - room
				held = held + used[i]
				heldFor = math.max(heldFor, reset)
				heldUntil = math.max(heldUntil, kind == 5 and paid or clock + reset)
			end
		end
		addUp()
		local _, _, balance, idleAfter, _, _, _, _, wasPaused = algorithm(key, 0, n, a, b, c, d, stamp, 0, 0, 0, thenN, thenA, held, heldUntil)

		local wait = 0
		if asked == CREDIT then
			-- The own key has the newest units.
			local left = cost - (size - balance)
			for i = 1, #keys do
				if left > 0 then
					local write, _, _, reset = ask(i, CREDIT, left)
					apply(keys[i], write, reset)
				end
				left = left - used[i]
			end
			addUp()
		elseif asked <= TAKE and cost > 0 and cost <= size then
			-- Each former key must come down to the units that there is room for beside the cost.
			local spare = math.max(balance - cost, 0)
			for i = 1, #keys do
				local keep = math.min(used[i], spare)
				local _, retry = ask(i, PEEK, size - keep)
				spare = spare - keep
				wait = math.max(wait, retry)
			end
		end

		op = asked
		local write, retry, room, reset, paused
		write, retry, room, reset, stamp, at, x, y, paused = algorithm(key, cost, n, a, b, c, d, stamp, at, x, y, thenN, thenA, held, heldUntil)
		if wait > 0 then
			return nil, math.max(retry, wait), balance - held, math.max(idleAfter, heldFor), 0, 0, 0, 0, wasPaused
		end
		return write, retry, (room or 0) - held, math.max(reset or 0, heldFor), stamp, at, x, y, paused
	end
end
