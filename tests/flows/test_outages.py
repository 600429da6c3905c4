"""Whole runs against a real PostgreSQL that is stopped and started."""

import pytest

from ortwatch.db import database
from ortwatch.db.database import Database
from ortwatch.db.queries import recent_runs
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.home import home
from ortwatch.records.pipeline import Context
from ortwatch.records.request import Request
from tests.support.chain import errors_of, suite_of
from tests.support.models import DOUBLE
from tests.support.postgres import PASSWORD


@pytest.fixture
def night(cpu_python, postgres_url, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "sleep", lambda seconds: None)
    suite = suite_of(tmp_path, 'batches = 1\nproviders = "cpu"', m=DOUBLE)

    def night(db=postgres_url, before_saving=lambda: None, target=f"python:{cpu_python}", **keywords):
        def step(function, *arguments):
            if function.__name__ == "persist_results":
                before_saving()
            return function(*arguments)

        return Pipeline(Context(**keywords), step).run(Request((str(suite),), target, track="app", db=db))

    return night


def codes(findings):
    return [finding.code for finding in findings]


def test_a_run_whose_history_went_away_becomes_the_next_runs_baseline(night, postgres, postgres_url, tmp_path):
    first = night(before_saving=postgres.stop)
    assert (first.exit_code, first.number) == (3, None)
    assert "run-waiting" in codes(first.findings)
    kept = b"".join(file.read_bytes() for file in home().rglob("*") if file.is_file())
    assert PASSWORD not in f"{first}{kept}"
    assert night(db=str(tmp_path / "another.db"), target="exec:false").number == 1
    postgres.start()
    second = night()
    assert (second.number, second.results[0].baseline_run) == (2, 1)
    assert "run-saved-late" in codes(second.findings)
    saved = recent_runs(Database(postgres_url), 10)
    assert [(run.uuid, run.verdict) for run in saved] == [(second.uuid, "pass"), (first.uuid, "pass")]


def test_a_server_that_is_down_stops_no_measurement_and_is_announced_once(night, postgres, postgres_url):
    notices = []
    postgres.stop()
    down = night(messengers=[notices.append])
    assert (down.exit_code, down.results[0].status) == (3, "ok")
    assert codes(errors_of(down)) == ["baselines-unread", "history-unreachable"]
    night(messengers=[notices.append], target="exec:false")
    back = night(messengers=[notices.append], before_saving=postgres.start)
    assert (back.number, back.exit_code, codes(errors_of(back))) == (3, 3, ["baselines-unread"])
    assert [notice.kind for notice in notices] == ["unmeasured"]
    night(messengers=[notices.append])
    assert [notice.kind for notice in notices] == ["unmeasured", "recovered"]
    assert [run.verdict for run in recent_runs(Database(postgres_url), 10)] == ["pass", "error", "error", "error"]


def test_a_wrong_password_or_path_fails_at_once_and_leaves_nothing_waiting(night, postgres_url, tmp_path):
    for db in (postgres_url.replace(PASSWORD, "wrong"), str(tmp_path)):
        run = night(db=db)
        assert (run.exit_code, run.results, codes(run.findings)) == (3, (), ["history-unreachable"])
    assert not (home() / "waiting").exists()


def test_a_run_that_cannot_wait_either_is_still_shown(night, postgres):
    home().mkdir(parents=True)
    (home() / "waiting").touch()
    postgres.stop()
    found = codes(night(target="exec:false").findings)
    assert found == ["baselines-unread", "target-unreachable", "history-unreachable", "run-lost"]
