"""What ortwatch has to say, and the errors that end a command early."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

Severity = Literal["error", "warning", "info"]
UNDECIDED = frozenset(
    {"speed-inconclusive", "outputs-uncompared", "host-slower", "no-baseline", "track-unnamed", "unjudged"}
)
"""The errors that mean a regression couldn't be ruled out. A run that has no other error exits 3."""


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    fix: str | None = None
    cases: tuple[str, ...] = ()
    """The titles of the cases that it is about; none when it is about the whole run."""
    evidence: str | None = None
    """The target's own words: a log line, or the last output before a crash."""


class OrtwatchError(Exception):
    """A failure with a known cause and fix. It is shown as a finding, never as a traceback."""

    exit_code: ClassVar[int] = 3

    def __init__(self, code: str, message: str, fix: str | None = None, evidence: str | None = None) -> None:
        super().__init__(code, message, fix, evidence)
        self.finding = Finding(code, "error", message, fix, evidence=evidence)

    def __str__(self) -> str:
        return " ".join(filter(None, [self.finding.message, self.finding.fix]))


class TargetError(OrtwatchError):
    """The target has a problem."""

    exit_code = 1


class InputError(OrtwatchError):
    """A flag, suite, model or tensor file is wrong."""

    exit_code = 2


class MeasureError(OrtwatchError):
    """ortwatch couldn't measure or save."""

    exit_code = 3


# The findings whose severity a suite can move, and the moving.

CAN_WARN = (
    *("compute-moved", "first-inference-slower", "host-slower", "load-slower", "memory-grew", "model-changed"),
    *("model-gone", "no-baseline", "outputs-differ", "outputs-not-finite", "outputs-uncompared", "slower"),
    *("speed-inconclusive", "track-unnamed"),
)
"""Errors about cases that ran. A case that doesn't run always fails."""
CAN_FAIL = (
    *CAN_WARN,
    *("baseline-unavailable", "cpu-node-fallback", "cuda-node-fallback", "cuda-skipped", "dims-guessed", "gain-lost"),
    *("gpu-shared", "host-changed", "image-not-pulled", "inputs-changed", "judged-from-history", "mode-skipped"),
    *("model-added", "no-cpu-reference", "ort-chosen", "outputs-random", "outputs-saturated", "same-build"),
    *("settings-changed", "timed-apart", "unsupported", "pip-not-resolved", "variable-unknown"),
)


@dataclass(frozen=True)
class Severities:
    """A suite's `[findings]` table."""

    warn: frozenset[str] = frozenset()
    fail: frozenset[str] = frozenset()

    def apply(self, finding: Finding) -> Finding:
        if finding.code in self.fail:
            return replace(finding, severity="error")
        return replace(finding, severity="warning") if finding.code in self.warn else finding


class Refused(Exception):
    """A file that can't be imported. `line` is None when the fault is the whole file's."""

    def __init__(self, line: int | None, problem: str, fix: str) -> None:
        super().__init__(line, problem, fix)
        self.line, self.problem, self.fix = line, problem, fix
