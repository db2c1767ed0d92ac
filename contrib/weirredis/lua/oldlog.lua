-- The sliding log of layout 1: a list with one time for each unit, oldest first. It is
-- only read and credited, by bisection, so its length does not matter.

local function oldLog(key, cost, n, per)
	if op == CREDIT then
		return function()
			redis.call('LTRIM', key, 0, string.format('%d', -cost - 1))
		end
	end

	local length = redis.call('LLEN', key)
	local function expires(i)
		return redis.call('LINDEX', key, i) + per - clock
	end
	local dead, live = 0, length
	while dead < live do
		local i = math.floor((dead + live) / 2)
		if expires(i) <= 0 then
			dead = i + 1
		else
			live = i
		end
	end
	local used = length - dead
	local retry = cost > 0 and used + cost > n and expires(length + cost - n - 1) or 0
	return nil, retry, n - used, used > 0 and expires(-1) or 0
end
