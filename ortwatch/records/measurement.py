"""What was seen of a case, before it is judged."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.baseline import Comparison
from ortwatch.records.environment import GpuState
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result
from ortwatch.records.soak import Soak
from ortwatch.records.suite import Tolerance

CLOCKS = np.dtype([("wall", "f8"), ("steady", "f8"), ("cpu", "f8")])
Calls = NDArray[np.void]
"""The milliseconds of some calls, by each of `CLOCKS`. `agent.clock` explains them."""


class LogRatio(NamedTuple):
    value: float
    variance: float = 0
    """That of `value`, as far as the turns behind it show."""


class PairRatio(NamedTuple):
    """A build's time over its reference's, from one pair of fresh processes."""

    median: LogRatio
    mean: LogRatio
    cpu: float
    """The log ratio of their CPU times."""
    turns: int


@dataclass(frozen=True)
class Failure:
    kind: Literal["raised", "crashed", "hung", "fell-back", "absent"]
    stage: Literal["import", "load", "run"]
    message: str
    output: str = ""
    """What the child printed meanwhile."""
    killed: bool = False
    """Whether SIGKILL ended it, which usually means that the host ran out of memory."""
    withheld: str = field(default="", repr=False)
    """The whole text, where it may quote a private input. It is searched for a cause, and never shown or stored."""


@dataclass(frozen=True)
class Node:
    """A node of the optimised graph, from a profile."""

    op: str
    provider: str
    compute: bool
    ms: float


@dataclass(frozen=True)
class Placement:
    device_share: float
    cpu_operators: dict[str, int] = field(default_factory=dict)
    has_shipped_engines: bool = False
    """Whether the target's own TensorRT cache has engines."""


@dataclass(frozen=True)
class Allowance:
    """How far a case's outputs may lie from a reference."""

    tolerance: Tolerance
    relative: float
    floor: float
    generated: bool = False
    """Whether an input was filled with random values. A NaN or an infinity in the reference then proves nothing."""
    private: bool = False
    """Whether the inputs are an application's. An output may repeat one, so no value is quoted."""


@dataclass(frozen=True)
class Check:
    """A case's outputs against one reference."""

    reference: Literal["expected", "cpu", "baseline", "old-file"]
    max_abs_error: float | None
    difference: str | None = None
    """The worst difference in words; None when they match."""
    complete: bool = True
    """False when only a summary of a large output was compared, so a wrong value may have gone unseen."""
    unchecked: tuple[str, ...] = ()
    """The outputs that can't be checked by their nature, such as random ones."""
    share: float = field(default=0, compare=False)
    """The largest error that is within the tolerance, as a share of what that allows."""


@dataclass(frozen=True)
class Measurement:
    result: Result
    failure: Failure | None = None
    causes: tuple[Finding, ...] = ()
    """Why it failed, where an examination of the target says more than the failure's text."""
    checks: tuple[Check, ...] = ()
    allowance: Allowance | None = None
    """None when the case gave no outputs."""
    cpu_sketch: bytes | None = None
    """For a case on an NVIDIA GPU, the sketch of the CPU's outputs that it was checked against."""
    rounding: tuple[Check, ...] = ()
    """On one kind of NVIDIA GPU, the reference's errors against the CPU and itself, for `between_builds`."""
    steady_mean_ms: float = 0
    throttled: GpuState | None = None
    """The GPU's slowest state, if it was throttled while the case was timed."""
    saturated: bool = False
    findings: tuple[Finding, ...] = ()
    comparison: Comparison | None = None
    """None when there is neither a baseline nor another build."""
    against_reference: Check | None = None
    """The outputs against those that the reference build gave during this run."""
    on_edge_inputs: Check | None = None
    """A difference from the reference that only edge inputs show. `against_reference` then has it too."""
    soak: Soak | None = None
    """Set for one case of each model on each provider."""
