"""How a track is doing, and the news that this has changed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ortwatch.records.run import Run

Health = Literal["good", "broken", "unmeasured", "unjudged"]
Kind = Literal["broke", "broke-differently", "recovered", "unmeasured", "unjudged"]


@dataclass(frozen=True)
class TrackState:
    """Of one suite on a track, at one station. A track that has had no run is good."""

    health: Health = "good"
    faults: tuple[str, ...] = ()
    """What a broken track has wrong, each as `CODE` or `CODE on PROVIDER`, sorted."""
    slow_cases: tuple[str, ...] = ()
    """The titles of the cases that were last seen to be slower."""
    unjudged_nights: tuple[str, ...] = ()
    """The latest dates in a row on which cases ran and none was judged on speed."""


@dataclass(frozen=True)
class Notice:
    kind: Kind
    run: Run
    station: str | None = None
    """The work pool that ran it."""
    before: TrackState = TrackState()
    """What its receiver last heard."""


Messenger = Callable[[Notice], None]
"""Delivers a notice, or raises."""
