"""Define a run, its results and people's decisions about it, as the history keeps them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Change, Environment
from ortwatch.records.finding import Finding, InputError
from ortwatch.records.metric import Figures

Action = Literal["accept", "retire", "exclude", "include"]
EXCLUSIONS: tuple[Action, ...] = ("exclude", "include")
"""The actions that are about a whole run. The others are about a case's baseline, or retire a whole track."""
Purpose = Literal["tracked", "candidate", "matrix", "imported"]
Verdict = Literal["pass", "fail", "error"]
Status = Literal["ok", "failed", "skipped"]
Outputs = Literal["match", "differ", "unchecked"]
Speed = Literal["same", "slower", "faster", "inconclusive", "no-baseline"]
ComparedBy = Literal["pairs", "history", "identity"]
FirstValue = bool | int | float | str | None
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 3}


@dataclass(frozen=True)
class Decision:
    action: Action
    time: datetime
    author: str
    reason: str | None


@dataclass(frozen=True)
class CaseDecision:
    """An `accept` or a `retire` of one case, with what is known of the run that it names."""

    case: Case
    action: Action
    time: datetime
    run: int
    run_finished: datetime
    build_id: str | None
    model_hash: str | None
    passed: bool | None
    """None when the run has no result for the case."""


@dataclass(frozen=True)
class Retirement:
    """A decision to put a track away. It changes no baseline."""

    decision: Decision
    last_finished: datetime
    """When the track's last run until then finished. A run that finishes later isn't covered."""


@dataclass(frozen=True)
class OperatorChange:
    op: str
    delta_ms: float


@dataclass(frozen=True)
class Cause:
    """Why a case got worse. What is unknown is empty or None."""

    finding: str
    """The code of the finding that it explains."""
    summary: str | None = None
    optimisers: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    """Names in the user's model. A node without one goes by its first output."""
    workaround: str | None = None
    reproducer: str | None = None


def explained(findings: Iterable[Finding], causes: Sequence[tuple[Case, Cause]]) -> tuple[Finding, ...]:
    """Return the findings with the causes of their cases, and with a workaround ahead of the usual fix."""
    return tuple(_with_cause(finding, causes) for finding in findings)


def _with_cause(finding: Finding, causes: Sequence[tuple[Case, Cause]]) -> Finding:
    own = {
        cause: case for case, cause in causes if cause.summary and cause.finding == finding.code and finding.names(case)
    }
    if not own:
        return finding
    several = len({(case.model, case.provider) for case, _ in causes if finding.names(case)}) > 1
    lines, fixes = [], []
    for cause, case in own.items():
        about = f"{case.model} on {case.provider}: " * several
        lines += [f"{about}{cause.summary}", *([f"Reproducer: {cause.reproducer}"] if cause.reproducer else [])]
        fixes += [f"{about}{cause.workaround}"] if cause.workaround else []
    fixes += [f"{'Otherwise: ' * bool(fixes)}{finding.fix}"] if finding.fix else []
    return replace(finding, cause="\n".join(lines), fix="\n".join(fixes) or None)


@dataclass(frozen=True)
class _Subject:
    """The case that a result describes. These fields come before the figures, in the constructor and in exports."""

    case: Case
    status: Status
    hardware: str | None = None
    model_hash: str | None = None
    inputs_hash: str | None = None


@dataclass(frozen=True)
class Result(Figures, _Subject):
    """What one run measured of one case, and how that was judged."""

    together: bool = False
    """Whether the suite's other models were loaded too, and so count in the memory."""
    device_share: float | None = None
    cpu_operators: dict[str, int] = field(default_factory=dict)
    """The compute that another provider left on the CPU: operator to count."""
    first_values: dict[str, FirstValue] = field(default_factory=dict)
    outputs: Outputs = "unchecked"
    max_abs_error: float | None = None
    speed: Speed | None = None
    ratio: float | None = None
    ratio_interval: tuple[float, float] | None = None
    compared_by: ComparedBy | None = None
    operators: tuple[OperatorChange, ...] = ()
    baseline_run: int | None = None
    baseline_p50_ms: float | None = None
    """The baseline build's own time during this run, when it was started."""
    passed: bool = False
    """Whether it ran and no error was found in it. In a run that passed, it can then be a baseline."""
    samples: bytes = field(default=b"", repr=False)
    """Milliseconds, as little-endian float32."""
    sketch: bytes = field(default=b"", repr=False)
    """The outputs, bounded in size; see `verdicts.sketch`."""
    cause: Cause | None = None
    """None unless the case got worse."""


@dataclass(frozen=True)
class Run:
    uuid: str
    started: datetime
    finished: datetime
    purpose: Purpose
    suite: str
    target: str
    track: str
    host: str
    verdict: Verdict
    build: Build = field(default_factory=Build)
    environment: Environment = field(default_factory=Environment)
    changes: tuple[Change, ...] = ()
    results: tuple[Result, ...] = ()
    findings: tuple[Finding, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    """What it was judged by, for whoever reads the history later."""
    imported: bool = False
    """Whether it came into this history from a file."""
    number: int | None = None
    """None until the history has it."""
    decisions: tuple[Decision, ...] = ()
    """What people have decided about it since, oldest first."""

    @property
    def excluded(self) -> bool:
        return [decision.action for decision in self.decisions if decision.action in EXCLUSIONS][-1:] == ["exclude"]

    @property
    def explained_findings(self) -> tuple[Finding, ...]:
        return explained(self.findings, [(result.case, result.cause) for result in self.results if result.cause])

    def showing(self, keys: Collection[str] | None) -> "Run":
        """Return the run with only those cases' results and the findings that bear on them. None keeps all."""
        if keys is None:
            return self
        results = tuple(result for result in self.results if result.case.key in keys)
        findings = tuple(
            finding
            for finding in self.findings
            if not finding.cases or any(finding.names(result.case) for result in results)
        )
        return replace(self, results=results, findings=findings)

    @property
    def exit_code(self) -> int:
        is_input = self.verdict == "error" and any(finding.code == "models-skipped" for finding in self.findings)
        return InputError.exit_code if is_input else EXIT_CODES[self.verdict]
