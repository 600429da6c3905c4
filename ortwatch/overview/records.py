"""Define a track's state, and all that the HTML report shows of a history."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.case import Case
from ortwatch.records.environment import Change, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.request import Selection
from ortwatch.records.run import Decision, Outputs, Run, Speed, Status
from ortwatch.trends.records import RunHead, Trend

Health = Literal["good", "broken", "unmeasured", "unjudged"]
Kind = Literal["broke", "broke-differently", "recovered", "unmeasured", "unjudged"]


@dataclass(frozen=True)
class TrackState:
    """The part of a track's status whose changes are notified. A track that has had no run is good."""

    health: Health = "good"
    faults: tuple[str, ...] = ()
    """What a broken track has wrong, each as `CODE` or `CODE on PROVIDER`, sorted."""
    host_slower: bool = False


@dataclass(frozen=True)
class Notice:
    kind: Kind
    run: Run
    work_pool: str | None = None
    """The work pool that ran it."""
    before: TrackState = TrackState()
    """The state that the channel was last notified of."""
    still_open: tuple[str, ...] = ()
    """The faults of earlier runs that this one has neither repeated nor ended, each with its run."""
    gpu: str | None = None
    """The model of GPU whose state this is."""


Messenger = Callable[[Notice], None]
"""Delivers a notice, or raises."""


@dataclass(frozen=True)
class RunSummary:
    """A run without its results."""

    head: RunHead
    environment: Environment
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    decisions: tuple[Decision, ...]
    finished: datetime
    margin: float | None
    """The suite's `[speed] margin`. None for a run of release 0.1, or one that measured nothing."""

    @classmethod
    def of(cls, run: Run) -> Self:
        """Summarise a run that is at hand. One that the history doesn't have gets the number 0."""
        names = run.purpose, run.suite, run.target, run.track, run.host, run.verdict
        head = RunHead(run.number or 0, run.started, *names, run.build.id, run.build.label, run.imported, run.excluded)
        margin = run.settings.get("margin")
        return cls(head, run.environment, run.changes, run.findings, run.decisions, run.finished, margin)


class Outcome(NamedTuple):
    status: Status
    outputs: Outputs
    speed: Speed | None
    compared_by: str | None
    passed: bool


@dataclass(frozen=True)
class ResultTable:
    """Results as columns, since there may be a million."""

    cases: Mapping[int, Case]
    kinds_of_hardware: tuple[str | None, ...]
    outcomes: tuple[Outcome, ...]
    run: NDArray[np.int64]
    """Runs' numbers."""
    case: NDArray[np.int64]
    """Like `hardware` and `outcome`, where to look in the collection above."""
    hardware: NDArray[np.int64]
    outcome: NDArray[np.int64]
    figures: Mapping[str, NDArray[np.float64]]
    """By the name of a result's field, NaN where unknown."""


@dataclass(frozen=True)
class TrackStatus:
    """The status of one suite on a track, on one model of GPU or without one."""

    gpu: str | None
    runs: tuple[int, ...]
    """Those in the selected period, oldest first. `cause` and `since` may be earlier."""
    health: Health | Literal["retired"]
    cause: int
    """The run whose findings explain the health."""
    errors: tuple[Finding, ...]
    """The open errors: those of `cause` first, then those of other runs, whose messages name their run."""
    since: int
    """While a fault is open, the first run to fail after the last good one. Else the first that ended like the last."""
    since_started: datetime
    runs_since: int
    """How many runs the line has had from `since` on, that one included."""
    changes: tuple[Change, ...] | None
    """From the last good run to the latest with an open fault. None when either is missing."""
    missed_interval: timedelta | None
    """How often it used to run, if it has stopped."""
    retirement: Decision | None
    as_of: datetime | None
    """The end of the selected period, if that is in the past."""


@dataclass(frozen=True)
class Overview:
    made: datetime
    selection: Selection
    runs: tuple[RunSummary, ...]
    """Oldest first, of every purpose."""
    results: ResultTable
    statuses: tuple[TrackStatus, ...]
    trends: tuple[Trend, ...]
