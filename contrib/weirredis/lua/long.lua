-- A long subject or label is sent once, after the argument, however many former keys have it.
-- The whole names have the same hash tags as those that were sent.
for i, key in ipairs(KEYS) do
	KEYS[i] = key:gsub('{#(%d+)}', function(n) return ARGV[n + 1] end)
end
for i = #ARGV, 2, -1 do
	ARGV[i] = nil
end
