-- Makes a script into a Redis function. Its arguments are the app's name, a JSON object of named
-- arguments and, only from the test kit, a time to use instead of Redis's. It answers in JSON.

local function add(name, flag, run)
  local function callback(_, argv)
    call, encode, decode = redis.call, cjson.encode, cjson.decode
    if app ~= argv[1] then
      app, key = argv[1], key_map(argv[1])
    end
    args, request_bytes, now = decode(argv[2]), #argv[2], tonumber(argv[3])
    if not now then
      local time = call('TIME')
      now = time[1] * 1000 + math.floor(time[2] / 1000)
    end
    memo = {
      jobs = {}, filed_as = {}, new_args = {}, triggers = {}, names = {}, queues = {}, charges = {},
    }
    local reply = run()
    args, memo = nil, nil
    return encode(reply)
  end
  name = LIBRARY .. '_' .. name
  redis.register_function({function_name = name, callback = callback, flags = {flag}})
end

-- A transition runs on a full Redis too, which must drain. Those that add work check for room.
function register.transitions(name, script)
  add(name, 'allow-oom', function()
    if not shared.load() then
      return {unseeded = true}
    end
    local reply = script()
    shared.save()
    return reply
  end)
end

function register.queries(name, script)
  add(name, 'no-writes', function()
    return shared.load() and script() or {unseeded = true}
  end)
end

function register.setup(name, script)
  add(name, 'allow-oom', script)
end
