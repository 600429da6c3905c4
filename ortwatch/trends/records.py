"""Define a series over time, with its change points."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.case import Case
from ortwatch.records.environment import Change
from ortwatch.records.run import Purpose, Verdict


@dataclass(frozen=True)
class RunHead:
    """A run without its results, findings and environment, which is cheap to read by the thousand."""

    number: int
    started: datetime
    purpose: Purpose
    suite: str
    target: str
    track: str
    host: str
    verdict: Verdict
    build_id: str | None
    label: str | None
    imported: bool
    excluded: bool

    @property
    def in_trends(self) -> bool:
        return self.purpose in ("tracked", "imported") and not self.excluded


@dataclass(frozen=True)
class Step:
    index: int
    """The first point at the new level."""
    before: float
    after: float

    @property
    def ratio(self) -> float:
        return self.after / self.before


@dataclass(frozen=True)
class ChangePoint:
    step: Step
    run: RunHead
    """The likeliest run for the step."""
    changes: tuple[Change, ...]
    """All that changed from the series' run before `earliest` to `latest`, likeliest cause first."""
    earliest: RunHead
    latest: RunHead
    """Both are `run`, unless noise leaves the step's place open."""


@dataclass(frozen=True)
class Trend:
    track: str
    case: Case
    hardware: str | None
    metric: str
    """The one of `figures` that the change points were found in. It is known at every point."""
    runs: tuple[RunHead, ...]
    """Oldest first, one for each point in the selected period."""
    figures: Mapping[str, NDArray[np.float64]]
    """By the name of a result's field, NaN where unknown. `paired_ratio` is `ratio` where it came from pairs."""
    change_points: tuple[ChangePoint, ...]
    baseline_run: int | None
    """The case's baseline today, which may be on other hardware or outside the selection."""
