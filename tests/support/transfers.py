"""Runs `export`, `import` and `trend` in this process, which spares each the start of Python."""

import time
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from ortwatch.cli.group import cli
from tests.support.schema import checked


def command(*arguments, code=0):
    done = CliRunner().invoke(cli, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return checked(done.stdout, arguments[0])


def refusal(path, db, *flags):
    """The message."""
    (finding,) = command("import", path, "--db", db, *flags, code=2)["findings"]
    return finding["message"]


def carry(source, path, destination, *filters):
    command("export", "--db", source, "--out", path, *filters)
    return command("import", path, "--db", destination)


def series(db):
    return command("trend", "--db", db)["series"]


def codes(document):
    return [finding["code"] for finding in document["findings"]]


NEW_YORK, TOKYO = "EST5EDT,M3.2.0,M11.1.0", "JST-9"


@contextmanager
def in_zone(zone):
    """Make `zone` this process's local time zone."""
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            yield
    finally:
        time.tzset()
