"""What a case is judged against."""

from dataclasses import dataclass

from ortwatch.records.environment import Build, Environment
from ortwatch.records.run import ComparedBy, OperatorChange, Result, Speed


@dataclass(frozen=True)
class Point:
    """An earlier timing of a case on its track."""

    run: int
    build_id: str | None
    hardware: str | None
    model_hash: str | None
    inputs_hash: str | None
    p50_ms: float
    speed: Speed | None = None
    ratio: float | None = None
    ratio_high: float | None = None
    compared_by: str | None = None
    baseline_run: int | None = None
    baseline_p50_ms: float | None = None


@dataclass(frozen=True)
class Baseline:
    run: int
    build: Build
    environment: Environment
    result: Result
    points: tuple[Point, ...] = ()
    """Oldest first: those just after the baseline, and the latest."""


@dataclass(frozen=True)
class Estimate:
    speed: Speed
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    reason: str | None = None
    """Why it is inconclusive."""


@dataclass(frozen=True)
class Comparison:
    estimate: Estimate
    by: ComparedBy | None = None
    other: Result | None = None
    """The same case and files in the other build, measured during this run."""
    operators: tuple[OperatorChange, ...] | None = None
    """Those that account for a slowdown. None when there are no profiles to tell."""


@dataclass(frozen=True)
class Compared:
    """A case that ran, with what its speed was judged by."""

    result: Result
    comparison: Comparison
    baseline: Baseline | None
