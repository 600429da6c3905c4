"""A small history of each released format, as that release's own commands made it.

`python -m tests.support.formats [FOLDER]` dumps one more, made by the ortwatch in FOLDER, by default this one.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.chain import suite_of
from tests.support.command import ORTWATCH
from tests.support.models import DOUBLE
from tests.support.receiver import receiving

DUMPS = Path(__file__).parents[1] / "db" / "formats"


def nightly_suite(folder):
    """The suite of every dump. It expects no outputs, so only a baseline can check them."""
    return suite_of(folder, 'batches = [1, 8]\nthreads = 1\nproviders = "cpu"\n[speed]\ngate = []', double=DOUBLE)


def restore(revision, path):
    with closing(sqlite3.connect(path)) as history:
        history.executescript((DUMPS / f"{revision}.sql").read_text())
        history.execute("PRAGMA journal_mode = WAL")
    return path


def rows_of(path):
    """Every table's rows, from a file that SQLite finds sound."""
    with closing(sqlite3.connect(path)) as history:
        assert history.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert history.execute("PRAGMA foreign_key_check").fetchall() == []
        history.row_factory = sqlite3.Row
        tables = history.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        return {
            name: [dict(row) for row in history.execute(f"SELECT * FROM {name} ORDER BY 1")]
            for (name,) in tables.fetchall()
        }


def _make(release, folder, notify):
    run = ["run", nightly_suite(folder), "--direct", "--track=app"]
    variables = {"ORTWATCH_HOME": str(folder), "ORTWATCH_DB": str(folder / "history.db"), "ORTWATCH_NOTIFY": notify}
    for code, *arguments in [
        (0, *run, "--label=first"),
        (0, *run, "--label=second"),
        (0, "accept", "second", "--reason=a new release"),
        (0, "exclude", "first", "--reason=a busy night"),
        (1, *run, "--label=broken", "--provider=cpu", "--provider=openvino"),
    ]:
        assert subprocess.run([*ORTWATCH, *arguments], cwd=release, env=os.environ | variables).returncode == code


def _dump(folder):
    with closing(sqlite3.connect(folder / "history.db")) as history:
        history.executescript("""
            UPDATE runs SET host = 'example';
            UPDATE decisions SET author = 'someone';
            UPDATE environments SET document = json_set(document, '$.kernel', '6.1.0', '$.variables', json('{}'));
        """)
        (revision,) = history.execute("SELECT version_num FROM ortwatch_version").fetchone()
        text = "\n".join([*history.iterdump(), ""])
    with (DUMPS / f"{revision}.sql").open("x") as dump:
        dump.write(text.replace(sys.prefix, "/opt/venv").replace(str(folder), "/srv/models"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, receiving() as receiver:
        _make([*sys.argv[1:], "."][0], Path(scratch), receiver.url)
        _dump(Path(scratch))
