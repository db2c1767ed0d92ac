-- A draw takes main.lua's place. Its one key is charged as many lots as fit, and is answered
-- as a peek at one more lot would be, with the receipt of the charge.
op = TAKE
local kind, _, _, formers, mustExist, most, n, a, b, c, d, stamp, _, _, version, _, _, lot, hold = struct.unpack('<BBBBBdddddddddddddd', ARGV[1], 25)
tenantsVersion = version
local key = KEYS[formers + 1]
local algorithm = formers > 0 and withFormer(kind, 1, formers) or algorithms[kind + 1]
local padded = kind == 0 and hold or d

local _, _, room = algorithm(key, 0, n, a, b, c, padded, stamp, 0, 0, 0)
local drawn = math.max(math.min(most, room), 0)
drawn = drawn - math.fmod(drawn, lot)

local lasts = 0
local write, reset, own, at, x, y
if drawn > 0 then
	if mustExist == 1 and redis.call('PTTL', key) == -2 then
		return redis.error_reply(NO_ROOM)
	end
	write, _, _, reset, own, at, x, y = algorithm(key, drawn, n, a, b, c, padded, stamp, 0, 0, 0)
	redis.call('SET', key, write, 'PX', expiry(reset))
	-- A window's x is its end, and a sliding window's the number of its sub-window.
	lasts = kind == 0 and hold or kind == 1 and x - at or muldiv(x + 1, a, b) - clock
end

local _, retry = algorithm(key, lot, n, a, b, c, d, stamp, 0, 0, 0)
_, _, room, reset = algorithm(key, 0, n, a, b, c, d, stamp, 0, 0, 0)
local reply = struct.pack('<dddddddddBdd', retry, room, reset, own or 0, at or 0, x or 0, y or 0, n, a, 0, drawn, lasts)
if drawn > 0 then
	redis.call('SET', KEYS[#KEYS], reply, 'PX', RECORD_LIFE)
end
return reply
