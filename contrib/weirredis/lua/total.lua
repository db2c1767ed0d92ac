-- Totals. The state is what is used, the credit, the n that it last had, and its stamp. It has no
-- expiry. text comes last: see main.lua.

-- total returns the algorithm. Its x is the credit, in every op.
local function total(text)
	return function(key, cost, n, _, _, _, _, stamp)
		local used, credit, oldN, own = 0, 0, n, stamp
		local old = redis.call('GET', key)
		if old then
			used, credit, oldN, own = struct.unpack('<dddI4', old)
		end
		local function write()
			if used == 0 and credit == 0 then
				redis.call('DEL', key)
			else
				redis.call('SET', key, struct.pack('<dddI4', used, credit, n, own) .. text)
			end
		end
		-- Even a denial stores a new n. A list shows it once the tenant's plan lacks the limit.
		if op == TAKE and oldN ~= n then
			write()
		end

		if op == CREDIT then
			credit = math.min(credit + cost, MOST)
		end
		local quota = n + credit < MOST and n + credit or MOST - 1
		local retry = 0
		if op == REFUND or op == UNDO then
			if own == stamp and used < MOST then
				used = math.max(used - cost, 0)
			end
		elseif op == CHARGE or op < CHARGE and (cost == 0 or cost <= quota - used) then
			used = used + cost < MOST and used + cost or MOST
		elseif op < CHARGE then
			retry = NEVER
		end
		return write, retry, quota - used, used > 0 and NEVER or 0, own, clock, quota - n, 0
	end
end

