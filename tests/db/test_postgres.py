"""What only a server can do: refuse a login, be shared with other programs, and go away."""

import psycopg
import pytest
from sqlalchemy import func, select, text

from ortwatch.db import schema
from ortwatch.db.database import Database, HistoryDown, retried
from ortwatch.db.writes import save_run
from ortwatch.records.finding import MeasureError
from tests.support.postgres import PASSWORD
from tests.support.records import a_run


@pytest.mark.parametrize(("right", "wrong"), [(PASSWORD, "hunter2"), ("/history_", "/typo_")])
def test_a_wrong_password_or_database_is_not_taken_for_an_outage(postgres_url, right, wrong):
    with pytest.raises(MeasureError) as caught:
        Database(postgres_url.replace(right, wrong))
    assert not isinstance(caught.value, HistoryDown)
    assert "hunter2" not in str(caught.value)


def test_the_password_can_come_from_pgpassword(postgres_url, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert Database(postgres_url.replace(f":{PASSWORD}", "")).name == Database(postgres_url).name


def test_a_database_can_be_shared_with_another_program_unless_a_table_clashes(postgres, postgres_url):
    clashing = postgres.new_database()
    for url, table in [(postgres_url, "orders"), (clashing, "runs")]:
        with psycopg.connect(url) as connection:
            connection.execute(f"CREATE TABLE {table} (id integer)")
    assert save_run(Database(postgres_url), a_run()).number == 1
    with pytest.raises(MeasureError, match="another program"):
        Database(clashing)


def test_a_reader_sees_one_moment_while_another_host_saves(postgres_url):
    database, count = Database(postgres_url), select(func.count()).select_from(schema.runs)
    with database.reading() as connection:
        assert connection.scalar(count) == 0
        save_run(database, a_run())
        assert connection.scalar(count) == 0


def test_a_connection_that_is_cut_during_a_write_counts_as_an_outage(postgres_url):
    with pytest.raises(HistoryDown), Database(postgres_url).writing() as connection:
        connection.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))


def test_a_save_outlasts_a_restart_of_the_server(postgres, postgres_url, monkeypatch):
    database = Database(postgres_url)
    monkeypatch.setattr("ortwatch.db.database.sleep", lambda seconds: postgres.start())
    postgres.stop()
    assert retried(lambda: save_run(database, a_run())).number == 1
