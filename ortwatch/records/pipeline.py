"""Define what a run's tasks take and return. The records are frozen, and only `Context` and a runner are live."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Self

from ortwatch.records.baseline import Baseline
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import ACCEPT_COMMAND, Finding, OrtwatchError, TargetError
from ortwatch.records.measurement import Measurement
from ortwatch.records.request import Progress, Request, silent
from ortwatch.records.run import Purpose, Run
from ortwatch.records.suite import Suite

if TYPE_CHECKING:
    from ortwatch.overview.records import Messenger
    from ortwatch.runners.protocol import Job, Runner
    from ortwatch.targets.target import Target

Pause = Callable[[], AbstractContextManager[object]]
"""Pauses the embedded Prefect server while cases are timed."""
Outlet = Callable[[Run], None]


class Context(ExitStack):
    """The live side of a command: where progress and results go, and the targets to close when it ends.

    It is a plain object, so Prefect neither looks into it nor stores it. `messengers` are told when a track's state
    changes. Each `work_pool` has a state of its own, since a build may work on one kind of GPU and fail on another.
    """

    def __init__(
        self,
        progress: Progress = silent,
        pause: Pause = nullcontext,
        outlets: Sequence[Outlet] = (),
        messengers: Sequence["Messenger"] = (),
        work_pool: str | None = None,
    ) -> None:
        super().__init__()
        self.progress, self.pause = progress, pause
        self.outlets, self.messengers, self.work_pool = outlets, messengers, work_pool


@dataclass(frozen=True)
class Policy:
    """How `run`, `matrix` and `bisect` differ in their use of the one pipeline."""

    purpose: Purpose
    uses_baselines: bool = True
    """Whether the track's baselines are read, and the run can be accepted as one."""
    updates_track: bool = False
    """Whether the run can make baselines, keeps their images, and sends notifications."""
    needs_reference: bool = False
    """Whether it is an error to have nothing to compare with."""
    one_of_many: bool = False
    """Whether input that only this target can't take fails the target. An invalid local model then stops them all."""
    gates_cost: bool = True
    """Whether being slower than the reference, or needing more memory, fails the run."""


TRACKED = Policy("tracked", updates_track=True)
CANDIDATE = Policy("candidate", needs_reference=True)
BISECT = Policy("matrix", uses_baselines=False, one_of_many=True)
MATRIX = replace(BISECT, gates_cost=False)


@dataclass(frozen=True)
class Draft:
    """What is known of a run before its input is read. A run that fails that early is still saved under it."""

    request: Request
    policy: Policy
    uuid: str
    started: datetime
    track: str
    suite_name: str

    @property
    def accept_command(self) -> str:
        return f"{ACCEPT_COMMAND} {self.uuid[:8]}"  # The run has no number until it is saved.


@dataclass(frozen=True)
class Plan(Draft):
    suite: Suite
    files: dict[str, dict[str, str]]
    """For each local model's path, the files to send."""
    target: "Target"
    against: "Target | None"
    baselines: dict[str, Baseline] = field(default_factory=dict)
    """All of the track's, by the key of their case."""
    notes: tuple[Finding, ...] = ()
    """What became of the runs that waited on disk. It is shown with this run, and not saved."""


@dataclass(frozen=True)
class Reference:
    """A build that was named to compare with."""

    name: str
    build: Build
    environment: Environment


@dataclass(frozen=True)
class Counterpart:
    """A case as its reference ran it, with what is needed to start that build again."""

    target: "Target"
    build: Build
    job: "Job"
    ended: "Runner | None" = None
    """The runner that ran it. Its agent knows the variables and the preload that an application gave it."""


@dataclass(frozen=True)
class TargetRun:
    """One target on its way through the tasks. Each task returns a copy with what it has learned."""

    plan: Plan
    runner: "Runner | None" = None
    build: Build = field(default_factory=Build)
    environment: Environment = field(default_factory=Environment)
    jobs: Mapping[str, "Job"] = field(default_factory=dict)
    measurements: Mapping[str, Measurement] = field(default_factory=dict)
    """Like `jobs`, by the key of their case."""
    reference: Reference | None = None
    counterparts: Mapping[str, Counterpart] = field(default_factory=dict)
    """By the key of their case."""
    missing_models: tuple[str, ...] = ()
    """The models that the reference or an earlier run had, and that no baseline of these suites would show."""
    findings: tuple[Finding, ...] = ()
    """What was found about the target as a whole."""
    errors: tuple[Finding, ...] = ()
    """What kept ortwatch from measuring or comparing. All that was done before still counts."""

    def with_error(self, error: OrtwatchError) -> Self:
        if isinstance(error, TargetError):
            return replace(self, findings=(*self.findings, error.finding))
        return replace(self, errors=(*self.errors, error.finding))

    def with_measurements(self, measurements: "Mapping[Job, Measurement]") -> Self:
        return replace(self, measurements={**self.measurements, **{j.case.key: m for j, m in measurements.items()}})

    def ran(self, case: str) -> bool:
        return case in self.measurements and self.measurements[case].result.status == "ok"

    def is_right(self, case: str) -> bool:
        """Say whether the case ran, and its outputs differ from nothing that they were checked against."""
        if not self.ran(case):
            return False
        checks = (*self.measurements[case].checks, self.measurements[case].against_reference)
        return not any(check and check.difference for check in checks)

    @property
    def works(self) -> bool:
        tried = [case for case, measurement in self.measurements.items() if measurement.result.status != "skipped"]
        return bool(tried) and not self.errors and all(map(self.is_right, tried))
