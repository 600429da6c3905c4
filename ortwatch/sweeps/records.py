"""Define what `matrix` and `bisect` are asked, and what they answer."""

from dataclasses import dataclass, field
from typing import Literal

from ortwatch.records.baseline import Estimate
from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding
from ortwatch.records.request import Recipe, Request
from ortwatch.records.run import Cause, Result, Run, Verdict
from ortwatch.secrets.forms import redact

State = Literal["good", "bad", "unknown"]


@dataclass(frozen=True)
class Sweep:
    each: Request
    """What every target is asked. Its own target isn't used."""
    targets: tuple[str, ...] = ()
    axes: str | None = None
    """The path of a matrix file."""
    force: bool = False


@dataclass(frozen=True)
class Entry:
    """One of the targets, before anything is started."""

    given: str
    request: Request
    """The request for `given`, with what an old release needs."""
    axes: dict[str, str] = field(default_factory=dict)
    recipe: Recipe | None = None
    ruled_out: str | None = None

    @property
    def name(self) -> str:
        return self.request.label or redact(self.request.target)


@dataclass(frozen=True)
class Row:
    entry: Entry
    run: Run | None = None
    """None when it is ruled out."""
    is_reference: bool = False
    speed: Estimate | None = None
    """The speed of all the cases together, against the reference."""
    model_speeds: dict[tuple[str, str], Estimate] = field(default_factory=dict)
    """By suite and model."""


@dataclass(frozen=True)
class Matrix:
    rows: tuple[Row, ...]
    verdict: Verdict
    fastest: tuple[Row, ...] = ()
    """The rows on which everything works, and that aren't shown to be slower than another."""
    decided: bool = True
    """Whether the rows that tie were shown to be equally fast. If not, their timing was inconclusive."""
    rounds: int = 0
    findings: tuple[Finding, ...] = ()

    @property
    def runs(self) -> list[Run]:
        return [row.run for row in self.rows if row.run]


@dataclass(frozen=True)
class Symptom:
    """What the last target shows and the first doesn't."""

    kind: Literal["fails", "differs", "slower"]
    results: tuple[Result, ...]
    """The last target's results that show it. There are none when it failed before any case."""
    without_runtime: bool = False
    """Whether ONNX Runtime never loaded in it."""


@dataclass(frozen=True)
class Attempt:
    place: int
    entry: Entry
    run: Run
    state: State
    reason: str = ""


@dataclass(frozen=True)
class Bisection:
    entries: tuple[Entry, ...]
    attempts: tuple[Attempt, ...]
    """In the order in which they were made."""
    verdict: Verdict
    symptom: Symptom | None = None
    last_good: Attempt | None = None
    first_bad: Attempt | None = None
    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def runs(self) -> list[Run]:
        return [attempt.run for attempt in self.attempts]

    @property
    def cause(self) -> Cause | None:
        """The first bad target's cause, in the first case for which one was found."""
        causes = [result.cause for result in self.first_bad.run.results if result.cause] if self.first_bad else []
        return min(causes, key=lambda cause: not cause.summary, default=None)

    @property
    def measurements(self) -> int:
        return sum(bool(run.results) for run in self.runs)

    @property
    def suspects(self) -> tuple[Entry, ...]:
        """The targets that may be the first bad one. There are several when the ones before it couldn't be judged."""
        start = self.last_good.place + 1 if self.last_good else 0
        return self.entries[start : self.first_bad.place + 1] if self.first_bad else ()
