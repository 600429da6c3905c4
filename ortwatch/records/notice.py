"""How a track is doing, and the news that this has changed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ortwatch.records.run import Run

Health = Literal["good", "broken", "unmeasured", "unjudged"]
Kind = Literal["broke", "broke-differently", "recovered", "unmeasured", "unjudged"]


@dataclass(frozen=True)
class TrackState:
    """How a line of runs is doing, as far as a change in it is news. A track that has had no run is good."""

    health: Health = "good"
    faults: tuple[str, ...] = ()
    """What a broken track has wrong, each as `CODE` or `CODE on PROVIDER`, sorted."""
    host_slower: bool = False


@dataclass(frozen=True)
class Notice:
    kind: Kind
    run: Run
    station: str | None = None
    """The work pool that ran it."""
    before: TrackState = TrackState()
    """What its receiver last heard."""
    still_open: tuple[str, ...] = ()
    """The faults of earlier runs that this one has neither repeated nor ended, each with its run."""
    gpu: str | None = None
    """The model of GPU whose state this is."""


Messenger = Callable[[Notice], None]
"""Delivers a notice, or raises."""
