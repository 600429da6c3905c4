"""Give the history as pandas tables. docs/analysis.md names their columns, and programs rely on them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from typing import Any, Unpack

import pandas as pd
from sqlalchemy import Select, case, select

from ortwatch.data.selection import Filters, make_selection
from ortwatch.db import schema
from ortwatch.db.baselines import excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.queries import environment_of, result_conditions, run_conditions, runs_with_results, shown_tracks
from ortwatch.records.environment import VERSIONS
from ortwatch.records.finding import InputError
from ortwatch.records.metric import METRICS, TREND_METRICS
from ortwatch.records.request import Selection
from ortwatch.secrets.forms import redact, redact_credentials
from ortwatch.trends.queries import read_trends
from ortwatch.trends.records import RunHead, Trend

_FIGURES = [*METRICS, "device_share", "max_abs_error", "ratio", "ratio_low", "ratio_high"]
_TYPES = {
    **dict.fromkeys(["run", "batch"], "int64"),
    **dict.fromkeys(["threads", "baseline_run"], "Int64"),
    **dict.fromkeys(["imported", "excluded", "passed"], "bool"),
    **dict.fromkeys([*_FIGURES, "value", "paired_ratio", "step_ratio"], "float64"),
}
"""Any other column is text, or the time."""
_CASE = ["case_key", "suite", "model", "provider", "batch", "mode", "threads"]
_POINT = ["time", "run", "track", "host", "build", "build_id", *_CASE, "hardware"]


class History:
    """A history, read by its path or URL. By default it is the one that the commands use."""

    def __init__(self, path_or_url: str | os.PathLike[str] | None = None, /) -> None:
        self._database = Database(None if path_or_url is None else os.fspath(path_or_url), create=False)

    def __repr__(self) -> str:
        return f"History({self._database.name!r})"

    def runs(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Return a row for each run, oldest first."""
        runs = schema.runs.c
        query = _select_runs(runs.uuid, runs.suite, runs.target, runs.environment)
        with self._database.reading() as connection:
            rows = connection.execute(query.where(*runs_with_results(self._selection(filters)))).all()
            known = {
                digest: environment_of(stored) for digest, stored in connection.execute(select(schema.environments))
            }
        versions = {digest: [getattr(seen, name) for name in VERSIONS] for digest, seen in known.items()}
        names = [*query.selected_columns.keys()[:-1], *VERSIONS]
        return self._table(((*row[:-1], *versions[row[-1]]) for row in rows), names)

    def results(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Return a row for each case of each run, whatever became of it."""
        selection, cases, results = self._selection(filters), schema.cases.c, schema.results.c
        names = ["hardware", "status", "passed", *_FIGURES, "outputs", "speed", "compared_by", "baseline_run"]
        columns = [
            cases.key.label("case_key"),
            *(cases[name] for name in _CASE[1:]),
            *(results[name] for name in names),
        ]
        query = _select_runs(*columns).join(schema.results, results.run == schema.runs.c.number).join(schema.cases)
        query = query.where(*run_conditions(selection), *result_conditions(selection)).order_by(results.id)
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return self._table(map(tuple, rows), query.selected_columns.keys())

    def trends(self, metric: str = "p50", **filters: Unpack[Filters]) -> pd.DataFrame:
        """Return a row for each point of each series. `step_ratio` is known at change points."""
        rows = []
        for trend in self._trends(metric, filters):
            steps = {point.step.index: point.step.ratio for point in trend.change_points}
            points = zip(trend.runs, trend.figures[trend.metric], trend.figures["paired_ratio"], strict=True)
            series = _series(trend)
            rows += [(*_run(run), *series, *rest, steps.get(index)) for index, (run, *rest) in enumerate(points)]
        return self._table(rows, [*_POINT, "value", "paired_ratio", "step_ratio"])

    def changes(self, metric: str = "p50", **filters: Unpack[Filters]) -> pd.DataFrame:
        """Return a row for each change at each change point, or one with no `component` if nothing changed."""
        rows = [
            (*_run(point.run), *_series(trend), point.step.ratio, *change)
            for trend in self._trends(metric, filters)
            for point in trend.change_points
            for change in [astuple(change) for change in point.changes] or [(None,) * 3]
        ]
        return self._table(rows, [*_POINT, "step_ratio", "component", "before", "after"])

    def _trends(self, metric: str, filters: Filters) -> list[Trend]:
        if metric not in TREND_METRICS:
            raise InputError("bad-flag", f"There is no metric {metric!r}.", f"Use: {', '.join(TREND_METRICS)}.")
        return read_trends(self._database, self._selection(filters), TREND_METRICS[metric].field)

    def _tracks(self) -> dict[str, str]:
        with self._database.reading() as connection:
            return shown_tracks(connection)

    def _selection(self, filters: Filters) -> Selection:
        """Parse the filters. A track is also found by the name that the tables give it."""
        selection = make_selection(filters)
        # The redacted form of a name that was typed in full may be how another track is shown.
        named = set(selection.tracks) - {redact(track) for track in selection.tracks if redact(track) != track}
        stored = [track for track, shown in self._tracks().items() if shown in named]
        return replace(selection, tracks=(*selection.tracks, *stored))

    def _table(self, rows: Iterable[tuple[object, ...]], names: Sequence[str]) -> pd.DataFrame:
        """Build a table without the secrets that release 0.1 stored in clear. Even an empty one has fixed types."""
        frame = pd.DataFrame(list(rows), columns=list(names))
        frame["time"] = pd.to_datetime(frame["time"], utc=True).dt.as_unit("us")
        frame = frame.astype({name: _TYPES.get(name, "string") for name in names if name != "time"})
        frame["track"] = frame["track"].map(self._tracks()).astype("string")
        for name in frame.columns.intersection(["build", "target", "before", "after"]):
            stored = frame[name]
            frame[name] = stored.map({text: redact(text) for text in stored.dropna().unique()}).astype("string")
            if name == "build" and "purpose" in names:  # A matrix's label is its axes, which must stay readable.
                in_matrix = frame["purpose"] == "matrix"
                frame.loc[in_matrix, name] = stored[in_matrix].map(redact_credentials, na_action="ignore")
        return frame


def _select_runs(*more: Any) -> Select[*tuple[Any, ...]]:
    runs = schema.runs.c
    where = runs.started.label("time"), runs.number.label("run"), runs.track, runs.host
    verdict = case((runs.purpose != "imported", runs.verdict)).label("verdict")
    what = runs.label.label("build"), runs.build_id, runs.purpose, verdict, runs.imported
    query = select(*where, *what, runs.number.in_(excluded_runs()).label("excluded"), *more)
    return query.select_from(schema.runs).order_by(runs.started, runs.number)


def _run(run: RunHead) -> tuple[object, ...]:
    return run.started, run.number, run.track, run.host, run.label, run.build_id


def _series(trend: Trend) -> tuple[object, ...]:
    return trend.case.key, *(getattr(trend.case, name) for name in _CASE[1:]), trend.hardware
