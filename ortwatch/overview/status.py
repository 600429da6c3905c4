"""Work out each track's current status, as the reports show it."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise

from ortwatch.overview.records import RunSummary, TrackStatus
from ortwatch.overview.state import INCONCLUSIVE_NIGHTS, Assessment, is_unmeasured
from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding
from ortwatch.records.run import Run, Verdict
from ortwatch.records.suite import JOINED_BY
from ortwatch.verdicts.builds import changed_files, changes_between_runs

_DAYS_REMEMBERED = 15
_FEWEST_DAYS = 4


def lines_of(runs: Sequence[RunSummary]) -> Iterator[tuple[str | None, list[RunSummary]]]:
    """Group the runs that set a state by track, suite and GPU, so that a pass on one GPU hides no fault on another."""
    suites: dict[tuple[str, str], list[RunSummary]] = {}
    for run in sorted(runs, key=_age):
        if run.head.purpose == "tracked" and not run.head.excluded:
            suites.setdefault((run.head.track, run.head.suite), []).append(run)
    lines: dict[tuple[str, str, str | None], list[RunSummary]] = {}
    for (track, suite), some in suites.items():
        for run, gpu in zip(some, _gpus(some), strict=True):
            lines.setdefault((track, suite, gpu), []).append(run)
    # `run a b` is a line of the suite "a + b". It takes over from the line of `run a`, and the other way round.
    by_age = sorted(lines, key=lambda key: _age(lines[key][-1]))
    latest = {(key[0], part, key[2]): key for key in by_age for part in key[1].split(JOINED_BY)}
    current = {key: line for key, line in lines.items() if key in latest.values()}
    for track, suite, gpu in lines.keys() - current.keys():
        for heir in {latest[track, part, gpu] for part in suite.split(JOINED_BY)}:
            joined = [*lines[track, suite, gpu], *current[heir]]
            current[heir] = sorted(joined, key=_age)
    return ((gpu, line) for (_, _, gpu), line in current.items())


def _age(run: RunSummary) -> tuple[datetime, int]:
    """Order runs by their end. One that waited for the host's lock may have started before one measured first."""
    return run.finished, run.head.number


def _gpus(runs: Sequence[RunSummary]) -> Iterator[str | None]:
    """Yield the model of GPU that each run counts for.

    A run that went wrong without a GPU may have lost it, so it counts for its host's, or else for the one last seen.
    """
    telling = [run for run in runs if run.environment.gpus or run.head.verdict == "pass"]
    of_host = {run.head.host: _gpu(run) for run in reversed(telling)}
    last_seen = _gpu(telling[0]) if telling else None
    for run in runs:
        if run.environment.gpus or run.head.verdict == "pass":
            last_seen = of_host[run.head.host] = _gpu(run)
        yield of_host.get(run.head.host, last_seen)


def _gpu(run: RunSummary) -> str | None:
    return run.environment.gpus[0].name if run.environment.gpus else None


def standing_errors(assessment: Assessment) -> tuple[Finding, ...]:
    """Return every open error, each with only the cases that it is still open for.

    The run that explains the state comes first. The errors of other runs follow, newest first, and name their run.
    """
    others = {fault.run.head.number: fault.run for fault in reversed(assessment.errors)}
    others.pop(assessment.cause.head.number, None)
    return (
        *_open_errors(assessment, assessment.cause),
        *(
            replace(error, message=f"Still open from run {number}: {error.message}")
            for number, run in others.items()
            for error in _open_errors(assessment, run)
        ),
    )


def _open_errors(assessment: Assessment, run: RunSummary) -> Iterator[Finding]:
    faults = [fault for fault in assessment.errors if fault.run is run]
    for finding in run.findings:
        if subjects := {(fault.title, fault.key) for fault in faults if fault.finding == finding}:
            yield finding.with_subjects(subject for subject in finding.subjects if subject in subjects)


def last_good(
    line: Sequence[RunSummary], assessment: Assessment, assess: Callable[[Sequence[RunSummary]], Assessment]
) -> int | None:
    """Return the index of the last run after which a broken line had no open fault, or None if there is none."""
    places = {run.head.number: place for place, run in enumerate(line)}
    decided = {run.head.build_id: run.decisions[-1].time for run in line if run.decisions}

    def may_be_good(run: RunSummary) -> bool:
        # Accepting a run also ends the faults that its build repeated before the decision.
        is_repeat = run.head.build_id in decided and run.finished < decided[run.head.build_id]
        return run.head.verdict == "pass" or bool(run.decisions) or (is_repeat and run.head.verdict == "fail")

    place = len(line) - 1
    while assessment.is_broken:
        # The line has been broken at least since its oldest open fault was last seen.
        place = min((places[fault.run.head.number] for fault in assessment.faults), default=place) - 1
        while place >= 0 and not may_be_good(line[place]):
            place -= 1
        if place < 0:
            return None
        assessment = assess(line[: place + 1])
    return place


def first_alike(line: Sequence[RunSummary]) -> RunSummary:
    """Return the first of the runs in a row that have the last one's verdict, whatever their findings."""
    endings = groupby(reversed(line), lambda run: (run.head.verdict, is_unmeasured(run)))
    return list(next(endings)[1])[-1]


def as_verdict(status: TrackStatus, cause: Run) -> Run:
    """Return the run that explains a track's status, with that status as its verdict, for Markdown and JUnit."""
    messages = {finding.message for finding in cause.findings}
    own = tuple(error for error in status.errors if error.message in messages)
    if (cause := _after_decisions(replace(status, errors=own), cause)).verdict != "pass":
        findings = (*cause.findings, *(error for error in status.errors if error.message not in messages))
        return replace(cause, findings=tuple(sorted(findings, key=lambda finding: finding.severity != "error")))
    if status.missed_interval:
        message = f"The track {cause.track} has stopped running. Its last run passed, on {cause.started:%Y-%m-%d}."
        fix = f"Check its schedule. If it was stopped on purpose: ortwatch retire {shlex.quote(cause.track)}"
        finding = Finding("track-stopped", "error", message, fix)
    elif status.health == "unjudged":
        message = f"The track {cause.track} has had no verdict on speed for {INCONCLUSIVE_NIGHTS} nights."
        finding = Finding("unjudged", "error", message, "The run's warnings say what is missing.")
    else:
        return cause
    return replace(cause, verdict="error", findings=(finding, *cause.findings))


def _after_decisions(status: TrackStatus, cause: Run) -> Run:
    """Return the run with the errors that no longer stand as warnings, and their cases as passed or skipped."""
    errors = [finding for finding in cause.findings if finding.severity == "error"]
    if [(error.code, error.cases) for error in errors] == [(error.code, error.cases) for error in status.errors]:
        return cause
    kept = {(finding.code, finding.message) for finding in status.errors}
    ended = [
        replace(finding, severity="warning", fix="None is needed: it has since been accepted, retired or mended.")
        for finding in errors
        if (finding.code, finding.message) not in kept
    ]
    results = [
        result
        if any(finding.names(result.case) for finding in status.errors)
        else replace(result, passed=result.status == "ok", status="ok" if result.status == "ok" else "skipped")
        for result in cause.results
    ]
    others = [finding for finding in cause.findings if finding.severity != "error"]
    verdict: Verdict = "fail" if status.health == "broken" else "error" if status.errors else "pass"
    return replace(cause, verdict=verdict, results=tuple(results), findings=(*status.errors, *ended, *others))


def changes_since(before: Run, after: Run) -> tuple[Change, ...]:
    """List what changed between two runs, starting with models' files and inputs."""
    hashed = [result for result in before.results if result.model_hash]
    by_case = {result.case.key: result for result in hashed}
    # A new file may come with other dimensions, settings or a new suite, and so as another case. Inputs go by case.
    models = [replace(result, inputs_hash=None) for result in hashed]
    by_model = {result.case.model: result for result in models}
    by_suite = {(result.case.suite, result.case.model): result for result in models}
    pairs = []
    for result in after.results:
        case = result.case
        if earlier := by_case.get(case.key) or by_suite.get((case.suite, case.model)) or by_model.get(case.model):
            pairs.append((earlier, result))
    hosts = () if before.host == after.host else (Change("host", before.host, after.host),)
    return changed_files(pairs) + changes_between_runs(before, after, ()) + hosts


def missed_interval(times: Sequence[datetime], now: datetime) -> timedelta | None:
    """Return the usual time between a line's days of running, if it has now been silent for twice its long gaps."""
    days = sorted({time.astimezone(UTC).date() for time in times})[-_DAYS_REMEMBERED:]
    if len(days) < _FEWEST_DAYS:
        return None
    gaps = sorted(later - earlier for earlier, later in pairwise(days))
    # The second longest allows for weekends, and forgets a single outage.
    return gaps[len(gaps) // 2] if now - times[-1] > 2 * gaps[-2] else None
