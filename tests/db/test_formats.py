"""A history of any released format opens whole, and is copied before it is upgraded."""

import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, NullPool, create_engine, insert, text

from ortwatch.db.database import Database, url_of
from ortwatch.db.queries import recent_runs
from ortwatch.db.schema import REVISION, VERSION_TABLE, metadata
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Request
from tests.support.formats import nightly_suite, restore, rows_of
from tests.support.receiver import receiving
from tests.support.transfers import command

FORMATS = [f"{number:04}" for number in range(1, int(REVISION) + 1)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "history").mkdir()
    return tmp_path / "history"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("revision", FORMATS)
def test_it_opens_with_every_value_that_it_had(revision, folder, tmp_path):
    path = restore(revision, folder / "history.db")
    before = rows_of(path)
    broken, second, first = command("history", "--db", path)["runs"]
    assert [(run["verdict"], run["excluded"]) for run in (first, second, broken)] == [
        ("pass", True),
        ("pass", False),
        ("fail", False),
    ]
    assert [decision["reason"] for decision in second["decisions"]] == ["a new release"]
    assert "provider-not-in-build" in [finding["code"] for finding in broken["findings"]]
    after = rows_of(path)
    assert before.pop(VERSION_TABLE) == [{"version_num": revision}]
    for table, rows in before.items():
        assert rows, f"the dump has nothing in {table}"
        assert [{column: row[column] for column in rows[0]} for row in after[table]] == rows
    assert [len(series["points"]) for series in command("trend", "--db", path)["series"]] == [2, 2]
    command("report", "--db", path, "--out", tmp_path / "page.html")
    assert command("export", "--db", path, "--out", tmp_path / "all.jsonl")["exported"] == {"runs": 3, "results": 8}


@pytest.mark.parametrize("revision", FORMATS)
def test_a_new_run_is_judged_against_its_baseline_and_ends_its_alarm(revision, folder, tmp_path, monkeypatch):
    path = restore(revision, folder / "history.db")
    with receiving() as receiver:
        monkeypatch.setenv("ORTWATCH_NOTIFY", receiver.url)
        run = Pipeline().run(Request((str(nightly_suite(tmp_path)),), track="app", db=str(path)))
    assert (run.number, run.verdict) == (4, "pass")
    assert [(result.baseline_run, result.outputs) for result in run.results] == [(2, "match")] * 2
    (title,) = receiver.titles
    assert "recovered" in title.lower()


@pytest.mark.parametrize("revision", FORMATS)
def test_the_migrations_make_exactly_the_schema(revision, location, folder):
    """The dumps are SQLite's, so their tables are made again in types that PostgreSQL has too."""
    old = MetaData()
    old.reflect(create_engine(f"sqlite:///{restore(revision, folder / 'dump.db')}", poolclass=NullPool))
    for column in (column for table in old.tables.values() for column in table.c):
        column.type, column.server_default = column.type.as_generic(), None
    with create_engine(url_of(location), poolclass=NullPool).begin() as connection:
        old.create_all(connection)
        connection.execute(insert(old.tables[VERSION_TABLE]), {"version_num": revision})
    with Database(location).reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        if revision != REVISION:
            assert connection.execute(text("SELECT * FROM ortwatch_results")).all() == []


def test_a_file_is_copied_before_it_is_upgraded_with_what_is_still_in_its_log(folder, capsys):
    path, backup = restore("0001", folder / "history.db"), folder / "history.db.format-0001"
    path.chmod(0o600)
    (folder / "history.db.format-0001.part").write_text("what a kill left")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("UPDATE runs SET label = 'only in the log'")
        before = rows_of(path)
        Database(str(path))
    assert capsys.readouterr().err.endswith(f" is at {backup}\n")
    assert names_in(folder) == [path.name, backup.name]
    assert rows_of(backup) == before
    assert backup.stat().st_mode & 0o777 == 0o600


def test_a_new_file_and_one_of_todays_format_get_no_copy(folder, capsys):
    Database(str(folder / "new.db"))
    Database(str(restore(REVISION, folder / "today.db")))
    assert (names_in(folder), capsys.readouterr().err) == (["new.db", "today.db"], "")


def test_without_a_copy_there_is_no_upgrade(folder):
    path = restore("0001", folder / "history.db")
    before = path.read_bytes()
    (folder / "history.db.format-0001").mkdir()
    with pytest.raises(MeasureError, match="no backup could be made"):
        Database(str(path))
    assert (path.read_bytes(), names_in(folder)) == (before, [path.name, "history.db.format-0001"])


def test_a_reader_without_a_lock_notices_a_write(folder, monkeypatch):
    database = Database(str(restore(REVISION, folder / "history.db")))
    monkeypatch.setattr("ortwatch.db.sqlite_file.is_read_only", lambda file: True)  # as it is for another user
    assert len(recent_runs(database, 10)) == 3
    with (
        pytest.raises(MeasureError, match="changed while it was read"),
        database.reading(),
        closing(sqlite3.connect(folder / "history.db", isolation_level=None)) as owner,
    ):
        owner.execute("UPDATE samples SET milliseconds = zeroblob(100000)")
