-- What is used of each limit. A transition, since it drops the quota's expired buckets.
--
-- Out: now, limits, the four figures, and what finds the quota's use by job

return {
  now = now,
  limits = state.limits,
  daily_executions = quota.used(),
  scheduled_jobs = state.scheduled_jobs,
  active_batches = state.active_batches,
  holding_batches = call('LLEN', key.flex),
  reserved_by = state.reserved_by,
  oldest_charge = state.charged > 0 and state.oldest_bucket * MINUTE or nil,
}
