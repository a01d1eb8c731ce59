"""Shows each step of `apexq run`, and opens the debugger for `--pdb`."""

import bdb
import pdb
import traceback
from contextlib import suppress
from datetime import timedelta

from apexq import App
from apexq.store.turns import Claim
from apexq.times import SECOND, format_duration
from apexq_console import words
from apexq_console.commands.output import say
from apexq_testkit.local_run import LocalRun
from apexq_workers.steps.step import Step

_LONGEST_REPR = 200


def follow_steps(local: LocalRun, max_steps: int, post_mortem: bool) -> bool:
    """False if it stopped the run early."""
    counted = 0
    for step in local.steps(lambda claim: _announce(local.app, claim), _announce_wait):
        if step.error and _has_quit(step.error):
            return False
        _show_outcome(step)
        if step.error and post_mortem and not _debug(step.error):
            return False
        counted += not (step.claim.chunk and step.outcome["outcome"] == "success")
        if counted >= max_steps and not local.has_ended:
            advice = "If the jobs do have an end, raise --max-steps."
            say((f"Stopped after {words.plural(counted, 'step')}.", "warning"), advice)
            return False
    return True


def _announce(app: App, claim: Claim) -> None:
    shown = claim.name
    if definition := app.registry.get(claim.name):
        with suppress(Exception):  # the step will report fields that do not fit
            shown = repr(definition.fields.load(claim.fields))
    shown = shown if len(shown) <= _LONGEST_REPR else f"{shown[:_LONGEST_REPR]}…"
    place = f"chunk {claim.chunk}" if claim.chunk else claim.kind
    say((shown, "info"), place + (f", attempt {claim.attempt}" if claim.attempt > 1 else ""))


def _announce_wait(length: timedelta, is_real: bool) -> None:
    time = words.roughly(length)
    say(f"Waiting {time} for a throttle." if is_real else f"Skipping a wait of {time}.")


def _show_outcome(step: Step) -> None:
    outcome = step.outcome
    if error := outcome.get("error"):
        text = error.get("traceback") or f"{error['type']}: {error['message']}"
        say(("  " + text.rstrip().replace("\n", "\n  "), "danger"))
    elif result := outcome.get("result"):
        say("  Result:", result if len(result) <= 2000 else f"{result[:2000]}…")
    elif outcome["outcome"] == "later":
        say("  It raised Retry.")
    if step.seconds:  # or else it never began
        definition = step.definition
        timeout = definition.start_timeout if step.claim.kind == "start" else definition.timeout
        if step.seconds * SECOND > timeout:
            late = f"  A worker would have stopped it at its timeout of {format_duration(timeout)}."
            say((late, "warning"))


def _has_quit(error: BaseException) -> bool:
    """Whether the user quit at a breakpoint. Since Python 3.14, pdb calls sys.exit for that."""
    frames = traceback.extract_tb(error.__traceback__)
    is_exit = isinstance(error, SystemExit) and any(f.filename == pdb.__file__ for f in frames)
    return is_exit or isinstance(error, bdb.BdbQuit)


def _debug(error: BaseException) -> bool:
    """False if the user quits."""
    say("Type `continue` to go on with the run, or `quit` to end it.")
    while isinstance(error, BaseExceptionGroup):  # its own traceback ends inside asyncio
        error = error.exceptions[0]
    if not error.__traceback__:
        return True
    debugger = pdb.Pdb(nosigint=True)
    debugger.reset()
    debugger.interaction(None, error.__traceback__)
    return not debugger.quitting
