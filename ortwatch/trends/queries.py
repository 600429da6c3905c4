"""Read series as columns, and find their change points."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, case, select

from ortwatch.db.baselines import baseline_runs, excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.queries import ROWS_AT_ONCE, build_of, environment_of, read_cases, results_of_runs, run_conditions
from ortwatch.db.schema import cases, environments, results, runs
from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Change
from ortwatch.records.request import Selection
from ortwatch.records.run import Result
from ortwatch.trends.change_points import find_steps, possible_places, settle
from ortwatch.trends.records import ChangePoint, RunHead, Trend
from ortwatch.verdicts.builds import Side, changed_files, changes_between

_PAIRED_RATIO = case((results.c.compared_by == "pairs", results.c.ratio))


class SeriesChanges:
    """Looks up what changed at a series' steps. A track's series tend to step on the same runs, so it caches."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._side = cache(self._read_side)
        self._between = cache(lambda old, new, on_cuda: changes_between(self._side(old), self._side(new), on_cuda))

    def change_points(
        self, case_id: int, case: Case, points: Sequence[RunHead], values: NDArray[np.float64]
    ) -> tuple[ChangePoint, ...]:
        if not (steps := find_steps(values)):
            return ()
        places = [possible_places(values, steps, which) for which in range(len(steps))]
        numbers = {points[index - back].number for some in places for index in some for back in (0, 1)}
        query = select(results.c.run, results.c.model_hash, results.c.inputs_hash).where(
            results.c.track == points[0].track, results.c.case_id == case_id, results.c.run.in_(numbers)
        )
        files = {run: Result(case, "ok", None, model, inputs) for run, model, inputs in self._connection.execute(query)}

        def changes_at(index: int) -> tuple[Change, ...]:
            before, after = points[index - 1], points[index]
            if "imported" in (before.purpose, after.purpose):  # Older measurements have a label and nothing else.
                return _changed("build", before.label, after.label)
            software = self._between(before.number, after.number, case.provider in NVIDIA_PROVIDERS)
            hosts = _changed("host", before.host, after.host)
            return changed_files([(files[before.number], files[after.number])]) + software + hosts

        settled = [
            settle(step, {index: changes_at(index) for index in some}) for step, some in zip(steps, places, strict=True)
        ]
        return tuple(ChangePoint(step, points[step.index], changes_at(step.index)) for step in settled)

    def _read_side(self, number: int) -> Side:
        query = select(runs, environments.c.document).join(environments).where(runs.c.number == number)
        row = self._connection.execute(query).mappings().one()
        return build_of(row), environment_of(row["document"])


def _changed(component: str, before: str | None, after: str | None) -> tuple[Change, ...]:
    return () if before == after else (Change(component, before, after),)


def read_heads(connection: Connection, selection: Selection) -> list[RunHead]:
    """Read the heads of the selected runs of every purpose, oldest first."""
    columns = [runs.c[field.name] for field in fields(RunHead) if field.name != "excluded"]
    query = select(*columns, runs.c.number.in_(excluded_runs())).where(*run_conditions(selection))
    return [RunHead(*tuple(row)) for row in connection.execute(query.order_by(runs.c.started, runs.c.number))]


def read_trends(database: Database, selection: Selection, metric: str = "p50_ms") -> list[Trend]:
    """Read the selected series, sorted by track, hardware and case. `metric` names a result's field."""
    with database.reading() as connection:
        heads = [head for head in read_heads(connection, selection) if head.in_trends]
        known = read_cases(connection)
        found = list(_read_series(connection, selection, heads, metric))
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
                change_points=changes.change_points(case_id, known[case_id], points, figures[metric]),
                baseline_run=baselines[points[0].track].get(case_id),
            )
            for points, case_id, hardware, figures in found
        ]
    return sorted(trends, key=_order)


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
