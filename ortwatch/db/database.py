"""Open the history, and turn the database's errors into ortwatch's own."""

import json
import os
import re
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import sleep
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.pool import NullPool
from tenacity import (
    Retrying,
    retry_if_exception_message,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_chain,
    wait_fixed,
)

from ortwatch.db import sqlite_file
from ortwatch.db.migrate import RESTORE, stored_revision, upgrade
from ortwatch.db.schema import REVISION
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.home import home
from ortwatch.secrets.forms import redact_credentials

T = TypeVar("T")
_FIX = "Give a file's path, or postgresql://USER:PASSWORD@HOST/DATABASE with %40 for an @ in the password."
BUSY_SECONDS = 30
_WRITE_LOCK = 0x6F727477
"""The key of our advisory lock in PostgreSQL: "ortw"."""
_BEGIN_POSTGRES_WRITE = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "  # A stricter level would see the tables as before the wait.
    f"SET LOCAL lock_timeout = '{BUSY_SECONDS}s'; SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
)
# Without keepalives, a server that vanishes during a query is waited for until the kernel gives up, after hours.
_POSTGRES_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 5, "client_encoding": "utf8"}
_REFUSED = re.compile(r"authentication failed|no password supplied|does not exist|pg_hba\.conf|permission denied")
"""libpq gives no code when it can't connect, so only its words tell a server that said no from one that is away."""
_ELSEWHERE = "Make it and its folder writable, or name another with --db or ORTWATCH_HOME."
_FIXES = {
    "password": "Check the user and the password, in the URL or in PGPASSWORD.",
    "locked": "Close the program that holds it, and try again.",
    "disk is full": "Free some space on its disk.",
    "No space left": "Free some space on its disk.",
    "Read-only": _ELSEWHERE,
    "not a database": "Name another file with --db or ORTWATCH_DB.",
    "malformed": RESTORE,
}


def url_of(location: str | None) -> URL:
    """Return the URL of a history. The default is `ORTWATCH_DB`, else the file in ortwatch's home."""
    url = _parse(location or os.environ.get("ORTWATCH_DB") or str(home() / "history.db"))
    if url is None:
        raise InputError("bad-flag", "The history's URL can't be read.", _FIX)
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or not url.database:
        raise InputError("bad-flag", f"A history can't be kept at {redact_credentials(url.render_as_string())}.", _FIX)
    return url.set(database=os.path.abspath(os.path.expanduser(url.database)))


def name_of(url: URL) -> str:
    """Return a name for a history that is safe to show, and stays the same when the password changes."""
    if url.drivername == "sqlite":
        return url.database or ""
    return redact_credentials(
        URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query).render_as_string()
    )


def _parse(location: str) -> URL | None:
    """Parse a location. Return None if it is invalid, or if part of a password would be shown as a host or a file."""
    if "://" not in location:
        return None if re.search(r"(^|\s)password\s*=", location) else URL.create("sqlite", database=location)
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        return None
    return None if url.password and location.count("@") > 1 else url


class NoHistory(MeasureError):
    pass


class HistoryDown(MeasureError):
    """The server can't be reached, or the connection was lost. This may be temporary."""


class Database:
    def __init__(self, location: str | None, create: bool = True, read_only: bool = False) -> None:
        """Open the history at a path or a URL. The default is `ORTWATCH_DB`, else the file in ortwatch's home.

        With `create` the caller means to write, so a read-only file is refused at once. With `read_only` the
        history is never created or upgraded, and the database itself refuses every write.
        """
        url, create = url_of(location), create and not read_only
        self._read_only = read_only
        self._file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self.name = name_of(url)
        with self._explained():
            if self._file and not create and not self._file.exists():
                raise self._missing()
            if self._file and read_only:  # This mode doesn't make the file again if it is removed meanwhile.
                url = url.set(database=self._file.as_uri()).update_query_dict({"uri": "true", "mode": "rw"})
            elif self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            # No pool: a connection that waits through an hour of timing would be dead when the run is saved.
            defaults = {"timeout": BUSY_SECONDS} if self._file else _POSTGRES_DEFAULTS
            arguments = {name: value for name, value in defaults.items() if name not in url.query}
            self._engine = create_engine(url, poolclass=NullPool, connect_args=arguments)
        if self._file:
            event.listen(self._engine, "connect", _configure_sqlite)
        if read_only:
            event.listen(self._engine, "connect", _forbid_writes)
        self._bring_up_to_date()
        if create:
            self._require_writable()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open one consistent view of the history, whatever others commit meanwhile."""
        with self._explained(), self._reader() as connection:
            connection.exec_driver_sql("BEGIN" if self._file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Open a write transaction. Writers take turns, so what one reads stays true until it commits."""
        self._require_writable()
        with self._explained(), self._engine.begin() as connection:
            if self._file:
                _when_unlocked(connection, "BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(_BEGIN_POSTGRES_WRITE)
            yield connection

    @contextmanager
    def _reader(self) -> Iterator[Connection]:
        if not self._file or not (uri := sqlite_file.unlocked_uri(self._file)):
            with self._engine.connect() as connection:
                yield connection
            return
        before = sqlite_file.version_of(self._file)
        engine = create_engine("sqlite://", poolclass=NullPool, creator=lambda: sqlite3.connect(uri, uri=True))
        try:
            with engine.connect() as connection:
                yield connection
        finally:
            if sqlite_file.version_of(self._file) != before:
                message = f"{self.name} changed while it was read, since a reader who can't write there has no lock."
                raise MeasureError("history-unreachable", message, "Try again.")

    def _missing(self) -> NoHistory:
        return NoHistory("history-missing", f"There is no history at {self.name}.", "`ortwatch run` starts one.")

    def _require_writable(self) -> None:
        if self._file and sqlite_file.is_read_only(self._file):
            raise MeasureError("history-unreachable", f"The history {self.name} can only be read.", _ELSEWHERE)

    def _bring_up_to_date(self) -> None:
        with self.reading() as connection:
            if (revision := stored_revision(connection, self.name)) == REVISION:
                return
        if self._read_only and not revision:
            raise self._missing()
        if self._read_only:
            message = f"{self.name} has format {revision} and must be upgraded to {REVISION}. This command only reads."
            raise MeasureError("history-unreachable", message, "Run `ortwatch history` on it once, which upgrades it.")
        if revision and self._file and sqlite_file.is_read_only(self._file):
            message = f"{self.name} has format {revision} and must be upgraded to {REVISION}, but can only be read."
            raise MeasureError("history-unreachable", message, "Copy it to a writable folder, and name that with --db.")
        self._require_writable()
        if self._file:
            with self._explained(), self._engine.connect() as connection:
                _when_unlocked(connection, "PRAGMA journal_mode = WAL")
        with self.writing() as connection:
            if (revision := stored_revision(connection, self.name)) == REVISION:
                return
            if revision and self._file:
                self._back_up(self._file, revision)
            upgrade(connection, revision)

    def _back_up(self, file: Path, revision: str) -> None:
        try:
            backup = sqlite_file.back_up(file, revision)
        except (sqlite3.Error, OSError) as error:
            message = f"{self.name} must be upgraded, and no backup could be made first: {error}. It wasn't changed."
            fix = RESTORE if "malformed" in str(error) else "Make room for a copy of it in its folder."
            raise MeasureError("history-unreachable", message, fix) from None
        print(
            f"Upgrading the history to format {REVISION}. A copy in format {revision} is at {backup}", file=sys.stderr
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            message = f"{self.name} needs the package {error.name}."
            fix = 'Install ortwatch with its `postgres` extra, or: pip install "psycopg[binary]"'
            raise MeasureError("history-unreachable", message, fix) from None
        except json.JSONDecodeError:
            raise MeasureError("history-unreachable", f"A row of {self.name} is damaged.", RESTORE) from None
        except (DBAPIError, OSError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            if self._file and re.search("I/O error|unable to open", cause) and sqlite_file.is_full(self._file):
                cause = "its disk is full"
            fixes = (fix for words, fix in _FIXES.items() if words in cause)
            fix = next(fixes, "Check that it can be reached and written to, or name another with --db.")
            message = f"Can't use the history {self.name}: {cause.rstrip('.?')}."
            if not self._file and isinstance(error, OperationalError) and not _REFUSED.search(cause):
                raise HistoryDown("history-unreachable", message, fix) from None
            raise MeasureError("history-unreachable", message, fix) from None


def _when_unlocked(connection: Connection, statement: str) -> None:
    """Run a statement once the database is unlocked.

    SQLite's own wait ignores signals, and a change of the journal mode doesn't wait at all.
    """
    milliseconds = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    connection.exec_driver_sql("PRAGMA busy_timeout = 100").close()
    is_locked, limit = retry_if_exception_message(match=".*locked"), stop_after_delay(milliseconds / 1000)
    retrying = Retrying(retry=is_locked, stop=limit, wait=wait_fixed(0.01), reraise=True)
    retrying(connection.exec_driver_sql, statement).close()
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {milliseconds}").close()


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.isolation_level = None  # We begin transactions ourselves; the driver would leave DDL outside them.
    connection.execute("PRAGMA foreign_keys = ON")


def _forbid_writes(connection: Any, record: object) -> None:
    """SQLite's `mode=ro` would do too, but it leaves the log's files behind when it is the last to close."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA query_only = ON")
    else:
        connection.read_only = True


def retried(action: Callable[[], T]) -> T:
    """Call `action`, and again after a lost connection. It must be safe to repeat, since a commit may have arrived."""
    is_down, pauses = retry_if_exception_type(HistoryDown), wait_chain(*map(wait_fixed, (0.5, 1, 3)))
    return Retrying(retry=is_down, stop=stop_after_attempt(4), wait=pauses, sleep=sleep, reraise=True)(action)
