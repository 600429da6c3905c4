"""Define what a soak sees of a model, before it is judged."""

from dataclasses import dataclass
from typing import Literal

When = Literal["repeated", "callers", "kept"]


@dataclass(frozen=True)
class Reading:
    """A process's counters at one moment. Memory is in bytes, and is 0 where it can't be read."""

    calls: int
    heap: int
    """What is allocated and not yet freed."""
    resident: int
    gpu: int
    periods: int
    """The periods of the CPU quota in which the process's group ran."""
    throttled: int
    """The periods in which it used up its quota."""


@dataclass(frozen=True)
class ShapeCost:
    usual_ms: float
    extra_ms: float


@dataclass(frozen=True)
class Instability:
    when: When
    evidence: str


@dataclass(frozen=True)
class Trial:
    """One soak of one model, in one process."""

    with_new_values: tuple[Reading, ...] = ()
    """The readings around some windows of calls, in which each input was new and was run twice."""
    with_same_values: tuple[Reading, ...] = ()
    with_new_shapes: tuple[Reading, ...] = ()
    """A reading after each new shape, from the largest down."""
    first_call: ShapeCost | None = None
    """What a shape's first call costs."""
    changed_shape: ShapeCost | None = None
    """What a known shape's call costs when another shape ran before it."""
    instabilities: tuple[Instability, ...] = ()
    threads: int = 1
    """The threads that compute for one caller."""
    cpu_quota: float | None = None
    is_cut_short: bool = False
    """Whether it ran out of time or memory before its last step."""
    crash_on_made_up: str | None = None
    """How the process died on an input that was made up, after which the job's own were used."""


@dataclass(frozen=True)
class Soak:
    trials: tuple[Trial, ...]
    reference: tuple[Trial, ...] = ()
    """The reference build's. It is soaked only when `trials` show something."""
