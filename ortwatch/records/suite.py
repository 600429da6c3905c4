"""Define a suite: the models to measure, and their settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ortwatch.records.case import Mode, Optimisation
from ortwatch.records.finding import Finding, Severities

JOINED_BY = " + "
"""In the name of the one suite that several arguments make."""
Preload = Literal["preload_dlls", "torch"]
Source = bool | int | float | Path
"""Where a tensor's values come from: a constant, or a file of samples."""


@dataclass(frozen=True)
class Tolerance:
    """A value matches when |value - reference| <= atol + rtol * |reference|. None leaves a part to the default."""

    atol: float | None = None
    rtol: float | None = None


@dataclass(frozen=True)
class Model:
    """A suite's model, with the suite's settings and the run's flags folded in."""

    suite: str
    origin: str
    """The file to name in a message about these settings."""
    name: str
    path: str
    place: int | None = None
    """Which of the [[models]] of `origin` it is, if that is a suite's file."""
    in_target: bool = False
    """Whether the path is the target's. It may then be a folder, which only the target can list."""
    from_folder: bool = False
    """Whether it was found in a folder, and not named."""
    inputs: dict[str, Source] = field(default_factory=dict)
    expected: dict[str, Source] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)
    dim_lists: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The dimensions that have several sizes, each of which gives a case. `dims` has one of them."""
    batches: tuple[int, ...] = (1, 8, 32)
    providers: tuple[str, ...] = ()
    options: dict[str, dict[str, str]] = field(default_factory=dict)
    modes: tuple[Mode, ...] = ("host",)
    threads: int | None = None
    optimisation: Optimisation = "all"
    session: dict[str, Any] = field(default_factory=dict)
    concurrency: tuple[int, ...] = (1,)
    tolerance: Tolerance = Tolerance()
    limits: dict[str, float] = field(default_factory=dict)
    """By the name of their metric."""
    timeout: float = 600
    """Seconds that one load, one inference or one block of timing may take."""
    seconds: float = 0.05
    samples: int = 20
    """A case is timed for `seconds`, and until it has this many samples."""
    soak: float = 0.5
    """Seconds of calls with fresh values and shapes, off the clock."""
    together: bool = False
    recorded: bool = False
    """Whether it is a session of the application's, whose inputs may be private."""


@dataclass(frozen=True)
class App:
    """A command whose sessions are recorded in the target, and then measured."""

    command: str
    seconds: float
    """After this long, it is stopped."""
    model: Model
    """The suite's settings for each of its models."""


@dataclass(frozen=True)
class SpeedSettings:
    threshold: float = 0.03
    margin: float = 0.10
    """A case that isn't shown to be `same` still passes if it is shown to be less than this much slower."""
    floor_us: float = 5
    budget: float = 100
    gate: tuple[str, ...] | None = None
    """The providers whose speed can fail a run; None is all of them."""

    def gates(self, provider: str) -> bool:
        return self.gate is None or provider in self.gate


@dataclass(frozen=True)
class Suite:
    name: str
    models: tuple[Model, ...]
    preload: Preload | None = None
    speed: SpeedSettings = SpeedSettings()
    severities: Severities = field(default_factory=Severities)
    cause_budget: float = 15
    """Seconds that a run may spend on looking for the causes of what got worse."""
    notes: tuple[str, ...] = ()
    skipped: tuple[tuple[Model, Finding], ...] = ()
    """The models of its folders that can't be run, and why. They aren't among `models`."""
    app: App | None = None
