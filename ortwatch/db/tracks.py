"""Read what a track's earlier runs say about its name and its models."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import func, select

from ortwatch.db.baselines import baseline_runs, excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.schema import runs


def continued_track(database: Database, track: str, is_alias: Callable[[str, str | None], bool]) -> str:
    """Return the track that has the baselines: this one, or else the oldest that is another spelling of it.

    `is_alias` takes a track's name and the place of one of its environments.
    """
    known = select(runs.c.track, runs.c.place).group_by(runs.c.track, runs.c.place).order_by(func.min(runs.c.number))
    with database.reading() as connection:
        aliases = [name for name, place in connection.execute(known) if name != track and is_alias(name, place)]
        candidates = dict.fromkeys([track, *aliases]) if aliases else {}
        return next((name for name in candidates if any(baseline_runs(connection, name))), track)


def earlier_suites(database: Database, track: str) -> list[tuple[str, dict[str, Any]]]:
    """Return each suite name that the track has run, with the settings of its last pass."""
    counted = runs.c.track == track, runs.c.purpose == "tracked", runs.c.number.not_in(excluded_runs())
    latest = select(func.max(runs.c.number)).where(*counted, runs.c.verdict == "pass").group_by(runs.c.suite)
    with database.reading() as connection:
        return list(connection.execute(select(runs.c.suite, runs.c.settings).where(runs.c.number.in_(latest))).tuples())
