-- The features, in order. Loading one plugs it into the core. A step passes the features' waits in
-- this order, and hooks run in this order too.

require('core.replicas') -- for its keys, which a rebuild must know
require('features.stopping')
require('features.delay')
require('features.unique.keys')
require('features.unique.duplicates')
require('features.chain.progress')
require('features.handlers') -- before runs, so that a finalizer joins a run before that can end
require('features.schedules.runs')
require('features.schedules.overlap')
require('features.schedules.calls')
require('features.schedules.firing')
require('features.schedules.restoring')
require('features.expiry')
require('features.signals')
require('features.batches.chunks')
require('features.memory')
require('features.batches.slots') -- the last wait, so that a batch takes a slot only to use it
require('features.job_pause')
require('features.tenant_pause')
require('features.quota.tenants') -- before throttles, which reserve nothing for a stopped tenant
require('features.throttles.gates')
require('features.quota.gate')
require('features.receipts')
require('features.notes')
require('features.last_failure')
require('features.outcome_totals')
require('features.monitor')
