"""Looks up what changed at a series' steps."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from ortwatch.db.queries import build_of, environment_of
from ortwatch.db.schema import environments, results, runs
from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Change
from ortwatch.records.run import Result
from ortwatch.records.trend import ChangePoint, RunHead
from ortwatch.verdicts.attribution import possible_places, settle
from ortwatch.verdicts.builds import Side
from ortwatch.verdicts.change_points import find_steps
from ortwatch.verdicts.changes import changed_files, changes_between


class SeriesChanges:
    """A track's series tend to step on the same runs, so it remembers what it has read."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._side = cache(self._read_side)
        self._between = cache(self._compare)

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

    def _compare(self, before: int, after: int, on_cuda: bool) -> tuple[Change, ...]:
        return changes_between(self._side(before), self._side(after), on_cuda)

    def _read_side(self, number: int) -> Side:
        query = select(runs, environments.c.document).join(environments).where(runs.c.number == number)
        row = self._connection.execute(query).mappings().one()
        return build_of(row), environment_of(row["document"])


def _changed(component: str, before: str | None, after: str | None) -> tuple[Change, ...]:
    return () if before == after else (Change(component, before, after),)
