-- A script that has a record, its last key, has run or has been voided.
if op == REFUND or op == UNDO or op == FENCE then
	-- A full server refuses only a script's first write, and only one that may grow.
	redis.call('PEXPIRE', KEYS[#KEYS], RECORD_LIFE)
end
local recorded = redis.call('GET', KEYS[#KEYS])
local seat = op == FENCE and ARGV[1]:byte(-1) or 0
if seat > 0 then
	local replies = recorded and cmsgpack.unpack(recorded) or {}
	replies[seat] = type(replies[seat]) == 'string' and replies[seat] or ''
	redis.call('SET', KEYS[#KEYS], cmsgpack.pack(replies), 'PX', RECORD_LIFE)
	return replies[seat]
elseif recorded then
	return recorded
elseif op == FENCE then
	redis.call('SET', KEYS[#KEYS], '', 'PX', RECORD_LIFE)
	return ''
end
