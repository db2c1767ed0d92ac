-- A script that has a record, its last key, has run or has been voided.
if op == REFUND or op == UNDO or op == FENCE then
	-- A full server refuses only a script's first write, and only one that may grow.
	redis.call('PEXPIRE', KEYS[#KEYS], RECORD_LIFE)
end
local recorded = redis.call('GET', KEYS[#KEYS])
if recorded then
	return recorded
elseif op == FENCE then
	redis.call('SET', KEYS[#KEYS], '', 'PX', RECORD_LIFE)
	return ''
end
