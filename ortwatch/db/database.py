"""Opens the history, and turns the database's errors into ours."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.pool import NullPool

from ortwatch.db.migrate import stored_revision, upgrade
from ortwatch.db.schema import REVISION
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.home import home
from ortwatch.records.secrets import redact

BUSY_SECONDS = 30
_WRITE_LOCK = 0x6F727477
"""The key of our advisory lock in PostgreSQL: "ortw"."""
_FIXES = {
    "locked": "Close the program that holds it, and try again.",
    "full": "Free some space on its disk.",
    "not a database": "Name another file with --db or ORTWATCH_DB.",
    "malformed": "Restore it from a backup, or try sqlite3's .recover.",
}


class NoHistory(MeasureError):
    pass


class Database:
    def __init__(self, location: str | None, create: bool = True) -> None:
        """`location` is a path or a URL; None is `ORTWATCH_DB`, else the file in our home."""
        url = _url_of(location or os.environ.get("ORTWATCH_DB") or str(home() / "history.db"))
        self._file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self.name = str(self._file or redact(url.render_as_string()))
        if self._file and not create and not self._file.exists():
            raise NoHistory("history-missing", f"There is no history at {self.name}.", "`ortwatch run` starts one.")
        with self._explained():
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            # No pool: a connection that waits through an hour of timing would be dead when the run is saved.
            arguments = {"timeout": BUSY_SECONDS} if self._file else {"connect_timeout": 10}
            self._engine = create_engine(url, poolclass=NullPool, connect_args=arguments)
        if self._file:
            event.listen(self._engine, "connect", _configure_sqlite)
        self._bring_up_to_date()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained(), self._engine.connect() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction. Writers take turns, so what one reads stays true until it commits."""
        with self._explained(), self._engine.begin() as connection:
            connection.execute(
                text("BEGIN IMMEDIATE" if self._file else f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            )
            yield connection

    def _bring_up_to_date(self) -> None:
        with self.reading() as connection:
            if stored_revision(connection, self.name) == REVISION:
                return
        if self._file:
            self._use_write_ahead_log()
        with self.writing() as connection:
            if stored_revision(connection, self.name) != REVISION:
                upgrade(connection)

    def _use_write_ahead_log(self) -> None:
        """SQLite doesn't wait for the lock that this needs, so when several start at once we do."""
        deadline = time.monotonic() + BUSY_SECONDS
        with self._explained(), self._engine.connect() as connection:
            while True:
                try:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                    return
                except DBAPIError as error:
                    if "locked" not in str(error.orig) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.05)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            message = f"{self.name} needs the package {error.name}."
            raise MeasureError("history-unreachable", message, 'pip install "psycopg[binary]"') from None
        except (DBAPIError, OSError) as error:
            cause = redact(" ".join(str(getattr(error, "orig", error)).split()))
            fixes = (fix for words, fix in _FIXES.items() if words in cause)
            fix = next(fixes, "Check that it can be reached and written to, or name another with --db.")
            raise MeasureError("history-unreachable", f"Can't use the history {self.name}: {cause}.", fix) from None


def _url_of(location: str) -> URL:
    fix = "Give a file's path, or postgresql://USER:PASSWORD@HOST/DATABASE."
    try:
        url = make_url(location) if "://" in location else URL.create("sqlite", database=location)
    except (ArgumentError, ValueError):
        raise InputError("bad-flag", "The history's URL can't be read.", fix) from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or not url.database:
        raise InputError("bad-flag", f"A history can't be kept at {redact(url.render_as_string())}.", fix)
    return url.set(database=os.path.abspath(os.path.expanduser(url.database)))


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.isolation_level = None  # We begin transactions ourselves; the driver would leave DDL outside them.
    connection.execute("PRAGMA foreign_keys = ON")
