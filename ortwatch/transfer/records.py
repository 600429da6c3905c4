"""Define the records that pass between a history and a file.

Run numbers differ among histories, so runs are named by their UUIDs.
"""

from dataclasses import dataclass
from datetime import datetime

from ortwatch.records.case import Case
from ortwatch.records.finding import Finding
from ortwatch.records.run import Decision, Run


@dataclass(frozen=True)
class Sketch:
    """Stored outputs. Most runs repeat them, so they are written once, before the first run that has them."""

    data: bytes


@dataclass(frozen=True)
class PortableRun:
    run: Run
    outputs: tuple[str | None, ...]
    """For each result, the SHA-256 of its sketch."""
    baselines: dict[int, str]
    """The UUID of each `baseline_run`."""


@dataclass(frozen=True)
class PortableDecision:
    run: str
    case: Case | None
    decision: Decision


PortableEntry = Sketch | PortableRun | PortableDecision


@dataclass(frozen=True)
class OlderMeasurement:
    line: int
    time: datetime
    build: str
    model: str
    provider: str
    batch: int
    p50_ms: float

    @property
    def subject(self) -> tuple[str, str, int]:
        """Return all that the file says about the case: its model, provider and batch."""
        return self.model, self.provider, self.batch


@dataclass(frozen=True)
class Imported:
    """A summary of what an import added."""

    runs: int
    results: int
    decisions: int
    known: int
    """The file's results that the history had already."""
    span: tuple[datetime, datetime] | None
    """When the first and the last of the new runs started."""
    findings: tuple[Finding, ...]
    ignored_columns: tuple[str, ...] = ()
