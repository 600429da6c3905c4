"""The steps of a run, in order. The flow passes a `step` that makes each a Prefect task; `--direct` just calls them."""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Protocol, TypeVar, TypeVarTuple

from ortwatch.records.finding import InputError, OrtwatchError
from ortwatch.records.notice import Messenger
from ortwatch.records.progress import Progress, silent
from ortwatch.records.request import Request
from ortwatch.records.run import Run
from ortwatch.targets.probe import Probed
from ortwatch.targets.trtexec import is_trtexec
from ortwatch.tasks.check_input import check_run
from ortwatch.tasks.context import Context, Quiet
from ortwatch.tasks.judge import judge
from ortwatch.tasks.load_sessions import load_sessions
from ortwatch.tasks.lock import host_lock
from ortwatch.tasks.persist_results import persist_results
from ortwatch.tasks.plan import plan
from ortwatch.tasks.probe_environment import probe_environment
from ortwatch.tasks.publish import Outlet, publish
from ortwatch.tasks.request_targets import refuse_what_trtexec_ignores
from ortwatch.tasks.run_inference import Measured, run_inference
from ortwatch.tasks.run_trtexec import Surveyed, probe_trtexec, raise_for_refused_flag, time_with_trtexec

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


class Step(Protocol):
    def __call__(self, function: Callable[[*Arguments], T], /, *arguments: *Arguments) -> T: ...


def run_chain(
    request: Request,
    *,
    step: Step = operator.call,
    progress: Progress = silent,
    quiet: Quiet = nullcontext,
    outlets: Sequence[Outlet] = (),
    station: str | None = None,
    messengers: Sequence[Messenger] = (),
    unattended: bool = False,
) -> Run:
    """Wrong input raises `InputError` and saves nothing. Any other trouble is a run that says so.

    When it is `unattended` nobody would see that error, so wrong input is such a run too.

    `messengers`, and the URLs in `ORTWATCH_NOTIFY`, are told when the track's state changes. Each `station` has a
    state of its own, since a build may work on one kind of GPU and fail on another.
    """
    with Context(request, progress, quiet) as context:
        planned = None
        probed: Probed | Surveyed | None = None
        outcome: Measured | OrtwatchError
        try:
            context.enter_context(host_lock(progress, lambda: _check(context)))
            planned = step(plan, context)
            if is_trtexec(request.target):
                refuse_what_trtexec_ignores(request)
                probed = surveyed = step(probe_trtexec, context, planned)
                outcome = step(time_with_trtexec, context, planned, surveyed)
                raise_for_refused_flag(context, outcome)
            else:
                probed = started = step(probe_environment, context, planned)
                loaded = step(load_sessions, context, planned, started)
                outcome = step(run_inference, context, planned, started, loaded)
        except OrtwatchError as error:
            if isinstance(error, InputError) and not unattended:
                raise
            outcome = error
        run = step(judge, context, planned, probed, outcome)
        run = step(persist_results, context, run)
    return step(publish, context, run, outlets, station, messengers)


def _check(context: Context) -> None:
    """Refuse wrong input, and name the track, on which the run is saved even if the lock never comes."""
    context.track, context.suite = check_run(context.request)
