"""Salesforce's asynchronous job model on Celery and Redis."""

from apexq.app import App, Middleware
from apexq.client.scope import current
from apexq.errors import (
    ApexqError,
    CronError,
    DuplicateJob,
    DuplicateName,
    InvalidJob,
    InvalidSettings,
    InvalidState,
    LimitExceeded,
    NotFound,
    QuotaExceeded,
    StoreUnavailable,
    UnsuitableStore,
    WaitTimeout,
)
from apexq.jobs.checkpoints import Checkpoint
from apexq.jobs.context import (
    Context,
    Fail,
    Retry,
    StepLimitExceeded,
    StepTimeout,
    WorkerStopping,
)
from apexq.jobs.futures import Future
from apexq.jobs.kinds import Batchable, Job, JobRef, Queueable, Schedulable
from apexq.jobs.signals import SignalTimeout, WaitFor
from apexq.jobs.throttles import Throttle
from apexq.records import (
    AuditEntry,
    JobError,
    JobRecord,
    JobStatus,
    JobType,
    Run,
    TenantRecord,
    TriggerRecord,
    TriggerState,
    Usage,
)
from apexq.schedules.cron import Cron
from apexq.schedules.timings import FixedDelay, FixedRate
from apexq.store.audit import acting_as

__all__ = [
    "ApexqError",
    "App",
    "AuditEntry",
    "Batchable",
    "Checkpoint",
    "Context",
    "Cron",
    "CronError",
    "DuplicateJob",
    "DuplicateName",
    "Fail",
    "FixedDelay",
    "FixedRate",
    "Future",
    "InvalidJob",
    "InvalidSettings",
    "InvalidState",
    "Job",
    "JobError",
    "JobRecord",
    "JobRef",
    "JobStatus",
    "JobType",
    "LimitExceeded",
    "Middleware",
    "NotFound",
    "Queueable",
    "QuotaExceeded",
    "Retry",
    "Run",
    "Schedulable",
    "SignalTimeout",
    "StepLimitExceeded",
    "StepTimeout",
    "StoreUnavailable",
    "TenantRecord",
    "Throttle",
    "TriggerRecord",
    "TriggerState",
    "UnsuitableStore",
    "Usage",
    "WaitFor",
    "WaitTimeout",
    "WorkerStopping",
    "acting_as",
    "current",
]
