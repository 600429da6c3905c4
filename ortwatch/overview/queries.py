"""Read each track's status, and everything that the HTML report shows."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from itertools import count

import numpy as np
from sqlalchemy import Connection, Select, Text, bindparam, cast, select

from ortwatch.db.baselines import excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.decisions import read_retirement
from ortwatch.db.queries import (
    ROWS_AT_ONCE,
    Condition,
    environment_of,
    read_cases,
    read_decisions,
    read_runs,
    results_of_runs,
    run_conditions,
    start_of_context,
    titles_and_keys,
)
from ortwatch.db.schema import decisions, environments, findings, results, runs
from ortwatch.overview.counterparts import with_cpu_counterparts
from ortwatch.overview.records import Outcome, Overview, ResultTable, RunSummary, TrackStatus
from ortwatch.overview.state import Assessment, assess, last_faults, last_nights, results_of
from ortwatch.overview.status import (
    as_verdict,
    changes_since,
    first_alike,
    last_good,
    lines_of,
    missed_interval,
    standing_errors,
)
from ortwatch.records.case import Case
from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding, InputError
from ortwatch.records.metric import METRICS
from ortwatch.records.request import Selection
from ortwatch.records.run import CaseDecision, Cause, Result, Run, explained
from ortwatch.records.serial import record_of
from ortwatch.trends.queries import read_heads, read_trends

_FIELDS = ("status", "passed", "outputs", "speed", "baseline_run", "model_hash")
_FIGURES = (*METRICS, "ratio", "baseline_run")


def read_assessment(connection: Connection, line: Sequence[RunSummary], until: datetime | None = None) -> Assessment:
    """Assess a line of runs, by the decisions made before `until`. Only the results that can matter are read."""
    cases = read_cases(connection)
    decided = _read_case_decisions(connection, line[-1].head.track, cases, until)
    faults = [fault for _, fault in last_faults(line)]
    deciding = [*last_nights(line), *(fault.run for fault in faults)]
    known = _read_case_results(connection, {run.head.number for run in deciding}, cases)
    for fault in faults:
        if fault.finding.code == "model-gone":  # Only the runs of its baselines show which models those were.
            baselines = {own.baseline_run for own in results_of(fault.run.head.number, known) if own.baseline_run}
            known |= _read_case_results(connection, baselines, cases)
    assessment = assess(line, known, decided)
    # The last nights nearly always end an older fault. If they don't, a run in between may have.
    numbers = [run.head.number for run in line]
    start = min((numbers.index(fault.run.head.number) for fault in assessment.errors), default=len(line))
    if not (between := set(numbers[start:]) - known.keys()):
        return assessment
    titles = {fault.title for fault in assessment.errors}
    wanted = {id: case for id, case in cases.items() if case.title in titles}
    return assess(line, known | _read_case_results(connection, between, wanted), decided)


def _read_case_results(
    connection: Connection, numbers: Collection[int], cases: Mapping[int, Case]
) -> dict[int, dict[str, list[Result]]]:
    """Return the results of those cases in those runs, with only the fields that a state depends on."""
    columns = [results.c[name] for name in ("run", "case_id", "ratio_low", "ratio_high", *_FIELDS)]
    # The numbers are written into the statement, since there may be more of them than a database takes as parameters.
    query = select(*columns).where(
        results.c.run.in_(bindparam("runs", list(numbers), literal_execute=True)),
        results.c.case_id.in_(bindparam("cases", list(cases), literal_execute=True)),
    )
    found: dict[int, dict[str, list[Result]]] = {number: defaultdict(list) for number in numbers}
    for run, case_id, low, high, *values in connection.execute(query):
        interval = None if low is None else (low, high)
        result = Result(cases[case_id], ratio_interval=interval, **dict(zip(_FIELDS, values, strict=True)))
        found[run][result.case.title].append(result)
    return found


def _read_case_decisions(
    connection: Connection, track: str, cases: Mapping[int, Case], until: datetime | None
) -> list[CaseDecision]:
    """Return each case's latest decision on the track, which outranks its earlier ones."""
    its_result = (results.c.run == decisions.c.run) & (results.c.case_id == decisions.c.case_id)
    query = (
        select(decisions.c.case_id, decisions.c.action, decisions.c.time, decisions.c.run, runs.c.finished)
        .add_columns(runs.c.build_id, results.c.model_hash, results.c.passed)
        .select_from(decisions.join(runs).outerjoin(results, its_result))
        .where(runs.c.track == track, decisions.c.case_id.is_not(None), decisions.c.run.not_in(excluded_runs()))
    )
    query = query.where(decisions.c.time < until) if until else query
    latest = {case_id: row for case_id, *row in connection.execute(query.order_by(decisions.c.id))}
    return [CaseDecision(cases[case_id], *row) for case_id, row in latest.items()]


def read_overview(database: Database, selection: Selection) -> Overview:
    now = datetime.now(UTC)
    trends = read_trends(database, selection)  # First, so that a run saved meanwhile can't be in a trend alone.
    with database.reading() as connection:
        known = with_causes(connection, selection, _read_with_earlier(connection, selection))
        summaries, lines = _in_period(known, selection), _lines_in_period(known, selection)
        table = read_results(connection, selection)
        if selection.narrows_results:
            # A failed run may have no result to select, so a line is kept whole or not at all.
            kept = set(table.run.tolist())
            lines = [(gpu, line) for gpu, line in lines if any(run.head.number in kept for run in line)]
            kept |= {run.head.number for _, line in lines for run in line}
            summaries = [run for run in summaries if run.head.number in kept]
        statuses = tuple(read_status(connection, gpu, line, selection) for gpu, line in lines)
    return Overview(now, selection, tuple(summaries), table, statuses, tuple(trends))


def _read_with_earlier(connection: Connection, selection: Selection) -> list[RunSummary]:
    """Read the selected runs, and the earlier ones that their tracks' states depend on.

    The recent runs and all the failed ones are enough to show that a track is good. Any other track is read whole.
    """
    if not (start := start_of_context(connection, selection)):
        return read_summaries(connection, selection)
    from_start = replace(selection, since=None)
    known = read_summaries(connection, from_start, (runs.c.started >= start) | (runs.c.verdict == "fail"))
    troubled = {
        line[-1].head.track
        for _, line in _lines_in_period(known, selection)
        if read_assessment(connection, line, selection.until).state.health != "good"
    }
    if troubled:
        known += read_summaries(
            connection, from_start, runs.c.track.in_(troubled), runs.c.started < start, runs.c.verdict != "fail"
        )
    return sorted(known, key=lambda run: (run.head.started, run.head.number))


def _in_period(summaries: Sequence[RunSummary], selection: Selection) -> list[RunSummary]:
    return [run for run in summaries if not selection.since or run.head.started >= selection.since]


def _lines_in_period(
    summaries: Sequence[RunSummary], selection: Selection
) -> list[tuple[str | None, list[RunSummary]]]:
    """Return the lines that ran in the period. They keep their earlier runs, since a fault may be older than it."""
    return [(gpu, line) for gpu, line in lines_of(summaries) if _in_period(line, selection)]


def read_status(
    connection: Connection, gpu: str | None, line: Sequence[RunSummary], selection: Selection
) -> TrackStatus:
    """Return a line's status as it was at the end of the selected period."""
    assess_line = partial(read_assessment, connection, until=selection.until)
    assessment, since, changes = assess_line(line), first_alike(line), None
    if assessment.is_broken:
        good = last_good(line, assessment, assess_line)
        since = next(run for run in line[0 if good is None else good + 1 :] if run.head.verdict == "fail")
        changes = None if good is None else _read_changes(connection, line[: good + 1], assessment)
    retirement = read_retirement(connection, line[-1].head.track, selection.until)
    retired = retirement.decision if retirement and line[-1].finished <= retirement.last_finished else None
    now = datetime.now(UTC)
    as_of = selection.until if selection.until and selection.until < now else None
    missed = missed_interval([run.head.started for run in line], as_of or now)
    return TrackStatus(
        gpu=gpu,
        runs=tuple(run.head.number for run in _in_period(line, selection)),
        health="retired" if retired else assessment.state.health,
        cause=assessment.cause.head.number,
        errors=standing_errors(assessment),
        since=since.head.number,
        since_started=since.head.started,
        runs_since=len(line) - [run.head.number for run in line].index(since.head.number),
        changes=changes,
        # One build's runs end when the next build comes, which doesn't mean that the track has stopped.
        missed_interval=None if retired or selection.builds else missed,
        retirement=retired,
        as_of=as_of,
    )


def _read_changes(
    connection: Connection, until_good: Sequence[RunSummary], assessment: Assessment
) -> tuple[Change, ...] | None:
    """Return what changed from the last good run to the latest one with an open fault.

    A slowdown within the margin can pass as inconclusive before it is proved, so such a pass isn't compared with.
    """
    slower = {fault.title for fault in assessment.faults if fault.finding.code == "slower"}
    case_ids = [case_id for case_id, case in read_cases(connection).items() if case.title in slower]
    inconclusive = select(results.c.run).filter_by(track=until_good[-1].head.track, speed="inconclusive")
    skipped = set(connection.scalars(inconclusive.where(results.c.case_id.in_(case_ids))))
    proved = (
        run
        for run in reversed(until_good)
        if run.decisions or (run.head.verdict == "pass" and run.head.number not in skipped)
    )
    good = next(proved, until_good[-1])
    failed = assessment.faults[-1].run if assessment.faults else assessment.cause
    before, after = read_runs(connection, [good.head.number, failed.head.number])
    return changes_since(before, after) if before.build.id and after.build.id else None


def read_summaries(connection: Connection, selection: Selection, *which: Condition) -> list[RunSummary]:
    chosen = select(runs.c.number).where(*run_conditions(selection), *which)
    used = select(environments).where(environments.c.digest.in_(chosen.with_only_columns(runs.c.environment)))
    known = {digest: environment_of(document) for digest, document in connection.execute(used)}
    # Most nights repeat their changes and findings, so JSON is read as text and each one is made once.
    change = cache(Change)
    changes = cache(lambda text: tuple(change(x["component"], x["before"], x["after"]) for x in json.loads(text)))
    columns = runs.c.environment, cast(runs.c.changes, Text), runs.c.finished, runs.c.settings["margin"].as_float()
    rows = {number: row for number, *row in connection.execute(chosen.add_columns(*columns))}
    found, decided = _read_findings(connection, chosen), read_decisions(connection, chosen)
    summaries = []
    for head in read_heads(connection, selection, *which):
        digest, text, finished, margin = rows[head.number]
        said = tuple(found[head.number]), tuple(decided[head.number])
        summaries.append(RunSummary(head, known[digest], changes(text), *said, finished, margin))
    return summaries


def with_causes(connection: Connection, selection: Selection, summaries: list[RunSummary]) -> list[RunSummary]:
    cases, causes = read_cases(connection), defaultdict(list)
    query = select(results.c.run, results.c.case_id, results.c.cause).where(results.c.cause.is_not(None))
    query = query.where(*results_of_runs(replace(selection, since=None)))
    if selection.since:  # An earlier run that failed may still explain a state.
        wanted = (runs.c.started >= selection.since) | (runs.c.verdict == "fail")
        query = query.where(results.c.run.in_(select(runs.c.number).where(wanted)))
    for number, case_id, cause in connection.execute(query):
        causes[number].append((cases[case_id], record_of(Cause, cause)))
    return [
        replace(run, findings=explained(run.findings, causes[run.head.number])) if run.head.number in causes else run
        for run in summaries
    ]


def _read_findings(connection: Connection, chosen: Select[int]) -> dict[int, list[Finding]]:
    """Return each run's findings. Only those about cases that share a title have keys, as results aren't read."""
    by_key = {case.key: case for case in read_cases(connection).values()}
    named = cache(lambda text: titles_and_keys(json.loads(text), by_key))
    columns = [cast(column, Text) if column.name == "cases" else column for column in findings.c]
    found = defaultdict(list)
    for row in connection.execute(select(*columns).where(findings.c.run.in_(chosen)).order_by(findings.c.id)):
        titles, keys = named(row.cases)
        found[row.run].append(Finding(row.code, row.severity, row.message, row.fix, titles, row.evidence, keys))
    return found


def read_results(connection: Connection, selection: Selection) -> ResultTable:
    query = select(*(results.c[name] for name in ("hardware", *Outcome._fields, "run", "case_id", *_FIGURES)))
    query = query.where(*with_cpu_counterparts(selection))
    kinds: dict[str | None, int] = defaultdict(count().__next__)
    outcomes: dict[tuple[object, ...], int] = defaultdict(count().__next__)
    blocks = [np.empty((4 + len(_FIGURES), 0))]
    for rows in connection.execute(query).partitions(ROWS_AT_ONCE):
        hardware, status, outputs, speed, compared_by, passed, *numbers = zip(*rows, strict=True)
        ended = zip(status, outputs, speed, compared_by, passed, strict=True)
        codes = [kinds[name] for name in hardware], [outcomes[outcome] for outcome in ended]
        blocks.append(np.array([*codes, *numbers], np.float64))
    table = np.concatenate(blocks, axis=1)
    kind, outcome, run, case = table[:4].astype(np.int64)
    return ResultTable(
        cases=read_cases(connection),
        kinds_of_hardware=tuple(kinds),
        outcomes=tuple(map(Outcome._make, outcomes)),
        run=run,
        case=case,
        hardware=kind,
        outcome=outcome,
        figures=dict(zip(_FIGURES, table[4:], strict=True)),
    )


def latest_runs(database: Database, selection: Selection) -> list[Run]:
    """Return the runs that explain each track's status, or each target's latest if no tracked run is selected."""
    with database.reading() as connection:
        known = _read_with_earlier(connection, selection)
        statuses = [read_status(connection, gpu, line, selection) for gpu, line in _lines_in_period(known, selection)]
        if active := [status for status in statuses if status.health != "retired"]:
            return list(map(as_verdict, active, read_runs(connection, [status.cause for status in active])))
        if statuses:
            message = f"Every selected track in {database.name} is retired, so there is no state to report."
            raise InputError("run-not-found", message, "Select another track, or write .html to see its runs.")
        summaries = _in_period(known, selection)
        heads = [run.head for run in summaries if not run.head.excluded and run.head.purpose != "imported"]
        return read_runs(
            connection, list({(head.target, head.suite, head.host): head.number for head in heads}.values())
        )
