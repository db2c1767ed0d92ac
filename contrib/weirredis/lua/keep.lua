-- Calendar and paced limits that keep their last closed period.
--
-- The limit's own key stays as it is without keep, since an older release may share it, and would
-- overwrite anything more. A second key, the books, has two periods: a copy of the open one, which
-- each change renews, and the closed one. So the open period is still there when the limit's own
-- key has expired. A period is what is used, the quota, its start, its end, and when the next one ends.
-- After the two come their stamps, and text: see main.lua. A refund to the closed period must have the
-- stamp that it ended with.

local function noPeriod()
	return { used = 0, quota = 0, start = 0, ends = 0, keptUntil = 0 }
end

local function unpackPeriod(packed, from)
	local p = noPeriod()
	p.used, p.quota, p.start, p.ends, p.keptUntil = struct.unpack('<ddddd', packed, from)
	return p
end

local function packPeriod(p)
	return struct.pack('<ddddd', p.used, p.quota, p.start, p.ends, p.keptUntil)
end

-- readBooks returns the books as they stand at now, or nil. books.go does the same.
local function readBooks(key, now)
	local packed = redis.call('GET', key)
	if not packed then
		return nil
	end
	local open, closed = unpackPeriod(packed, 1), unpackPeriod(packed, 41)
	local stamp, closedStamp = struct.unpack('<I4I4', packed, 81)
	if open.used > 0 and now >= open.ends then
		if open.ends == closed.ends then -- the clock has stepped back into a period that was closed
			open.used = math.min(open.used + closed.used, MOST)
		end
		open, closed = noPeriod(), open
		closedStamp = stamp
	end
	if now >= closed.keptUntil then
		closed = noPeriod()
	end
	return { open = open, closed = closed, stamp = stamp, closedStamp = closedStamp, text = packed:sub(89) }
end

local function writeBooks(key, books)
	local open = books.open.used > 0 and books.open or noPeriod()
	local closed = books.closed.used > 0 and books.closed or noPeriod()
	local packed = packPeriod(open) .. packPeriod(closed) .. struct.pack('<I4I4', books.stamp, books.closedStamp) .. books.text
	apply(key, packed, math.max(open.keptUntil, closed.keptUntil) - clock)
end

-- voidRefunds keeps the grants so far from being refunded.
local function voidRefunds(books)
	books.stamp = books.stamp % 0xffffffff + 1
end

-- resetBooks forgets the open period.
local function resetBooks(key)
	local books = readBooks(key, clock)
	if books then
		books.open = noPeriod()
		voidRefunds(books)
		redis.call('DEL', key) -- a full server refuses only a script's first write, and only one that may grow
		writeBooks(key, books)
	end
end

-- periodsAt returns the period that holds now, and the one before it. a to d are a calendar's edges.
local function periodsAt(now, n, a, b, c, d)
	local function period(start, ends, keptUntil)
		return { used = 0, quota = n, start = start, ends = ends, keptUntil = keptUntil }
	end
	if now < b then
		return period(a, b, c), noPeriod()
	elseif now < c then
		return period(b, c, d), period(a, b, c)
	end
	-- The client's clock is behind, so the next edge is not known. Of two months in a row, one is a long one.
	return period(c, d, d + math.max(d - c, c - b)), period(b, c, d)
end

local function holds(period, time)
	return period.start <= time and time < period.ends
end

-- kept returns algorithm with its books. In a CHARGE, x is the time of the grant that is being
-- settled, or 0. A receipt's y is the stamp of the books, and its x is -1 if the closed period was charged.
local function kept(algorithm, booksKey, text)
	return function(key, cost, n, a, b, c, d, stamp, at, x, y, thenN, thenA)
		if op == PEEK then
			return algorithm(key, cost, n, a, b, c, d, stamp, at, x, y, thenN, thenA)
		end
		local asked = op
		op = PEEK
		local _, _, balance, idleAfter, own, now, ends, _, wasPaused = algorithm(key, 0, n, a, b, c, d, stamp, 0, 0, 0, thenN, thenA)
		op = asked

		local books = readBooks(booksKey, now) or { open = noPeriod(), closed = noPeriod(), stamp = stamp, closedStamp = stamp, text = text }
		local copy = books.open
		local open, last = periodsAt(now, n, a, b, c, d)
		if open.ends ~= ends and copy.ends == ends then -- the key is not on this replica's calendar
			open.start, open.keptUntil = copy.start, copy.keptUntil
		end
		open.used, open.ends = n - balance, ends
		books.open = open
		-- Even a denial stores a new quota or zone, and usage that was charged without keep.
		if op == TAKE and open.used + copy.used > 0 and packPeriod(open) ~= packPeriod(copy) then
			writeBooks(booksKey, books)
		end

		local closed = books.closed.used > 0 and books.closed or last
		local spentAt = op == CHARGE and holds(closed, x) and x or at
		local refunds = op == REFUND or op == UNDO
		if spentAt > 0 and holds(closed, spentAt) and closed.ends <= now and (op == CHARGE or refunds and closed.used > 0) then
			if op == CHARGE then
				books.closedStamp = closed.used > 0 and books.closedStamp or books.stamp
				closed.used = math.min(closed.used + cost, MOST)
			elseif y == books.closedStamp and closed.used < MOST then
				closed.used = math.max(closed.used - cost, 0)
			end
			books.closed = closed
			return function() writeBooks(booksKey, books) end, 0, balance, idleAfter, own, spentAt, -1, books.closedStamp, wasPaused
		end

		local change, retry, room, reset, granted, paused
		change, retry, room, reset, own, granted, ends, _, paused = algorithm(key, cost, n, a, b, c, d, stamp, at, x, y, thenN, thenA)
		local write = change and function()
			apply(key, change, reset)
			open.used = n - room
			if asked == CREDIT and open.used == 0 then
				voidRefunds(books)
			end
			writeBooks(booksKey, books)
		end
		return write, retry, room, reset, own, granted, ends, books.stamp, paused
	end
end

