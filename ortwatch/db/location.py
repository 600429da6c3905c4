"""Where a history is: a file's path, or a PostgreSQL server's URL."""

import os
import re

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from ortwatch.records.finding import InputError
from ortwatch.records.home import home
from ortwatch.records.secrets import redact_credentials

_FIX = "Give a file's path, or postgresql://USER:PASSWORD@HOST/DATABASE with %40 for an @ in the password."


def url_of(location: str | None) -> URL:
    """None is `ORTWATCH_DB`, else the file in our home."""
    url = _parse(location or os.environ.get("ORTWATCH_DB") or str(home() / "history.db"))
    if url is None:
        raise InputError("bad-flag", "The history's URL can't be read.", _FIX)
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or not url.database:
        raise InputError("bad-flag", f"A history can't be kept at {redact_credentials(url.render_as_string())}.", _FIX)
    return url.set(database=os.path.abspath(os.path.expanduser(url.database)))


def name_of(url: URL) -> str:
    """It can be shown, and stays the same when the password changes."""
    if url.drivername == "sqlite":
        return url.database or ""
    return redact_credentials(
        URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query).render_as_string()
    )


def _parse(location: str) -> URL | None:
    """None also where part of a password would be taken for a host or a file's name, and so be shown."""
    if "://" not in location:
        return None if re.search(r"(^|\s)password\s*=", location) else URL.create("sqlite", database=location)
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        return None
    return None if url.password and location.count("@") > 1 else url
