"""Turns the exception that ended a step into its outcome."""

from collections.abc import Callable

from apexq import App, Fail, InvalidJob, Retry
from apexq.store.turns import Outcome
from apexq_workers.steps.commits import Commits
from apexq_workers.steps.failures import failure
from apexq_workers.steps.method import Method

_STARTED_OVER = (
    "Its start did not read ctx.resume_from, so it began again. The records and counts of its "
    "checkpoints were dropped, but their jobs and database writes remain."
)


def outcome_of(
    error: BaseException,
    app: App,
    method: Method,
    commits: Commits | None,
    to_report: Callable[[BaseException], BaseException],
) -> tuple[Outcome, BaseException | None]:
    """Also returns the error, if the outcome counts as one."""
    writer = method.writer
    if commits and commits.is_handed_back:
        return {"outcome": "handed_back"}, None
    if writer and writer.must_start_over:
        return {"outcome": "start_over", "remark": _STARTED_OVER}, None
    error = _steering_in(error) or error
    if isinstance(error, Retry):
        if error.throttle is None:
            return {"outcome": "later", "delay": error.delay}, None
        if (name := error.throttle.name) in app.registry.throttles:
            return {"outcome": "later", "delay": error.delay, "close": name}, None
        error = InvalidJob(
            f"Retry has the throttle {name!r}, which no job uses. Pass the job's own."
        )
    if writer and writer.room_needed:
        return {"outcome": "no_room", "room": writer.room_needed, "size": writer.size}, None
    if commits and commits.lacks_room:
        return {"outcome": "no_room"}, None
    final = isinstance(error, Fail) or not method.definition.is_worth_retrying(error)
    final = final or bool(writer and writer.is_over_limit)
    outcome: Outcome = {"outcome": "error", "error": failure(to_report(error)), "final": final}
    return outcome | method.fields.for_finalizer(), error


def as_stopped(ending: Outcome | BaseException, cause: BaseException) -> BaseException:
    """Whatever a stopped step does, it fails with the cause. The traceback shows where it was."""
    if isinstance(ending, BaseException) and type(ending) is type(cause):
        ending.args = cause.args  # one that is raised from another thread comes without them
        return ending
    cause.__cause__ = ending if isinstance(ending, BaseException) else None
    return cause


def _steering_in(error: BaseException) -> BaseException | None:
    """A Fail that a TaskGroup has wrapped; or a Retry, if nothing else went wrong."""
    if not isinstance(error, BaseExceptionGroup):
        return error if isinstance(error, Fail | Retry) else None
    found = [_steering_in(each) for each in error.exceptions]
    return next(
        (each for each in found if isinstance(each, Fail)), found[0] if all(found) else None
    )


def exit_status(ending: Outcome | BaseException) -> int:
    if isinstance(ending, SystemExit) and isinstance(ending.code, int):
        return ending.code
    return int(isinstance(ending, BaseException))
