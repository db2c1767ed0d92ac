-- The sliding log. It is kept as runs, oldest first. A run is a time and the units granted then.
--
-- The key has the stamp, the units in all, the length of the index, the index, and the newest
-- runs. Each 128 of those become a page, in a sorted set beside the key, scored by its last time.
-- The index has a run for each page: that time, and the page's units. So a call reads the
-- index and a few pages, whatever its cost and however long the log is.

algorithms[4] = function(key, cost, n, per, _, _, _, stamp, at)
	local pages, pageRuns = key .. PAGES_SUFFIX, 128
	local total, index, recent = 0, '', ''
	local old = redis.call('GET', key)
	if old then
		local own, length
		own, total, length = struct.unpack('<I4dI4', old)
		if own ~= stamp and (op == REFUND or op == UNDO) then
			return
		end
		stamp = own
		index, recent = old:sub(17, 16 + length), old:sub(17 + length)
	end

	local function lastTime(runs)
		return (struct.unpack('<d', runs, #runs - 15))
	end
	local function newest()
		return recent ~= '' and lastTime(recent) or -NEVER
	end
	-- The pages with scores from staleFrom to staleTo give way to those in fresh, which is by score.
	local fresh = {}
	local staleFrom, staleTo
	-- A page that the server has lost counts as one run.
	local function load(time, units)
		local score = string.format('%d', time)
		return fresh[time] or redis.call('ZRANGEBYSCORE', pages, score, score)[1] or struct.pack('<dd', time, units)
	end

	-- seek finds the first run that is later than after, or that holds the unit with this rank.
	-- It returns the units before that run, and its time.
	local function seek(after, rank)
		local runs, before, i = index, 0, 1
		local inIndex = true
		while inIndex or i < #runs do
			if i > #runs then
				runs, i, inIndex = recent, 1, false
			else
				local time, units = struct.unpack('<dd', runs, i)
				if time <= after and before + units < rank then
					before, i = before + units, i + 16
				elseif inIndex then
					runs, i, inIndex = load(time, units), 1, false
				else
					return before, time
				end
			end
		end
		return before
	end

	local now = math.max(clock, newest())
	local spent = op == CHARGE and at > 0 and at < clock and at or now
	if spent <= now - per then
		cost = 0
	end
	local dead = seek(now - per, MOST)
	local used = total - dead
	if op < REFUND and (cost == 0 or op ~= CHARGE and used + cost > n) then
		local retry = cost == 0 and 0 or NEVER
		if cost > 0 and cost <= n then
			local _, time = seek(MOST * 2, total + cost - n)
			retry = time + per - clock
		end
		return nil, retry, n - used, used > 0 and newest() + per - clock or 0
	end

	-- without returns runs less the units with ranks above from, up to to.
	local function without(runs, from, to)
		local kept, before = {}, 0
		for i = 1, #runs, 16 do
			if before >= to then
				kept[#kept + 1] = runs:sub(i)
				break
			end
			local time, units = struct.unpack('<dd', runs, i)
			local left = units - math.max(math.min(to, before + units) - math.max(from, before), 0)
			if left > 0 then
				kept[#kept + 1] = struct.pack('<dd', time, left)
			end
			before = before + units
		end
		return table.concat(kept)
	end

	-- cut takes those units out of the whole log.
	local function cut(from, to)
		local kept, before = {}, 0
		for i = 1, #index, 16 do
			local time, units = struct.unpack('<dd', index, i)
			local page = { time = time, units = units - math.max(math.min(to, before + units) - math.max(from, before), 0) }
			-- Small neighbours become one page, or refunds could leave a page for each unit.
			local previous = kept[#kept]
			local joins = previous and page.units > 0 and previous.units + page.units <= pageRuns
			if joins or page.units < units then
				staleFrom, staleTo = staleFrom or time, time
				page.runs = page.units > 0 and without(load(time, units), from - before, to - before)
			end
			if joins then
				staleFrom = math.min(staleFrom, previous.time)
				previous.runs = (previous.runs or load(previous.time, previous.units)) .. page.runs
				previous.units = previous.units + page.units
			elseif page.units > 0 then
				kept[#kept + 1] = page
			end
			before = before + units
		end
		recent = without(recent, from - before, to - before)
		if recent == '' and #kept > 0 then
			-- The newest run stays in the key, where a grant at the same time can join it.
			local page = table.remove(kept)
			staleFrom, staleTo = staleFrom or page.time, MOST * 2
			recent = page.runs or load(page.time, page.units)
		end
		for i, page in ipairs(kept) do
			local time = page.runs and lastTime(page.runs) or page.time
			fresh[time] = page.runs
			kept[i] = struct.pack('<dd', time, page.units)
		end
		index = table.concat(kept)
		total = total - (to - from)
	end

	-- with returns runs with more units at a time, and the run that has them. In
	-- an index, they go to the page that ends at that time or next after it.
	local function with(runs, time, units, isIndex)
		local i = #runs + 1
		while i > 1 and struct.unpack('<d', runs, i - 16) >= time do
			i = i - 16
		end
		local rest = i
		if i < #runs and (isIndex or struct.unpack('<d', runs, i) == time) then
			local had
			time, had = struct.unpack('<dd', runs, i)
			units, rest = units + had, i + 16
		end
		return runs:sub(1, i - 1) .. struct.pack('<dd', time, units) .. runs:sub(rest), time, units
	end

	if op == CREDIT then
		cut(math.max(total - cost, 0), total)
	elseif op >= REFUND then
		local last = seek(at, MOST)
		cut(math.max(seek(at - 1, MOST), last - cost), last)
	else
		-- A log keeps no debt. Under a lowered limit, it holds more than n until they expire.
		local keep = math.max(n, used)
		local added = math.min(cost, keep)
		local surplus = math.max(used + added - keep, 0)
		if surplus > 0 and spent < now then
			-- The oldest units give way, and those may be a late charge's own.
			local older = math.min(seek(spent, MOST) - dead, surplus)
			added, surplus = added - (surplus - older), older
		end
		-- A page is not written again only because some of it has expired.
		if surplus > 0 or dead > 0 and (index == '' or dead >= struct.unpack('<d', index, 9)) then
			cut(0, dead + surplus)
		end
		total = total + added
		if #recent >= 16 * pageRuns and spent > lastTime(recent) then
			local units = 0
			for i = 9, #recent, 16 do
				units = units + struct.unpack('<d', recent, i)
			end
			fresh[lastTime(recent)] = recent
			index = index .. struct.pack('<dd', lastTime(recent), units)
			recent = ''
		end
		if added > 0 and index ~= '' and spent <= lastTime(index) then
			local time, units
			index, time, units = with(index, spent, added, true)
			fresh[time] = with(load(time, units - added), spent, added)
		elseif added > 0 then
			recent = with(recent, spent, added)
		end
	end

	return function()
		local lasts = newest() + per - clock
		if newest() + per <= now then
			return redis.call('DEL', key, pages)
		end
		-- This comes first, so that a full server refuses it.
		redis.call('SET', key, struct.pack('<I4dI4', stamp, total, #index) .. index .. recent, 'PX', expiry(lasts))
		if not old then
			redis.call('DEL', pages)
		elseif staleFrom then
			redis.call('ZREMRANGEBYSCORE', pages, string.format('%d', staleFrom), string.format('%d', staleTo))
		end
		for time, runs in pairs(fresh) do
			local score = string.format('%d', time)
			redis.call('ZREMRANGEBYSCORE', pages, score, score)
			redis.call('ZADD', pages, score, runs)
			redis.call('PEXPIRE', pages, expiry(lasts))
		end
	end, 0, n - used - cost, math.max(spent, newest()) + per - clock, stamp, spent
end
