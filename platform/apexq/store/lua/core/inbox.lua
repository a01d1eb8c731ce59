-- Holds producers' jobs while the store is closed for an upgrade or a repair. They are accepted as
-- those of an outbox are, once the indexes are back.

local call = require('runtime.call')
local calls = require('core.calls')
local db = require('runtime.db')
local key = require('runtime.keys')
local pressure = require('runtime.pressure')

key.define_records({'inbox'}) -- list: '<bytes so far> ' and then a submit, as MessagePack

local inbox = {}

inbox.MOST_BYTES = 64 * 2 ^ 20

-- False if there is no room.
function inbox.add(requests)
  local entry = cmsgpack.pack({at = call.now, calls = requests})
  local bytes = #entry + ((db.read('LINDEX', key.inbox, -1) or ''):match('^%d+') or 0)
  if bytes > inbox.MOST_BYTES or pressure.would_be_full(#entry) then
    return false
  end
  db.write('RPUSH', key.inbox, db.as_text(bytes) .. ' ' .. entry)
  return true
end

-- Accepts about one page of jobs. True if there may be more.
function inbox.accept()
  local taken, accepted = 0, 0
  while accepted < call.PAGE do
    local entry = db.read('LINDEX', key.inbox, taken)
    if not entry then
      break
    end
    local submit = cmsgpack.unpack(entry:sub(entry:find(' ', 1, true) + 1))
    for _, request in ipairs(submit.calls) do -- a delay counts from the submit
      request.at, request.delay = request.at or submit.at + (request.delay or 0), nil
      request.expires_at = request.expires_at
        or request.expires_in and math.max(request.at, submit.at) + request.expires_in
    end
    calls.apply_accepted(submit.calls)
    taken, accepted = taken + 1, accepted + #submit.calls + #entry / 5000
  end
  db.write('LTRIM', key.inbox, taken, -1)
  return accepted >= call.PAGE
end

return inbox
