-- The beat brings one page of declared triggers into line with its declarations.
--
-- In:  beat, limits, schedules (as schedule calls), remove (names), and the digest of all that is
--      then declared, which is empty until the last page
-- Out: clashes, the names that a trigger made by a call holds; or lost, if the lock is
-- Twice: a trigger whose declaration is unchanged is left as it is

if not shared.holds_lock(args.beat) then
  return {lost = true}
end

for _, name in ipairs(args.remove) do
  local trigger = triggers.live(name)
  if trigger and call('SISMEMBER', key.declared, name) == 1 then
    triggers.delete(trigger)
  end
end

local clashes = {}
for _, schedule in ipairs(args.schedules) do
  local old = triggers.named(schedule.name)
  local is_damaged = old and not old.job and call('SISMEMBER', key.declared, old.name) == 1
  if old and not (old.declared or is_damaged) then
    if old.ended then
      triggers.create(schedule)
    else
      table.insert(clashes, schedule.name)
    end
  elseif not old or old.final_state == 'DELETED' or old.declared ~= schedule.trigger.declared then
    triggers.create(schedule, old)
  end
end

state.limits, state.declared = args.limits, args.digest
return {clashes = clashes}
