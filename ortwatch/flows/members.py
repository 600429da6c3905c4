"""The steps of a run, for one of many targets. They stop before judging, so that the targets can be compared."""

import operator
from contextlib import nullcontext
from dataclasses import dataclass, replace

from ortwatch.flows.chain import Step
from ortwatch.records.finding import InputError, OrtwatchError
from ortwatch.records.progress import Progress, silent
from ortwatch.records.run import Run
from ortwatch.records.sweep import Entry
from ortwatch.targets.trtexec import is_trtexec
from ortwatch.tasks.context import Context, Quiet
from ortwatch.tasks.judge import judge
from ortwatch.tasks.load_sessions import load_sessions
from ortwatch.tasks.member import Member
from ortwatch.tasks.persist_results import persist_results
from ortwatch.tasks.plan import plan
from ortwatch.tasks.probe_environment import probe_environment
from ortwatch.tasks.publish import Outlet, publish
from ortwatch.tasks.run_inference import Measured, run_inference
from ortwatch.tasks.run_trtexec import run_trtexec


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
