"""Salesforce's asynchronous job model on Celery and Redis."""

from apexq.app import App, Middleware
from apexq.context import Context, Fail, Retry, StepTimeout, current
from apexq.cron import Cron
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
from apexq.functions import Future
from apexq.jobs import Batchable, Job, JobRef, Queueable, Schedulable
from apexq.records import (
    JobError,
    JobRecord,
    JobStatus,
    JobType,
    Run,
    TriggerRecord,
    TriggerState,
    Usage,
)
from apexq.timing import FixedDelay, FixedRate

__all__ = [
    "ApexqError",
    "App",
    "Batchable",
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
    "StepTimeout",
    "StoreUnavailable",
    "TriggerRecord",
    "TriggerState",
    "UnsuitableStore",
    "Usage",
    "WaitTimeout",
    "current",
]
