"""Read every track's state and the latest runs, quickly enough for a reader to wait, however large the history is."""

from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import Connection, func, select

from ortwatch.db.database import Database
from ortwatch.db.schema import decisions, runs
from ortwatch.overview.queries import read_results, read_status, read_summaries, with_causes
from ortwatch.overview.records import Overview, RunSummary
from ortwatch.overview.status import lines_of
from ortwatch.records.request import EVERYTHING, Selection

LATEST_RUNS = 500


def start_of_latest_runs(database: Database) -> datetime | None:
    """Return when the latest runs began, or None if the history has no others."""
    query = select(runs.c.started).order_by(runs.c.started.desc()).offset(LATEST_RUNS).limit(1)
    with database.reading() as connection:
        start: datetime | None = connection.scalar(query)
        return start


class LatestRuns:
    """Reads overviews of the latest runs. A state depends on the older runs too, so their summaries are kept."""

    def __init__(self) -> None:
        self._older: list[RunSummary] = []
        self._older_than: datetime | None = None
        self._older_version: object = None

    def overview(self, database: Database, since: datetime) -> Overview:
        """Return an overview with the states of the whole history, the results from `since` on, and no trends."""
        now, period = datetime.now(UTC), Selection(since=since)
        with database.reading() as connection:
            summaries = self._summaries(connection, since)
            statuses = [read_status(connection, gpu, line, EVERYTHING) for gpu, line in lines_of(summaries)]
            results = read_results(connection, period)
        shown = {run.head.number for run in summaries if run.head.started >= since}
        for status in statuses:  # A track that has stopped, or has long been broken, is explained by older runs.
            shown.update(status.runs[min(status.runs.index(status.since), status.runs.index(status.cause)) :])
        cut = [replace(status, runs=tuple(filter(shown.__contains__, status.runs))) for status in statuses]
        return Overview(
            now, period, tuple(run for run in summaries if run.head.number in shown), results, tuple(cut), ()
        )

    def _summaries(self, connection: Connection, since: datetime) -> list[RunSummary]:
        if self._older_than and _version_before(connection, self._older_than) != self._older_version:
            self._older, self._older_than = [], None
        newer = Selection(since=self._older_than)
        summaries = self._older + with_causes(connection, newer, read_summaries(connection, newer))
        self._older_version = _version_before(connection, since)
        self._older, self._older_than = [run for run in summaries if run.head.started < since], since
        return summaries


def _version_before(connection: Connection, time: datetime) -> object:
    """Return a value that changes when a run that started before that time is imported or decided about."""
    older = runs.c.started < time
    of_runs = select(func.count(), func.max(runs.c.uuid)).where(older)
    of_decisions = select(func.count(), func.max(decisions.c.id)).join_from(decisions, runs).where(older)
    return connection.execute(of_runs).one(), connection.execute(of_decisions).one()
