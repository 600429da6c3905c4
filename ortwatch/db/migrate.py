"""Bring a history to today's format, and refuse a database that isn't ours to change."""

import re
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from ortwatch.db.schema import REVISION, VERSION_TABLE, metadata
from ortwatch.db.view import VIEW, create_view
from ortwatch.records.finding import MeasureError

RESTORE = "Restore it from a backup, or try sqlite3's .recover."


def stored_revision(connection: Connection, name: str) -> str | None:
    """Return the history's format, or None for a database that has no history yet."""
    tables = set(inspect(connection).get_table_names())
    if VERSION_TABLE not in tables:
        # A PostgreSQL database may be shared with other programs; a SQLite file isn't.
        if foreign := tables if connection.dialect.name == "sqlite" else tables & set(metadata.tables):
            message = f"{name} belongs to another program: it has the table {min(foreign)!r}. It wasn't touched."
            raise MeasureError("history-foreign", message, "Name another with --db or ORTWATCH_DB.")
        return None
    revision = " ".join(map(str, connection.scalars(text(f"SELECT version_num FROM {VERSION_TABLE}"))))
    if not re.fullmatch(r"(?!0000)[0-9]{4}", revision):
        message = f"{name} is damaged: it doesn't say which format it has. It wasn't touched."
        raise MeasureError("history-unreachable", message, RESTORE)
    if revision > REVISION:
        message = f"{name} has format {revision}, from a newer ortwatch; this one reads {REVISION}. It wasn't touched."
        raise MeasureError("history-too-new", message, "Upgrade ortwatch.")
    return revision


def upgrade(connection: Connection, revision: str | None) -> None:
    """Migrate a history from its stored revision, or make a new one from the schema if it has none."""
    from alembic import command  # Slow to import, and seldom needed.
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    if revision:
        command.upgrade(config, REVISION)
    else:
        metadata.create_all(connection, checkfirst=False)
        command.stamp(config, REVISION)
    if VIEW not in inspect(connection).get_view_names():
        create_view(connection)
