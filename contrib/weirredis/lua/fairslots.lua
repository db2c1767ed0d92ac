-- A fair in-flight limit. While tenants compete, one may take a slot if it holds fewer than
-- gain * weight * free slots. Each finish moves the gain, so that about margin slots stay free.
--
-- A tenant's score is minus the slots that it holds. The set also has a copy of each lease, scored by when
-- it lapses. So the counts stay right when a replica that knows nothing of shares drops lapsed leases.
-- The header has until when tenants compete. Then, for each class, it has until when that is active, its
-- gain or 0 for the highest, and the slots that it holds.

sharers[2] = function(asked, shares, tenant, class, _, weight)
	local memory = 10e6 -- for how long a tenant or a class competes after its last request
	local rivals, active, gain, slots = 1, 2, 3, 4 -- places in words; the last three are class 0's
	local header, words

	local function load()
		header = readHeader(shares)
		words = { 0 }
		if header then
			words = { struct.unpack('<' .. string.rep('d', #header / 8), header) }
			words[#words] = nil -- that is where unpack stopped
		end
		for i = #words + 1, slots + 3 * class do
			words[i] = 0
		end
	end

	local function save(lease)
		local new = struct.pack('<' .. string.rep('d', #words), unpack(words))
		writeHeader(shares, header, new, math.max(lease, memory, (redis.call('PTTL', shares) - margin) * 1000))
		header = new
	end

	-- remember moves a time to memory from now, and reports whether it has. It seldom does, since a denial calls it too.
	local function remember(place)
		local stale = words[place] < clock + memory * 0.99
		if stale then
			words[place] = clock + memory
		end
		return stale
	end

	local function heldBy(who)
		return -(redis.call('ZSCORE', shares, who) or 0)
	end

	-- count adds a lease to what its tenant and its class hold, or with a sign of -1 takes it off.
	local function count(lease, sign)
		local who, itsClass, units = struct.unpack('<c11Bd', lease)
		local held = heldBy(who) + sign * units
		if held > 0 then
			redis.call('ZADD', shares, -held, who)
		else
			redis.call('ZREM', shares, who)
		end
		words[slots + 3 * itsClass] = words[slots + 3 * itsClass] + sign * units
	end

	local function drop(lease)
		local found = redis.call('ZREM', shares, lease) == 1
		if found then
			count(lease, -1)
		end
		return found
	end

	-- rule returns the class's gain, the margin, and the slots that it must leave to higher classes.
	local function rule(n)
		local keepFree = math.max(math.floor(math.sqrt(n) / 2), 1)
		local g = words[gain + 3 * class]
		g = g == 0 and n / keepFree or math.min(math.max(g, 1 / 16 / n), n / keepFree)
		local above = 0
		for higher = 0, class - 1 do
			above = above + (clock < words[active + 3 * higher] and 1 or 0)
		end
		if class > 0 and g <= 1 / n then -- in a crowd, the gain keeps none free
			above = math.max(above, 1)
		end
		return g, keepFree, math.min(above * keepFree, math.floor(n / 2))
	end

	local function adjustGain(n, free)
		local g, keepFree, reserved = rule(n)
		for place = slots + 3 * (class + 1), #words, 3 do
			free = free + words[place] -- what lower classes hold is this one's to take
		end
		local excess = math.min(math.max((free - reserved - keepFree) / keepFree, -1), 1)
		words[gain + 3 * class] = clock < words[rivals] and g * (1 + excess / math.max(n / 2, 8)) or 0
	end

	return function(key, cost, n, lease, _, _, _, _, _, x, y)
		local write, retry, room = algorithms[5](key, cost, n, lease, 0, 0, 0, 0, 0, x, y)
		if cost == 0 or retry == NEVER then
			return write, retry, room, 0, 0, 0, x, y
		end
		local now = serverTime()
		local member, lapses = struct.pack('<c11Bddd', tenant, class, cost, x, y), string.format('%d', now + lease)
		load()
		if op == RENEW then
			return function()
				write()
				if header then
					redis.call('ZADD', shares, 'XX', 'GT', lapses, member)
					save(lease)
				end
			end, 0
		end

		local free = write and room + cost or room
		local lapsed = redis.call('ZRANGEBYSCORE', shares, 0, string.format('%d', now))
		if op < REFUND then
			local held = heldBy(tenant)
			for _, old in ipairs(lapsed) do
				local who, _, units = struct.unpack('<c11Bd', old)
				held = who == tenant and held - units or held
			end
			local othersHold = held < n - free
			if asked == TAKE then
				local classIsNew = remember(active + 3 * class)
				local rivalIsNew = othersHold and remember(rivals)
				if classIsNew or rivalIsNew then
					save(lease)
				end
			end
			local g, _, reserved = rule(n)
			local open = free - reserved
			local alone = not othersHold and clock >= words[rivals]
			if open < cost or not (alone or open > math.floor(n / 2) or held < g * weight * open) then
				return nil, lease, free, 0
			end
		end
		return function()
			write()
			for _, old in ipairs(lapsed) do
				drop(old)
			end
			if op == TAKE then
				count(member, redis.call('ZADD', shares, lapses, member))
			elseif drop(member) and n > 0 then
				adjustGain(n, free)
			end
			save(lease)
		end, 0, room, 0, 0, 0, x, y
	end
end
