"""All that the HTML report shows of a history."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.case import Case
from ortwatch.records.decision import Decision
from ortwatch.records.environment import Change, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.notice import Health
from ortwatch.records.run import Outputs, Run, Speed, Status
from ortwatch.records.selection import Selection
from ortwatch.records.trend import RunHead, Trend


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
class Standing:
    """How one suite on a track is doing, on one model of GPU or without one."""

    gpu: str | None
    runs: tuple[int, ...]
    """Oldest first."""
    health: Health
    cause: int
    """The run whose findings explain the health."""
    errors: tuple[Finding, ...]
    """The errors of `cause` that still stand, each with only the cases that it still stands for."""
    since: int
    """The first of the runs in a row that ended as `cause` did."""
    changes: tuple[Change, ...] | None
    """From the run before `since` to that one. None when there was none before, or nothing is wrong."""
    missed_interval: timedelta | None
    """How often it used to run, if it has stopped."""


@dataclass(frozen=True)
class Overview:
    made: datetime
    selection: Selection
    runs: tuple[RunSummary, ...]
    """Oldest first, of every purpose."""
    results: ResultTable
    standings: tuple[Standing, ...]
    trends: tuple[Trend, ...]
