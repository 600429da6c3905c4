"""`ortwatch retire`, as the reports and the baselines see it."""

from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest

from ortwatch.db.baselines import read_baselines
from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.overview.queries import read_overview
from ortwatch.records.finding import Finding
from ortwatch.records.request import Selection
from tests.support.command import ortwatch
from tests.support.records import a_run, save_nights
from tests.support.transfers import carry, command


@pytest.fixture
def database():
    """The tracks old and other have both stopped."""
    database = Database(None)
    for track in ("old", "other"):
        save_nights(database, [1.0] * 5, speed="same", track=track, target=track)
    return database


def states(database, **selection):
    statuses = read_overview(database, Selection(tracks=("old",), **selection)).statuses
    return ["stopped" if status.missed_interval else status.health for status in statuses]


def test_a_retired_track_leaves_the_reports_and_keeps_its_runs_and_baselines(database, tmp_path):
    command("report", "--out", tmp_path / "r.md", "--track=old")
    assert "ortwatch retire old" in (tmp_path / "r.md").read_text()
    before = read_baselines(database, "old", ["suite"]), command("history"), command("trend")
    assert ortwatch("retire", "old").stdout.startswith("The track old is retired after run 5")
    assert states(database) == ["retired"]
    assert before[0]
    assert (read_baselines(database, "old", ["suite"]), command("history"), command("trend")) == before
    command("report", "--out", tmp_path / "r.xml")
    assert len(ElementTree.parse(tmp_path / "r.xml").getroot()) == 1
    (refusal,) = command("report", "--out", tmp_path / "old.xml", "--track=old", code=2)["findings"]
    assert "is retired" in refusal["message"]


def test_a_tracked_run_brings_back_its_own_suite_and_a_candidate_nothing(database):
    save_nights(database, [1.0], speed="same", track="old", suite="dropped")
    assert command("retire", "old") == {"schema": 1, "track": "old", "run": 5}
    now = dict.fromkeys(["started", "finished"], datetime.now(UTC))
    save_nights(database, [1.0], speed="same", track="old", purpose="candidate", **now)
    assert states(database) == ["retired", "retired"]
    save_nights(database, [1.0], speed="same", track="old", **now)
    assert states(database) == ["good", "retired"]


@pytest.mark.parametrize(("verdict", "state"), [("fail", "broken"), ("error", "unmeasured")])
def test_a_run_that_goes_wrong_brings_a_retired_track_back_into_the_reports(database, tmp_path, verdict, state):
    command("retire", "old")
    save_run(database, a_run(track="old", verdict=verdict, findings=(Finding("no-runtime", "error", "It has none."),)))
    assert states(database) == states(database, since=datetime(2026, 2, 1, tzinfo=UTC)) == [state]
    command("report", "--out", tmp_path / "r.md", "--track=old")
    assert (tmp_path / "r.md").read_text().startswith(f"### ortwatch {verdict}")


def test_a_track_wasnt_retired_in_a_period_before_the_decision(database):
    command("retire", "old")
    assert states(database, until=datetime(2026, 1, 20, tzinfo=UTC)) == ["stopped"]


def test_a_track_is_still_retired_after_export_and_import(database, tmp_path):
    command("retire", "old", "--reason", "Replaced.")
    added = [carry(database.name, tmp_path / "all.jsonl", tmp_path / "copy.db")["added"] for _ in range(2)]
    assert [each["decisions"] for each in added] == [1, 0]
    assert states(Database(str(tmp_path / "copy.db"))) == ["retired"]


def test_a_mistyped_track_is_refused_with_the_names_that_there_are(database):
    (refusal,) = command("retire", "olde", code=2)["findings"]
    assert (refusal["code"], refusal["fix"]) == ("run-not-found", "Name one of these tracks: old, other.")


def test_postgresql_retires_a_track_too(postgres_url):
    database = Database(postgres_url)
    save_nights(database, [1.0] * 5, speed="same", track="old")
    command("retire", "old", "--db", postgres_url)
    assert states(database, since=datetime(2026, 1, 3, tzinfo=UTC)) == ["retired"]
