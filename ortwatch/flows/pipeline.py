"""The steps of a run, in order. The flow passes a `step` that makes each a Prefect task; `--direct` just calls them."""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar, TypeVarTuple

from ortwatch.orchestration.context import Context, Quiet
from ortwatch.orchestration.lock import host_lock
from ortwatch.overview.records import Messenger
from ortwatch.records.finding import InputError, OrtwatchError
from ortwatch.records.request import Progress, Request, silent
from ortwatch.records.run import Run
from ortwatch.runners.onnxruntime.runner import load_sessions
from ortwatch.runners.trtexec.runner import (
    Surveyed,
    probe_trtexec,
    raise_for_refused_flag,
    run_trtexec,
    time_with_trtexec,
)
from ortwatch.sweeps.records import Entry
from ortwatch.targets.container.trtexec import is_trtexec
from ortwatch.targets.kinds import refuse_what_trtexec_ignores
from ortwatch.targets.transport.probe import Probed
from ortwatch.tasks.check_input import check_run
from ortwatch.tasks.judge import judge
from ortwatch.tasks.member import Member
from ortwatch.tasks.persist_results import persist_results
from ortwatch.tasks.plan import plan
from ortwatch.tasks.probe_environment import probe_environment
from ortwatch.tasks.publish import Outlet, publish
from ortwatch.tasks.run_inference import Measured, run_inference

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


# The steps of a run, for one of many targets. They stop before judging, so that the targets can be compared.


@dataclass(frozen=True)
class Steps:
    """The defaults are those of `--direct`."""

    progress: Progress = silent
    step: Step = operator.call
    quiet: Quiet = nullcontext
    outlets: tuple[Outlet, ...] = ()

    def plan(self, entry: Entry) -> Member:
        """The caller closes its context."""
        context = Context(entry.request, self.progress, self.quiet, purpose="matrix")
        return Member(entry, context, replace(self.step(plan, context), baselines={}, trouble=None, missing=()))

    def measure(self, member: Member) -> None:
        """Only wrong input raises."""
        context, planned = member.context, member.plan
        if is_trtexec(member.entry.given):
            member.outcome = self.step(run_trtexec, context, planned)
            return
        try:
            probed = member.probed = self.step(probe_environment, context, planned)
            loaded = self.step(load_sessions, context, planned, probed)
            measured = member.outcome = self.step(run_inference, context, planned, probed, loaded)
        except InputError:
            raise
        except OrtwatchError as error:
            member.outcome = error
            context.close()
            return
        member.jobs = {job.case.key: job for job in loaded.placed}
        member.cases = {each.result.case.key: each for each in measured.measurements}
        member.trouble = measured.trouble
        member.rest()

    def judge(self, member: Member, reference: Member | None) -> Run:
        """The run names `reference` as what it was compared with, and lists what differs from it."""
        outcome, planned = member.outcome, member.plan
        assert outcome is not None
        if isinstance(outcome, Run):
            return outcome
        if isinstance(outcome, Measured):
            outcome = replace(outcome, measurements=list(member.cases.values()), trouble=member.trouble)
            if reference and reference is not member and reference.probed and isinstance(reference.outcome, Measured):
                outcome = replace(outcome, against=(reference.probed.build, reference.outcome.environment))
                planned = replace(planned, against=reference.plan.target)
        return self.step(judge, member.context, planned, member.probed, outcome)

    def save(self, member: Member, run: Run) -> Run:
        saved = self.step(persist_results, member.context, run)
        return self.step(publish, member.context, saved, self.outlets, None, ())
