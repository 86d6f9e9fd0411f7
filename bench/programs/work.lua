-- Calls, tables, strings and sorting. The argument is the number of rounds.
local function fibonacci(n)
    return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2)
end

local total = 0
for round = 1, tonumber(arg[1]) do
    local counts, keys = {}, {}
    for i = 1, 20000 do
        local key = "k" .. (i * 7919 + round) % 5003
        counts[key] = (counts[key] or 0) + 1
    end
    for key in pairs(counts) do
        keys[#keys + 1] = key
    end
    table.sort(keys, function(a, b) return a > b end)
    total = total + fibonacci(25) + #table.concat(keys):gsub("1", "one")
end
print(total)
