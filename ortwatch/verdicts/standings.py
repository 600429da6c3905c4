"""How each track is doing today, from its runs alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import pairwise, takewhile

from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding
from ortwatch.records.notice import TrackState
from ortwatch.records.overview import RunSummary, Standing
from ortwatch.records.run import Run
from ortwatch.records.suite import JOINED_BY
from ortwatch.verdicts.changes import changes_between_runs
from ortwatch.verdicts.track_state import UNJUDGED_NIGHTS, next_state

_DAYS_REMEMBERED = 15
_FEWEST_DAYS = 4
_FEWEST_RUNS = 20


def lines_of(runs: Sequence[RunSummary]) -> Iterator[tuple[str | None, list[RunSummary]]]:
    """The runs that set a state, by track, suite and GPU, so that a good night on one GPU hides no fault on another."""
    suites: dict[tuple[str, str], list[RunSummary]] = {}
    for run in runs:
        if run.head.purpose == "tracked" and not run.head.excluded:
            suites.setdefault((run.head.track, run.head.suite), []).append(run)
    lines: dict[tuple[str, str, str | None], list[RunSummary]] = {}
    for (track, suite), some in suites.items():
        for run, gpu in zip(some, _gpus(some), strict=True):
            lines.setdefault((track, suite, gpu), []).append(run)
    # `run a b` is a line of the suite "a + b". It takes over from the line of `run a`, and the other way round.
    by_age = sorted(lines, key=lambda key: lines[key][-1].head.started)
    latest = {(key[0], part, key[2]): key for key in by_age for part in key[1].split(JOINED_BY)}
    current = {key: line for key, line in lines.items() if key in latest.values()}
    for track, suite, gpu in lines.keys() - current.keys():
        for heir in {latest[track, part, gpu] for part in suite.split(JOINED_BY)}:
            joined = [*lines[track, suite, gpu], *current[heir]]
            current[heir] = sorted(joined, key=lambda run: (run.head.started, run.head.number))
    return ((gpu, line) for (_, _, gpu), line in current.items())


def _gpus(runs: Sequence[RunSummary]) -> Iterator[str | None]:
    """A run that went wrong without a GPU may have lost it, so it counts for its host's, else for the one last seen."""
    telling = [run for run in runs if run.environment.gpus or run.head.verdict == "pass"]
    of_host = {run.head.host: _gpu(run) for run in reversed(telling)}
    last_seen = _gpu(telling[0]) if telling else None
    for run in runs:
        if run.environment.gpus or run.head.verdict == "pass":
            last_seen = of_host[run.head.host] = _gpu(run)
        yield of_host.get(run.head.host, last_seen)


def _gpu(run: RunSummary) -> str | None:
    return run.environment.gpus[0].name if run.environment.gpus else None


def deciding_runs(line: Sequence[RunSummary]) -> list[int]:
    """The last few, and all of the last few nights. A state follows from those, and reading runs in full is slow."""
    days = [run.head.started.astimezone(UTC).date() for run in line]
    start = days.index(sorted(set(days))[-UNJUDGED_NIGHTS:][0])
    return [run.head.number for run in line[-max(len(line) - start, _FEWEST_RUNS) :]]


def judge_line(gpu: str | None, line: Sequence[RunSummary], latest: Sequence[Run], now: datetime | None) -> Standing:
    """`latest` are its `deciding_runs` in full. Without `now`, it isn't asked whether the line has stopped."""
    health = reduce(next_state, latest, TrackState()).health
    # A slowdown outlasts the nights that are too noisy to tell, so the last run of a broken line may have passed.
    cause = max(index for index, run in enumerate(line) if health != "broken" or run.head.verdict == "fail")
    alike = takewhile(lambda index: _ending(line[index]) == _ending(line[cause]), range(cause, -1, -1))
    return Standing(
        gpu=gpu,
        runs=tuple(run.head.number for run in line),
        health=health,
        cause=line[cause].head.number,
        since=line[min(alike)].head.number,
        changes=None,
        missed_interval=missed_interval([run.head.started for run in line], now) if now else None,
    )


def _ending(run: RunSummary) -> tuple[str, set[str]]:
    return run.head.verdict, {finding.code for finding in run.findings if finding.severity == "error"}


def as_verdict(standing: Standing, cause: Run) -> Run:
    """The run that explains a standing, for a report that has only verdicts. An old or unjudged pass is none."""
    if cause.verdict != "pass":
        return cause
    if standing.missed_interval:
        message = f"The track {cause.track} has stopped running. Its last run passed, on {cause.started:%Y-%m-%d}."
        finding = Finding("track-stopped", "error", message, "Check its schedule, or leave it out with --since.")
    elif standing.health == "unjudged":
        message = f"The track {cause.track} has had no verdict on speed for {UNJUDGED_NIGHTS} nights."
        finding = Finding("unjudged", "error", message, "The run's warnings say what is missing.")
    else:
        return cause
    return replace(cause, verdict="error", findings=(finding, *cause.findings))


def overnight_changes(before: Run, after: Run) -> tuple[Change, ...]:
    earlier = {result.case.key: result for result in before.results}
    pairs = [(earlier[each.case.key], each) for each in after.results if each.case.key in earlier]
    return changes_between_runs(before, after, pairs)


def missed_interval(times: Sequence[datetime], now: datetime) -> timedelta | None:
    """The usual time between a line's days of running, if it has now been silent for twice its long gaps."""
    days = sorted({time.astimezone(UTC).date() for time in times})[-_DAYS_REMEMBERED:]
    if len(days) < _FEWEST_DAYS:
        return None
    gaps = sorted(later - earlier for earlier, later in pairwise(days))
    # The second longest allows for weekends, and forgets a single outage.
    return gaps[len(gaps) // 2] if now - times[-1] > 2 * gaps[-2] else None
