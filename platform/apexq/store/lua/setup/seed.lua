-- Gives an empty store its state. The one script that runs without it.
--
-- In:  limits, list_prefix (kombu's global_keyprefix)
-- Out: format, as stored; supported, the one that this release reads
-- Twice: the state exists

shared.load()
if not state then
  state = {
    format = FORMAT, limits = args.limits, list_prefix = args.list_prefix, order = '0', paused = {},
    charged = 0, reserved = 0, reserved_by = {}, scheduled_jobs = 0, active_batches = 0,
    lock_until = 0, pulse = 0, steady_since = 0, memory_checked = 0, unchecked_bytes = 0,
    fires = 0, lateness = 0, lateness_total = 0,
  }
  shared.save()
end
return {format = state.format, supported = FORMAT}
