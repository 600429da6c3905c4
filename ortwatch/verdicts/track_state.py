"""Derives a track's state from its runs and people's decisions, and says which changes of it are news."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date

from ortwatch.records.decision import CaseDecision
from ortwatch.records.notice import Health, Kind, TrackState
from ortwatch.records.overview import RunSummary
from ortwatch.verdicts.faults import (
    DOUBTS,
    Fault,
    Results,
    faults_of,
    has_speed_verdict,
    is_decided,
    is_undecided,
    is_unmeasured,
    last_faults,
    open_faults,
    results_of,
)

UNJUDGED_NIGHTS = 3
_KINDS: dict[Health, Kind] = {
    "good": "recovered",
    "broken": "broke",
    "unmeasured": "unmeasured",
    "unjudged": "unjudged",
}


@dataclass(frozen=True)
class Assessment:
    state: TrackState
    cause: RunSummary
    """The latest run whose findings explain the state."""
    errors: tuple[Fault, ...]
    """Those that still stand, from any run."""


def assess(line: Sequence[RunSummary], results: Results, decisions: Sequence[CaseDecision]) -> Assessment:
    """Return the state after a line of runs, oldest first. Notifications and every kind of report use this one."""
    last, faults = line[-1], open_faults(line, results, decisions)
    names = tuple(sorted({fault.name for fault in faults}))
    if is_unmeasured(last):
        return Assessment(TrackState("unmeasured"), last, (*faults, *faults_of(last)))
    # Each run settles anew what couldn't be ruled out, so only the last one's doubts count.
    doubts = [
        fault for fault in faults_of(last) if fault.finding.code in DOUBTS and not is_decided(fault, results, decisions)
    ]
    host_slower = any(doubt.finding.code == "host-slower" for doubt in doubts)
    if faults:
        return Assessment(TrackState("broken", names, host_slower), faults[-1].run, (*faults, *doubts))
    if last.head.verdict == "fail" and not last_faults(
        [last]
    ):  # A case failed, and the suite made its error a warning.
        return Assessment(TrackState("broken", (), host_slower), last, tuple(doubts))
    if doubts or len(_nights_unjudged(line, results, decisions)) >= UNJUDGED_NIGHTS:
        return Assessment(TrackState("unjudged", (), host_slower), last, tuple(doubts))
    return Assessment(TrackState(), last, ())


def news(told: TrackState, state: TrackState) -> Kind | None:
    """Return what to tell someone who last heard of `told`."""
    if state.health != told.health:
        return _KINDS[state.health]
    if state.faults != told.faults:
        return "broke-differently"
    return "unjudged" if state.host_slower and not told.host_slower else None


def last_nights(line: Sequence[RunSummary]) -> list[RunSummary]:
    """Return the runs of the last few dates, all of whose results `assess` needs."""
    first = sorted(set(map(_night, line)))[-UNJUDGED_NIGHTS:][0]
    return [run for run in line if _night(run) >= first]


def _nights_unjudged(line: Sequence[RunSummary], results: Results, decisions: Sequence[CaseDecision]) -> set[date]:
    """Return the latest dates in a row on which runs passed, or were undecided, with no verdict on speed."""
    accepted, nights = {decision.run for decision in decisions if decision.action == "accept"}, set()
    for run in reversed(last_nights(line)):
        if not (run.head.verdict == "pass" or is_undecided(run)) or run.head.number in accepted:
            break
        if any(has_speed_verdict(run, result) for result in results_of(run.head.number, results)):
            break
        nights.add(_night(run))
    return nights


def _night(run: RunSummary) -> date:
    return run.head.started.astimezone(UTC).date()
