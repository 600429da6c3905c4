"""Read series as columns, and find their change points."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime
from functools import cache

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, case, select

from ortwatch.db.baselines import baseline_runs, excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.queries import (
    ROWS_AT_ONCE,
    Condition,
    build_of,
    environment_of,
    read_cases,
    results_of_runs,
    run_conditions,
    start_of_context,
)
from ortwatch.db.schema import cases, environments, results, runs
from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Change
from ortwatch.records.request import Selection
from ortwatch.records.run import Result
from ortwatch.trends.change_points import find_steps
from ortwatch.trends.placing import Paired, likeliest_place, narrowed_by_pairs, neighbourhood, places_by_timings
from ortwatch.trends.records import ChangePoint, RunHead, Trend
from ortwatch.verdicts.builds import Side, changed_files, changes_between

_PAIRED_RATIO = case((results.c.compared_by == "pairs", results.c.ratio))
_SIGN_OF_TIME = {"p50_ms": 1, "p99_ms": 1, "items_per_s": -1}
"""The metrics that pairs say something about: 1 if it rises with the time of a call, and -1 if it falls."""


class SeriesChanges:
    """Places a series' steps and looks up what changed. A track's series tend to step together, so it caches."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._side = cache(self._read_side)
        self._between = cache(lambda old, new, on_cuda: changes_between(self._side(old), self._side(new), on_cuda))

    def change_points(
        self, case_id: int, case: Case, points: Sequence[RunHead], metric: str, values: NDArray[np.float64]
    ) -> tuple[ChangePoint, ...]:
        if not (steps := find_steps(values)):
            return ()
        reaches = [neighbourhood(steps, which, len(points)) for which in range(len(steps))]
        nearby = [{place: points[place].number for place in range(near.start - 1, near.stop)} for near in reaches]
        wanted = {number for numbers in nearby for number in numbers.values()}
        files, verdicts = self._read_results(points[0].track, case_id, case, wanted)

        def changes_over(first: int, last: int) -> tuple[Change, ...]:
            before, after = points[first - 1], points[last]
            if "imported" in (before.purpose, after.purpose):  # Older measurements have a label and nothing else.
                return _changed("build", before.label, after.label)
            software = self._between(before.number, after.number, case.provider in NVIDIA_PROVIDERS)
            hosts = _changed("host", before.host, after.host)
            return changed_files([(files[before.number], files[after.number])]) + software + hosts

        found = []
        for which, step in enumerate(steps):
            places = places_by_timings(values, steps, which)
            if sign := _SIGN_OF_TIME.get(metric):
                places = narrowed_by_pairs(places, sign * math.log(step.ratio), nearby[which], verdicts)
            changes = {place: changes_over(place, place) for place in places}
            span = [place for place in places if changes[place]] or places
            first, last, index = min(span), max(span), likeliest_place(changes)
            # A change that was undone within the span is listed only if nothing else changed.
            listed = changes_over(first, last) or changes[index]
            found.append(ChangePoint(replace(step, index=index), points[index], listed, points[first], points[last]))
        return tuple(found)

    def _read_results(
        self, track: str, case_id: int, case: Case, numbers: Collection[int]
    ) -> tuple[dict[int, Result], dict[int, Paired]]:
        """Return the hashes of a case's files in each of those runs, and the verdicts by pairs or identity."""
        names = "run", "model_hash", "inputs_hash", "compared_by", "speed", "ratio", "baseline_run"
        query = select(*(results.c[name] for name in names)).filter_by(track=track, case_id=case_id)
        files, verdicts = {}, {}
        for row in self._connection.execute(query.where(results.c.run.in_(numbers))):
            files[row.run] = Result(case, "ok", None, row.model_hash, row.inputs_hash)
            if row.baseline_run and row.compared_by in ("pairs", "identity") and row.speed != "inconclusive":
                verdicts[row.run] = Paired(row.baseline_run, row.ratio or 1.0)
        return files, verdicts

    def _read_side(self, number: int) -> Side:
        query = select(runs, environments.c.document).join(environments).where(runs.c.number == number)
        row = self._connection.execute(query).mappings().one()
        return build_of(row), environment_of(row["document"])


def _changed(component: str, before: str | None, after: str | None) -> tuple[Change, ...]:
    return () if before == after else (Change(component, before, after),)


def read_heads(connection: Connection, selection: Selection, *which: Condition) -> list[RunHead]:
    """Read the heads of the selected runs of every purpose, oldest first."""
    columns = [runs.c[field.name] for field in fields(RunHead) if field.name != "excluded"]
    query = select(*columns, runs.c.number.in_(excluded_runs())).where(*run_conditions(selection), *which)
    return [RunHead(*tuple(row)) for row in connection.execute(query.order_by(runs.c.started, runs.c.number))]


def read_trends(database: Database, selection: Selection, metric: str = "p50_ms") -> list[Trend]:
    """Read the selected series, sorted by track, hardware and case. `metric` names a result's field."""
    with database.reading() as connection:
        # A step near either end of the period shows only against the runs beyond that end.
        wider = replace(selection, since=start_of_context(connection, selection), until=None)
        heads = [head for head in read_heads(connection, wider) if head.in_trends]
        known = read_cases(connection)
        found = [series for series in _read_series(connection, wider, heads, metric) if _period(series[0], selection)]
        wanted = cases.c.id.in_({case_id for _, case_id, _, _ in found})
        tracks = {points[0].track for points, *_ in found}
        baselines = {track: dict(baseline_runs(connection, track, wanted)) for track in tracks}
        changes = SeriesChanges(connection)
        trends = [
            Trend(
                track=points[0].track,
                case=known[case_id],
                hardware=hardware,
                metric=metric,
                runs=points,
                figures=figures,
                change_points=changes.change_points(case_id, known[case_id], points, metric, figures[metric]),
                baseline_run=baselines[points[0].track].get(case_id),
            )
            for points, case_id, hardware, figures in found
        ]
    return sorted((_cut(trend, _period(trend.runs, selection)) for trend in trends), key=_order)


def _period(points: Sequence[RunHead], selection: Selection) -> range:
    """Return the indexes of the points in the selected period."""

    def first_from(time: datetime | None, default: int) -> int:
        return bisect_left(points, time, key=lambda run: run.started) if time else default

    return range(first_from(selection.since, 0), first_from(selection.until, len(points)))


def _cut(trend: Trend, period: range) -> Trend:
    inside = [point for point in trend.change_points if point.step.index in period]
    moved = [replace(point, step=replace(point.step, index=point.step.index - period.start)) for point in inside]
    figures = {name: values[period.start : period.stop] for name, values in trend.figures.items()}
    return replace(trend, runs=trend.runs[period.start : period.stop], figures=figures, change_points=tuple(moved))


def _read_series(
    connection: Connection, selection: Selection, heads: Sequence[RunHead], metric: str
) -> Iterator[tuple[tuple[RunHead, ...], int, str | None, Mapping[str, NDArray[np.float64]]]]:
    tracks = {track: code for code, track in enumerate(dict.fromkeys(head.track for head in heads))}
    query = select(results.c.hardware, results.c.case_id, results.c.run, results.c[metric], _PAIRED_RATIO)
    query = query.where(results.c.status == "ok", results.c[metric] > 0, *results_of_runs(selection))
    if selection.narrows_results:
        query = query.where(results.c.track.in_(tracks))  # The series' index starts with the track.
    kinds: dict[str | None, int] = {}
    blocks = []
    for rows in connection.execute(query).partitions(ROWS_AT_ONCE):
        hardware, *numbers = zip(*rows, strict=True)
        blocks.append(np.array([[kinds.setdefault(name, len(kinds)) for name in hardware], *numbers], np.float64))
    if not blocks or not heads:
        return
    table = np.concatenate(blocks, axis=1)
    kind, case_id, run = table[:3].astype(np.int64)
    numbers_of_heads = np.array([head.number for head in heads])
    by_number = np.argsort(numbers_of_heads)
    position = by_number[np.searchsorted(numbers_of_heads, run, sorter=by_number) % len(heads)]
    track = np.array([tracks[head.track] for head in heads])[position]
    order = np.lexsort((position, case_id, kind, track))
    order = order[(numbers_of_heads[position] == run)[order]]
    starts = np.flatnonzero(np.diff([track[order], kind[order], case_id[order]], axis=1).any(axis=0)) + 1
    for rows_of_series in np.split(order, starts) if len(order) else []:
        first = rows_of_series[0]
        points = tuple(heads[index] for index in position[rows_of_series].tolist())
        columns = dict(zip((metric, "paired_ratio"), table[3:, rows_of_series], strict=True))
        yield points, int(case_id[first]), list(kinds)[kind[first]], columns


def _order(trend: Trend) -> tuple[str | int, ...]:
    case = trend.case
    return trend.track, trend.hardware or "", case.suite, case.model, case.provider, case.batch, case.mode, case.key
