-- Returns what has changed in a record since the caller last saw it, and applies the caller's edits.
-- It decides nothing. `redis.py` describes the keys, and `fields.py` the edits.
local record, journal, receipts = KEYS[1], KEYS[2], KEYS[3]
local process, seen, deadline, old_text = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local FORMAT, LIFETIME, edits = tonumber(ARGV[5]), ARGV[6], cjson.decode(ARGV[7])
local MOST_CHANGES, MOST_RECEIPTS = 256, 128

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

-- An older release kept the record as one text. A newer one's is passed on in that form too.
local text, version, oldest = '', 0, 0
if redis.call('TYPE', record).ok == 'string' then
    text = redis.call('GET', record)
else
    local head = redis.call('HMGET', record, 'format', 'version', 'oldest')
    version, oldest = tonumber(head[2]) or 0, tonumber(head[3]) or 0
    if (tonumber(head[1]) or 0) > FORMAT then
        text, version = '{"format": ' .. head[1] .. '}', 0
    end
end
if version > 0 and (seen > version or redis.call('EXISTS', journal) == 0) then
    -- The server has gone back to an older state, or lost the journal. Everybody reads anew.
    version, oldest = now, now
    redis.call('HSET', record, 'version', now, 'oldest', now)
    redis.call('ZADD', journal, now, '')
end

local is_whole = ARGV[8] == '1' or seen < oldest or seen > version
local news, changed = {}, {}
if version > 0 and (is_whole or seen < version) then
    local names = is_whole and redis.call('HKEYS', record)
        or redis.call('ZRANGEBYSCORE', journal, seen + 1, '+inf')
    for _, name in ipairs(names) do
        if name:sub(1, 1) == '[' then
            changed[name] = true
            news[#news + 1] = '[' .. name .. ',' .. (redis.call('HGET', record, name) or 'null') .. ']'
        end
    end
end

local was_written = version > 0 and (tonumber(redis.call('ZSCORE', receipts, process)) or 0) > seen
local accepted = #edits > 0 and now <= deadline and text == old_text and not (is_whole or was_written)
for _, edit in ipairs(edits) do
    accepted = accepted and not (edit[2] == 'swap' and changed[edit[1]])
end

local function added(name, steps, floor)
    local numbers, is_empty = cjson.decode(redis.call('HGET', record, name) or '[]'), true
    for at, step in ipairs(steps) do
        local number = numbers[at] or 0
        if at == 1 and floor then
            number = math.max(number, floor) + step
            is_empty = #steps > 1 or (step < 0 and number < floor + 1e-9)
        else
            number = number + step
            is_empty = is_empty and math.abs(number) < 1e-9 / 2
        end
        numbers[at] = string.format('%.9f', number):gsub('%.?0+$', '')
    end
    return is_empty and 'null' or '[' .. table.concat(numbers, ',') .. ']'
end

if accepted then
    if version == 0 then
        redis.call('DEL', unpack(KEYS))
        oldest = now
    end
    version = math.max(version + 1, now)
    for _, edit in ipairs(edits) do
        local name, how, value = edit[1], edit[2], edit[3]
        if how == 'add' or how == 'move' or how == 'count' then
            value = added(name, cjson.decode(value), tonumber(edit[4]))
        end
        if value ~= 'null' then
            redis.call('HSET', record, name, value)
            redis.call('ZADD', journal, version, name)
        elseif not (how == 'drop' and changed[name]) and redis.call('HDEL', record, name) == 1 then
            redis.call('ZADD', journal, version, name)
        end
    end
    if redis.call('ZCARD', journal) > MOST_CHANGES then
        local forgotten = redis.call('ZPOPMIN', journal, MOST_CHANGES / 4)
        oldest = math.max(oldest, tonumber(forgotten[#forgotten]))
    end
    redis.call('HSET', record, 'format', FORMAT, 'version', version, 'oldest', oldest)
    redis.call('ZADD', receipts, version, process)
    redis.call('ZREMRANGEBYRANK', receipts, 0, -MOST_RECEIPTS - 1)
    for _, key in ipairs(KEYS) do
        redis.call('EXPIRE', key, LIFETIME)
    end
end

local head = string.format('[%.0f,%.0f,%s,%s,%s,[', now, version,
    tostring(accepted), tostring(is_whole), tostring(was_written))
return {head .. table.concat(news, ',') .. ']]', text}
