"""Record the state that each channel was last notified of. The state itself is derived from runs and decisions.

A notice is claimed, sent, and then settled. While it is claimed no other run sends the same news, which the column
`state` holds meanwhile. If its sender dies, the claim lapses and a later run sends it.
"""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from ortwatch.db.database import Database
from ortwatch.db.schema import track_states
from ortwatch.overview.queries import read_assessment, read_summaries
from ortwatch.overview.records import Notice, RunSummary, TrackState
from ortwatch.overview.state import assess, news
from ortwatch.overview.status import lines_of
from ortwatch.records.request import Selection
from ortwatch.records.run import Run
from ortwatch.records.serial import record_of

CLAIM_LASTS = timedelta(minutes=10)


def claim_notice(database: Database, run: Run, work_pool: str | None, channel: str, now: datetime) -> Notice | None:
    """Claim and return the notice that the channel is due about the track after this run, if any."""
    with database.reading() as connection:
        gpu, line = _line_to(connection, run)
        if not line:
            return None
        unsaved = {0: {result.case.title: [result] for result in run.results}}
        assessment = read_assessment(connection, line) if run.number else assess(line, unsaved, [])
    state, key = assessment.state, _key(run, work_pool, gpu, channel)
    with database.writing() as connection:
        row = _row(connection, key, _key(run, work_pool, None, channel))
        if run.number and row.run and row.run > run.number:
            return None  # A later run has overtaken this one.
        being_sent = row.sender not in (None, run.uuid) and now < row.claimed + CLAIM_LASTS
        last_notified = record_of(TrackState, row.state if being_sent else row.told)
        if last_notified.health == state.health == "broken" and _was_decided(connection, line, row.run):
            # A new regression is news, even if it looks like the one that was accepted.
            last_notified = TrackState()
        values: dict[str, Any] = {"run": run.number}
        if kind := news(last_notified, state):
            values |= {"state": asdict(state), "sender": run.uuid, "claimed": now}
        elif not being_sent:
            values |= {"state": asdict(state), "told": asdict(state)}
        connection.execute(update(track_states).filter_by(**key).values(values))
    earlier = [fault for fault in assessment.errors if fault.run is not line[-1]]
    still_open = tuple(dict.fromkeys(f"{fault.name} in run {fault.run.head.number}" for fault in earlier))
    return Notice(kind, run, work_pool, last_notified, still_open, gpu) if kind else None


def settle_notice(database: Database, notice: Notice, channel: str, delivered: bool) -> None:
    key = _key(notice.run, notice.work_pool, notice.gpu, channel)
    ours = update(track_states).filter_by(**key, sender=notice.run.uuid)
    last_notified = track_states.c.state if delivered else asdict(notice.before)
    with database.writing() as connection:
        connection.execute(ours.values(told=last_notified, sender=None, claimed=None))


def move_notified(source: Database, destination: Database) -> None:
    """Hand over what channels were notified of while `source` stood in for `destination`."""
    with source.writing() as theirs:
        for row in theirs.execute(select(track_states)).mappings().all():
            if row["told"]["health"] != "good":
                same = update(track_states).filter_by(track=row["track"], suite=row["suite"], channel=row["channel"])
                column, work_pool = track_states.c.station, row["station"]
                on_any_gpu = (column == work_pool) | column.startswith(f"{work_pool}/", autoescape=True)
                with destination.writing() as ours:
                    if not ours.execute(same.where(on_any_gpu).values(told=row["told"])).rowcount:
                        ours.execute(insert(track_states), dict(row))
        theirs.execute(delete(track_states))


def _line_to(connection: Connection, run: Run) -> tuple[str | None, list[RunSummary]]:
    """Return the run's GPU and its line, up to it. The line is empty if the run sets no state."""
    if not run.number:
        return None, [RunSummary.of(run)]
    saved = read_summaries(connection, Selection(tracks=(run.track,)))
    runs = [summary for summary in saved if (summary.finished, summary.head.number) <= (run.finished, run.number)]
    return next(((gpu, line) for gpu, line in lines_of(runs) if line[-1].head.number == run.number), (None, []))


def _was_decided(connection: Connection, line: Sequence[RunSummary], last_notified_run: int | None) -> bool:
    """Return whether decisions have since mended the track as it stood after the run `last_notified_run`."""
    if not last_notified_run:
        return False
    then = [run for run in line[:-1] if run.head.number <= last_notified_run]
    return bool(then) and read_assessment(connection, then).state.health == "good"


def _row(connection: Connection, key: dict[str, Any], without_gpu: dict[str, Any]) -> Row[Any]:
    """Return the key's row. It takes over one from before a GPU was known, as all those of release 0.1 are."""
    if row := connection.execute(select(track_states).filter_by(**key)).first():
        return row
    taken_over = update(track_states).filter_by(**without_gpu).values(key).returning(track_states)
    good = asdict(TrackState())
    return (
        connection.execute(taken_over).first()
        or connection.execute(insert(track_states).returning(track_states), key | {"state": good, "told": good}).one()
    )


def _key(run: Run, work_pool: str | None, gpu: str | None, channel: str) -> dict[str, Any]:
    """Each model of GPU has a state of its own. A work pool's name can't hold a slash."""
    place = (work_pool or "") + (f"/{gpu}" if gpu else "")
    return {"track": run.track, "suite": run.suite, "station": place, "channel": channel}
