-- The beat advances due triggers, and makes their jobs.
--
-- In:  beat, and fires, each with the trigger's id and the revision that the beat read, and
--        error                     it cannot be planned; or
--        stands_still, next        it is paused or blocked, and its deadline watches `next`; or
--        time                      the fire time to run, if any
--        missed, last_missed       times that will not run
--        next, owed_until          its next fire time, and until when each passed time must run
--        messages                  for a Celery task whose broker is this Redis: what to push
--        first_asked               for one whose schedule is asked: what stands for its last run
-- Out: fired (job ids)
-- Twice: the revisions no longer match

local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local firing = require('features.schedules.firing')
local key = require('runtime.keys')
local processes = require('core.processes')
local state = require('runtime.state')
local triggers = require('features.schedules.triggers')

-- If a damaged trigger was declared, a sync can make it anew.
local function ask_for_sync()
  state.change().declared = call.state.declared and ''
end

return function(args)
  local fired = {}
  for _, fire in ipairs(processes.lock_holder() == args.beat and args.fires or {}) do
    local trigger = triggers.get(fire.id)
    if not trigger then
      if db.read('ZSCORE', key.due, fire.id) then
        damage.report(('The record of the trigger %s is missing.'):format(fire.id))
        db.write('ZREM', key.due, fire.id)
        ask_for_sync()
      end
    elseif trigger.revision == fire.revision then
      local arguments = triggers.arguments(trigger)
      if fire.error or not arguments then
        trigger.error = trigger.error or fire.error or triggers.DAMAGED
        ask_for_sync()
      elseif not fire.stands_still then
        fired[#fired + 1] = firing.advance(trigger, arguments, fire)
      end
      triggers.changed(trigger, fire.stands_still and not trigger.error and fire)
    end
  end
  return {fired = fired}
end
