"""What the page is made from: tracks' states, the selection, and the packing of numbers."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from ortwatch.db.database import Database
from ortwatch.db.decisions import exclude_run
from ortwatch.db.writes import save_run
from ortwatch.overview.page import overview_html
from ortwatch.overview.page.columns import Scale
from ortwatch.overview.queries import read_overview
from ortwatch.overview.status import missed_interval
from ortwatch.records.environment import Change, Environment, Gpu
from ortwatch.records.finding import Finding
from ortwatch.records.request import Selection
from tests.support.histories import simulate_history
from tests.support.records import a_result, a_run

NOW = datetime.now(UTC)


@pytest.fixture
def database(tmp_path):
    return Database(str(tmp_path / "history.db"))


def night(database, days_ago, fault=None, gpu="T4", speed="same", runtime="1.21", **fields):
    result = a_result(provider="cuda", hardware=gpu, speed=speed)
    if fault and fault != "slower":
        result = a_result(provider="cuda", status="failed")
    fields = {
        "started": NOW - timedelta(days=days_ago),
        "verdict": "fail" if fault else "pass",
        "findings": (Finding(fault, "error", "", cases=(result.case.title,)),) if fault else (),
        "environment": Environment(runtime, gpus=(Gpu(gpu),) if gpu else ()),
        "host": f"with {gpu}",
    } | fields
    return save_run(database, a_run(result, **fields))


def statuses(database, **selection):
    return {each.gpu: each for each in read_overview(database, Selection(**selection)).statuses}


def test_a_broken_track_says_since_when_and_what_changed_after_its_last_good_run(database):
    night(database, 4)
    first = night(database, 3, "slower", speed="slower")
    night(database, 2, "crashed", runtime="1.22")
    last = night(database, 1, "crashed", runtime="1.23")
    status = statuses(database)["T4"]
    assert (status.health, status.since, status.cause) == ("broken", first.number, last.number)
    assert status.changes == (Change("onnxruntime", "1.21", "1.23"),)


def test_a_suite_that_is_now_run_with_another_has_no_state_of_its_own(database):
    night(database, 3, "crashed", suite="a")
    other = night(database, 2, "crashed", suite="b + c")
    both = night(database, 1, suite="a + b")
    assert {each.cause for each in read_overview(database, Selection()).statuses} == {other.number, both.number}


def test_a_slowdown_outlasts_a_noisy_night_with_another_suite(database):
    slow = night(database, 2, "slower", speed="slower", suite="a")
    night(database, 1, speed="inconclusive", suite="a + b")
    assert [(each.health, each.cause) for each in statuses(database).values()] == [("broken", slow.number)]


def test_a_pass_on_one_gpu_hides_no_failure_on_another(database):
    night(database, 1, "crashed")
    night(database, 0, gpu="L4")
    assert {gpu: each.health for gpu, each in statuses(database).items()} == {"T4": "broken", "L4": "good"}


@pytest.mark.parametrize("host", ["with T4", "a new pod"])
def test_a_run_that_lost_its_gpu_breaks_that_gpus_state_until_it_is_back(database, host):
    night(database, 2)
    night(database, 1, "no-gpu", gpu=None, host=host)
    assert {gpu: each.health for gpu, each in statuses(database).items()} == {"T4": "broken"}
    night(database, 0)
    assert {gpu: each.health for gpu, each in statuses(database).items()} == {"T4": "good"}


def test_a_noisy_night_is_no_recovery(database):
    slow = night(database, 1, "slower", speed="slower")
    night(database, 0, speed="inconclusive")
    status = statuses(database)["T4"]
    assert (status.health, status.cause) == ("broken", slow.number)


def test_a_track_that_runs_hourly_is_unjudged_after_three_nights_too(database):
    for hours_ago in range(50, 0, -1):
        night(database, hours_ago / 24, speed="inconclusive")
    assert statuses(database)["T4"].health == "unjudged"


def test_candidate_matrix_and_excluded_runs_are_listed_and_set_no_state(database):
    night(database, 1)
    night(database, 0, "crashed", purpose="candidate")
    night(database, 0, "crashed", purpose="matrix")
    exclude_run(database, night(database, 0, "crashed"), undo=False, reason=None)
    overview = read_overview(database, Selection())
    assert (len(overview.runs), [each.health for each in overview.statuses]) == (4, ["good"])


def test_selecting_a_gpu_keeps_the_failures_that_name_no_hardware(database):
    night(database, 2, gpu="L4")
    night(database, 1)
    night(database, 0, "crashed")
    assert {gpu: each.health for gpu, each in statuses(database, hardware=("t4",)).items()} == {"T4": "broken"}


def test_a_track_has_not_stopped_because_the_selection_ends(database):
    for days_ago in range(20, 10, -1):
        night(database, days_ago)
    assert statuses(database)["T4"].missed_interval == timedelta(days=1)
    assert statuses(database, until=NOW - timedelta(days=12))["T4"].missed_interval is None
    assert statuses(database, builds=("a" * 12,))["T4"].missed_interval is None


@pytest.mark.parametrize(
    ("days", "silent", "usual"),
    [
        (range(10), 1.9, None),
        (range(10), 2.1, 1),
        ([day for day in range(26) if day % 7 < 5], 3.5, None),
        ([*range(5), *range(40, 45)], 3, 1),
        (range(0, 70, 7), 13, None),
        (range(0, 70, 7), 15, 7),
        ([hour / 24 for hour in range(10)], 100, None),
    ],
    ids=["late", "nightly", "weekend", "after an outage", "weekly and late", "weekly", "one afternoon"],
)
def test_a_track_has_stopped_when_it_breaks_its_own_rhythm(days, silent, usual):
    times = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in days]
    assert missed_interval(times, times[-1] + timedelta(days=silent)) == (usual and timedelta(days=usual))


def test_what_is_no_figure_is_packed_as_unknown():
    assert not Scale(3, is_share=False).ranks(np.array([np.nan, np.inf, -1])).any()


def test_postgresql_gives_the_same_overview(postgres_url, tmp_path):
    ours, theirs = (
        read_overview(simulate_history(place, 30), Selection()) for place in (tmp_path / "history.db", postgres_url)
    )
    assert ours.statuses == theirs.statuses
    assert [(run.changes, run.findings) for run in ours.runs] == [(run.changes, run.findings) for run in theirs.runs]
    assert abs(len(overview_html(ours)) - len(overview_html(theirs))) < 200
