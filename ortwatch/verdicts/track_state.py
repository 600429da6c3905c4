"""Follows a track's state from run to run, and says which changes are news."""

from datetime import UTC

from ortwatch.records.notice import Health, Kind, TrackState
from ortwatch.records.run import Run

UNJUDGED_NIGHTS = 3
_JUDGED = ("same", "slower", "faster")
_NOT_THE_TARGETS = ("history-unreachable", "baselines-unread")
_KINDS: dict[Health, Kind] = {
    "good": "recovered",
    "broken": "broke",
    "unmeasured": "unmeasured",
    "unjudged": "unjudged",
}


def next_state(state: TrackState, run: Run) -> TrackState:
    if run.verdict == "error" and {each.code for each in run.findings if each.severity == "error"} != {"unjudged"}:
        return TrackState("unmeasured")
    faults, slow_cases = _faults(run), _slow_cases(run)
    if not slow_cases and _is_undecided(state.slow_cases, run):
        # A night that is too noisy to tell is no recovery, or a slowdown would be announced after each such night.
        faults |= {fault for fault in state.faults if fault.startswith("slower on ")}
        slow_cases = state.slow_cases
    nights = _unjudged_nights(state, run)
    if len(nights) >= UNJUDGED_NIGHTS:
        return TrackState("unjudged", unjudged_nights=nights)
    return TrackState(
        "broken" if faults or run.verdict == "fail" else "good", tuple(sorted(faults)), slow_cases, nights
    )


def news(told: TrackState, state: TrackState) -> Kind | None:
    """What to tell someone who last heard of `told`."""
    if state.health != told.health:
        return _KINDS[state.health]
    return "broke-differently" if state.faults != told.faults else None


def _faults(run: Run) -> set[str]:
    if run.verdict != "fail":
        return set()
    providers = {result.case.title: result.case.provider for result in run.results}
    return {
        f"{finding.code} on {providers[title]}" if title in providers else finding.code
        for finding in run.findings
        if finding.severity == "error" and finding.code not in _NOT_THE_TARGETS
        for title in finding.cases or [""]
    }


def _slow_cases(run: Run) -> tuple[str, ...]:
    slower = [each for each in run.findings if (each.code, each.severity) == ("slower", "error")]
    return tuple(title for finding in slower for title in finding.cases)


def _is_undecided(titles: tuple[str, ...], run: Run) -> bool:
    speeds = {result.speed for result in run.results if result.case.title in titles}
    return "inconclusive" in speeds and speeds.isdisjoint(_JUDGED)


def _unjudged_nights(state: TrackState, run: Run) -> tuple[str, ...]:
    if run.verdict == "fail" or any(result.speed in _JUDGED for result in run.results):
        return ()
    tonight = run.started.astimezone(UTC).date().isoformat()
    return tuple(sorted({*state.unjudged_nights, tonight})[-UNJUDGED_NIGHTS:])
