"""Define a case's baseline, and the outcome of comparing the case with its reference."""

from dataclasses import dataclass
from datetime import datetime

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
    steady_ms: float | None = None


@dataclass(frozen=True)
class Baseline:
    run: int
    build: Build
    environment: Environment
    result: Result
    points: tuple[Point, ...] = ()
    """Oldest first: those just after the baseline, and the latest."""
    accepted: datetime | None = None
    """When a person last accepted its run."""
    half_weights: bool = False
    """Whether its model is known to have had float16 weights."""
    other_inputs: tuple[Result, ...] = ()
    """Later passes on other inputs. They lend their outputs and figures, and its build stays the reference."""
    was_unstable: bool = False
    """Whether its run found that the model's answers change."""

    def on_inputs(self, inputs_hash: str | None) -> Result:
        """Return the stored result for these inputs, or else the baseline's own."""
        return next((result for result in self.other_inputs if result.inputs_hash == inputs_hash), self.result)


@dataclass(frozen=True)
class Estimate:
    speed: Speed
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    reason: str | None = None
    """Why it is inconclusive."""
    checkable: bool = True
    """False when the speed can't be checked by its nature, as in an emulated image."""
    median_ratio: float | None = None
    """Set when `ratio` is that of the mean call, because the median call doesn't show it."""
    cpu_ratio: float | None = None


@dataclass(frozen=True)
class Growth:
    """Memory or start-up time that has grown much, as confirmed in fresh processes."""

    field: str
    """The field of a result."""
    before: float
    after: float
    of_build: bool
    """False when the build can't be the cause: it is the baseline's, or a model outside the target has changed."""


@dataclass(frozen=True)
class Comparison:
    estimate: Estimate
    by: ComparedBy | None = None
    other: Result | None = None
    """The same case in the reference build, measured during this run."""
    operators: tuple[OperatorChange, ...] | None = None
    """Those that account for a slowdown. None when there are no profiles to tell."""
    baseline: Baseline | None = None
    """The case's own baseline, or for a new case the nearest one on its track."""
    same_build: bool = False
    """Whether the reference is this very build."""
    at_baseline_batch: Result | None = None
    """For a new case, this build's outputs at the batch of the nearest baseline."""
    growth: tuple[Growth, ...] = ()
    host_ratio: float | None = None
    """How many times slower than before the baseline's own build is, when that is confirmed to be twice or more."""


@dataclass(frozen=True)
class Compared:
    """A case that ran, with what its speed was judged by."""

    result: Result
    comparison: Comparison
    baseline: Baseline | None
    """The case's own baseline."""
