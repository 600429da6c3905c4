"""Reads all that the HTML report shows."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import count

import numpy as np
from sqlalchemy import Connection, Select, Text, cast, select

from ortwatch.db.database import Database
from ortwatch.db.queries import ROWS_AT_ONCE, environment_of, read_cases, read_runs, results_of_runs, run_conditions
from ortwatch.db.schema import decisions, environments, findings, results, runs
from ortwatch.overview.assessments import read_assessment
from ortwatch.overview.records import Outcome, Overview, ResultTable, RunSummary, Standing
from ortwatch.overview.status import as_verdict, judge_line, lines_of, overnight_changes
from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding
from ortwatch.records.request import Selection
from ortwatch.records.run import Decision, Run
from ortwatch.trends.queries import read_heads, read_trends

_FIGURES = ("p50_ms", "p99_ms", "load_ms", "spread", "items_per_s", "ratio", "baseline_run")


def read_overview(database: Database, selection: Selection) -> Overview:
    now = datetime.now(UTC)
    trends = read_trends(database, selection)  # First, so that a run saved meanwhile can't be in a trend alone.
    with database.reading() as connection:
        summaries = read_summaries(connection, selection)
        table = _read_results(connection, selection)
        lines = list(lines_of(summaries))
        if selection.narrows_results:
            # A failed run may have no result to select, so a line is kept whole or not at all.
            kept = set(table.run.tolist())
            lines = [(gpu, line) for gpu, line in lines if any(run.head.number in kept for run in line)]
            kept |= {run.head.number for _, line in lines for run in line}
            summaries = [run for run in summaries if run.head.number in kept]
        standings = tuple(read_standing(connection, gpu, line, selection) for gpu, line in lines)
    return Overview(now, selection, tuple(summaries), table, standings, tuple(trends))


def read_standing(
    connection: Connection, gpu: str | None, line: Sequence[RunSummary], selection: Selection
) -> Standing:
    now = datetime.now(UTC)
    # One build's runs end when the next build comes, which doesn't mean that the track has stopped.
    judged_at = None if selection.builds else min(now, selection.until or now)
    standing = judge_line(gpu, line, read_assessment(connection, line), judged_at)
    start = standing.runs.index(standing.since)
    if standing.health != "broken" or not start:
        return standing
    before, after = read_runs(connection, standing.runs[start - 1 : start + 1])
    return replace(standing, changes=overnight_changes(before, after) if before.build.id and after.build.id else None)


def read_summaries(connection: Connection, selection: Selection) -> list[RunSummary]:
    chosen = select(runs.c.number).where(*run_conditions(selection))
    used = select(environments).where(environments.c.digest.in_(chosen.with_only_columns(runs.c.environment)))
    known = {digest: environment_of(document) for digest, document in connection.execute(used)}
    # Most nights repeat their changes and findings, so JSON is read as text and each one is made once.
    change = cache(Change)
    changes = cache(lambda text: tuple(change(x["component"], x["before"], x["after"]) for x in json.loads(text)))
    columns = runs.c.environment, cast(runs.c.changes, Text), runs.c.finished, runs.c.settings["margin"].as_float()
    rows = {number: row for number, *row in connection.execute(chosen.add_columns(*columns))}
    found, decided = _read_findings(connection, chosen), _read_decisions(connection, chosen)
    summaries = []
    for head in read_heads(connection, selection):
        digest, text, finished, margin = rows[head.number]
        said = tuple(found[head.number]), tuple(decided[head.number])
        summaries.append(RunSummary(head, known[digest], changes(text), *said, finished, margin))
    return summaries


def _read_findings(connection: Connection, chosen: Select[int]) -> dict[int, list[Finding]]:
    titles = cache(lambda text: tuple(json.loads(text)))
    columns = [cast(column, Text) if column.name == "cases" else column for column in findings.c]
    found = defaultdict(list)
    for row in connection.execute(select(*columns).where(findings.c.run.in_(chosen)).order_by(findings.c.id)):
        found[row.run].append(Finding(row.code, row.severity, row.message, row.fix, titles(row.cases), row.evidence))
    return found


def _read_decisions(connection: Connection, chosen: Select[int]) -> dict[int, dict[Decision, None]]:
    decided: dict[int, dict[Decision, None]] = defaultdict(dict)  # One has a row for each case.
    for row in connection.execute(select(decisions).where(decisions.c.run.in_(chosen)).order_by(decisions.c.id)):
        decided[row.run][Decision(row.action, row.time, row.author, row.reason)] = None
    return decided


def _read_results(connection: Connection, selection: Selection) -> ResultTable:
    query = select(*(results.c[name] for name in ("hardware", *Outcome._fields, "run", "case_id", *_FIGURES)))
    query = query.where(*results_of_runs(selection))
    kinds: dict[str | None, int] = defaultdict(count().__next__)
    outcomes: dict[tuple[object, ...], int] = defaultdict(count().__next__)
    blocks = [np.empty((4 + len(_FIGURES), 0))]
    for rows in connection.execute(query).partitions(ROWS_AT_ONCE):
        hardware, status, outputs, speed, compared_by, passed, *numbers = zip(*rows, strict=True)
        ended = zip(status, outputs, speed, compared_by, passed, strict=True)
        codes = [kinds[name] for name in hardware], [outcomes[each] for each in ended]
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


# The runs that tell each track's state today.


def latest_runs(database: Database, selection: Selection) -> list[Run]:
    """Where no tracked run is selected, each target's latest."""
    with database.reading() as connection:
        summaries = read_summaries(connection, selection)
        if standings := [read_standing(connection, gpu, line, selection) for gpu, line in lines_of(summaries)]:
            return list(map(as_verdict, standings, read_runs(connection, [each.cause for each in standings])))
        heads = [run.head for run in summaries if not run.head.excluded and run.head.purpose != "imported"]
        return read_runs(
            connection, list({(head.target, head.suite, head.host): head.number for head in heads}.values())
        )
