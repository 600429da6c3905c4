import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import insert, text

from ortwatch.db import migrate, schema
from ortwatch.db.database import Database
from ortwatch.db.queries import recent_runs
from ortwatch.records.finding import InputError, MeasureError
from tests.support.records import save_one


def test_the_schema_names_the_last_migration():
    assert ScriptDirectory(str(Path(migrate.__file__).with_name("migrations"))).get_heads() == [schema.REVISION]


def test_a_row_cant_point_at_nothing(database):
    with pytest.raises(MeasureError, match=r"(?i)foreign key"), database.writing() as connection:
        connection.execute(insert(schema.samples), {"result": 7, "milliseconds": b""})


def test_a_history_from_a_newer_ortwatch_is_refused(database, location):
    with database.writing() as connection:
        connection.execute(text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(MeasureError, match="newer ortwatch"):
        Database(location)


def test_several_processes_can_start_one_history_at_once(location):
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        assert sorted(pool.map(save_one, [location] * 8)) == list(range(1, 9))
    assert len(recent_runs(Database(location), 100)) == 8


def test_a_file_can_be_read_while_a_run_is_being_saved(tmp_path):
    database = Database(str(tmp_path / "history.db"))
    with database.writing(), closing(sqlite3.connect(tmp_path / "history.db", timeout=0)) as reader:
        assert reader.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert reader.execute("SELECT count(*) FROM runs").fetchone() == (0,)


@pytest.mark.parametrize("kind", ["another program's", "no database"])
def test_a_file_that_isnt_ours_is_refused_and_untouched(tmp_path, kind):
    path = tmp_path / "other.db"
    if kind == "no database":
        path.write_text("my notes\n" * 200)
    else:
        with closing(sqlite3.connect(path)) as other:
            other.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(MeasureError, match=r"other\.db"):
        Database(str(path))
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:1/db",
        "postgresql://me@127.0.0.1:1/db?password=hunter2",
        "postgresql://me:a@hunter2@127.0.0.1:1/db",
        "host=127.0.0.1 password=hunter2",
        "mysql://me:hunter2@x/db",
        "postgresql://me:hunter2@x:port/db",
    ],
)
def test_a_password_is_in_no_message(url):
    with pytest.raises((MeasureError, InputError)) as caught:
        Database(url)
    assert "hunter2" not in str(caught.value)
