"""The one pipeline, which `run`, `matrix` and `bisect` share, with Prefect and with `--direct`."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol, TypeVar, TypeVarTuple

from ortwatch.causes.suspects import worse_results
from ortwatch.orchestration.lock import host_lock
from ortwatch.records.finding import InputError, OrtwatchError
from ortwatch.records.pipeline import Context, Draft, Policy, TargetRun
from ortwatch.records.request import Request
from ortwatch.records.run import Run
from ortwatch.tasks.compare_builds import compare_builds
from ortwatch.tasks.find_causes import find_causes
from ortwatch.tasks.judge import judge, unmeasured_run
from ortwatch.tasks.load_sessions import load_sessions
from ortwatch.tasks.persist_results import persist_results
from ortwatch.tasks.plan import draft_of, plan, read_input
from ortwatch.tasks.probe_environment import probe_environment
from ortwatch.tasks.publish import publish
from ortwatch.tasks.run_inference import run_inference

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


class Step(Protocol):
    """Calls a function. A flow passes one that makes each call a Prefect task."""

    def __call__(self, function: Callable[[*Arguments], T], /, *arguments: *Arguments) -> T: ...


@dataclass(frozen=True)
class Pipeline:
    context: Context = field(default_factory=Context)
    step: Step = operator.call

    def run(self, request: Request, unattended: bool = False) -> Run:
        """Take one target through every task, and return its run whatever the verdict.

        Wrong input raises `InputError` and saves nothing. When the run is `unattended` nobody would see that error, so
        it is saved as a run too.
        """
        draft = draft_of(request)
        with self.context:
            try:
                lock = host_lock(self.context.progress, lambda: read_input(draft), [request.target])
                self.context.enter_context(lock)
                target_run = self.step(plan, self.context, draft)
                target_run = self.compare(self.measure(target_run))
                draft, run = target_run.plan, self.judge(target_run)
                try:
                    run = self.find_causes(target_run, run)
                except KeyboardInterrupt:  # The verdict is known, and only its cause is missing.
                    persist_results(self.context, draft, run)
                    raise
            except OrtwatchError as error:
                if isinstance(error, InputError) and not unattended:
                    raise
                with suppress(OrtwatchError):
                    draft = read_input(draft)  # This gives the run the name of its suite.
                run = unmeasured_run(draft, error.finding)
            run = self.step(persist_results, self.context, draft, run)
        return self.step(publish, self.context, draft, run)

    @contextmanager
    def locked(self, check_input: Callable[[], object], targets: Sequence[str]) -> Iterator[None]:
        """Hold the host's lock for a sweep, and close its targets at the end."""
        with host_lock(self.context.progress, check_input, targets), self.context:
            yield

    def plan(self, request: Request, policy: Policy) -> TargetRun:
        return self.step(plan, self.context, draft_of(request, policy))

    def measure(self, run: TargetRun) -> TargetRun:
        """Start the target and measure its cases. Only wrong input raises."""
        try:
            for task in (probe_environment, load_sessions, run_inference):
                run = self.step(task, self.context, run)
        except InputError:
            raise
        except OrtwatchError as error:
            if run.runner:
                run.runner.close()
            return run.with_error(error)
        return run

    def compare(
        self,
        run: TargetRun,
        reference: TargetRun | None = None,
        cases: Collection[str] | None = None,
        timed: Collection[str] | None = None,
    ) -> TargetRun:
        return self.step(compare_builds, self.context, run, reference, cases, timed)

    def judge(self, run: TargetRun) -> Run:
        return self.step(judge, self.context, run)

    def find_causes(self, target_run: TargetRun, run: Run) -> Run:
        """Look for the causes of what got worse. With nothing worse there is no task."""
        return self.step(find_causes, self.context, target_run, run) if worse_results(run) else run

    def save(self, draft: Draft, run: Run) -> Run:
        return self.step(publish, self.context, draft, self.step(persist_results, self.context, draft, run))
