"""Keeps each track's state, and what each channel has been told of it.

A notice is claimed, sent, and then settled. While it is claimed no other run sends the same news. If its sender dies,
the claim lapses and a later run sends it.
"""

from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, delete, insert, select, update

from ortwatch.db.database import Database
from ortwatch.db.schema import track_states
from ortwatch.records.notice import Notice, TrackState
from ortwatch.records.run import Run
from ortwatch.verdicts.track_state import news, next_state

CLAIM_LASTS = timedelta(minutes=10)


def claim_notice(database: Database, run: Run, station: str | None, channel: str, now: datetime) -> Notice | None:
    """Move the state on by this run, and return what the channel has yet to hear."""
    key = _key(run, station, channel)
    with database.writing() as connection:
        if not (row := connection.execute(select(track_states).where(*_matching(key))).first()):
            good = asdict(TrackState())
            row = connection.execute(
                insert(track_states).returning(track_states), key | {"state": good, "told": good}
            ).one()
        if run.number and row.run and row.run > run.number:
            return None  # A later run has overtaken this one.
        being_sent = row.sender not in (None, run.uuid) and now < row.claimed + CLAIM_LASTS
        state, told = next_state(_state(row.state), run), _state(row.state if being_sent else row.told)
        kind = news(told, state)
        claim = {"sender": run.uuid, "claimed": now} if kind else {}
        values = {"run": run.number, "state": asdict(state), **claim}
        connection.execute(update(track_states).where(*_matching(key)).values(values))
    return Notice(kind, run, station, told) if kind else None


def settle_notice(database: Database, notice: Notice, channel: str, delivered: bool) -> None:
    ours = [*_matching(_key(notice.run, notice.station, channel)), track_states.c.sender == notice.run.uuid]
    told = track_states.c.state if delivered else asdict(notice.before)
    with database.writing() as connection:
        connection.execute(update(track_states).where(*ours).values(told=told, sender=None, claimed=None))


def move_told(source: Database, destination: Database) -> None:
    """Hand over what channels were told while `source` stood in for `destination`."""
    with source.writing() as theirs:
        for row in theirs.execute(select(track_states)).mappings().all():
            if row["told"]["health"] != "good":
                key = {column.name: row[column.name] for column in track_states.primary_key}
                with destination.writing() as ours:
                    if not ours.execute(update(track_states).where(*_matching(key)).values(told=row["told"])).rowcount:
                        ours.execute(insert(track_states), dict(row))
        theirs.execute(delete(track_states))


def _key(run: Run, station: str | None, channel: str) -> dict[str, Any]:
    return {"track": run.track, "suite": run.suite, "station": station or "", "channel": channel}


def _matching(key: dict[str, Any]) -> list[ColumnElement[bool]]:
    return [track_states.c[name] == value for name, value in key.items()]


def _state(stored: dict[str, Any]) -> TrackState:
    lists = {name: tuple(stored[name]) for name in ("faults", "slow_cases", "unjudged_nights")}
    return TrackState(stored["health"], **lists)
