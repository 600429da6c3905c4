from datetime import UTC, datetime

import numpy as np
import pytest

from ortwatch.db.decisions import accept_run, exclude_run
from ortwatch.db.queries import find_run, recent_runs
from ortwatch.db.writes import save_run
from ortwatch.records.environment import Build, Change, Environment
from ortwatch.records.request import EVERYTHING, Selection
from ortwatch.trends.queries import read_trends
from tests.support.records import a_result, a_run, save_nights

STEP = [1.0] * 10 + [1.2] * 10


def test_a_change_point_names_its_build_its_ratio_and_what_changed(database):
    save_nights(
        database,
        STEP,
        environment=lambda night: Environment("1.21.1" if night < 10 else "1.22.0"),
        model_hash=lambda night: "old" if night < 10 else "new",
    )
    (trend,) = read_trends(database, EVERYTHING)
    (point,) = trend.change_points
    assert (point.run.label, point.step.ratio) == ("n10", pytest.approx(1.2))
    assert point.changes == (Change("model m", "sha256:old", "sha256:new"), Change("onnxruntime", "1.21.1", "1.22.0"))


@pytest.mark.parametrize("first_night", [1.035, 1.6], ids=["lucky", "a spike"])
def test_a_step_that_noise_blurs_goes_to_the_night_on_which_something_changed(database, first_night):
    times = np.repeat([1.0, 1.08], 20) * np.tile([0.98, 1.02, 1.0, 0.99, 1.01], 8)
    times[20] = first_night
    save_nights(database, times, environment=lambda night: Environment("1.21.1" if night < 20 else "1.22.0"))
    (trend,) = read_trends(database, EVERYTHING)
    assert [each.run.label for each in trend.change_points] == ["n20"]


def test_a_clear_step_isnt_blamed_on_a_change_of_another_night(database):
    save_nights(database, STEP, environment=lambda night: Environment("1.21.1" if night < 9 else "1.22.0"))
    (trend,) = read_trends(database, EVERYTHING)
    assert [(each.run.label, each.changes) for each in trend.change_points] == [("n10", ())]


def test_excluded_candidate_matrix_and_failed_runs_dont_count(database):
    save_nights(database, [1.0] * 10)
    save_nights(database, [5.0] * 5, first=10, purpose="candidate")
    save_nights(database, [5.0] * 5, first=15, purpose="matrix")
    save_nights(database, [None], first=20, status="failed")
    bad = save_nights(database, [5.0] * 6, first=21)
    assert len(read_trends(database, EVERYTHING)[0].change_points) == 1
    for run in bad:
        exclude_run(database, run, False, None)
    (trend,) = read_trends(database, EVERYTHING)
    assert (list(trend.figures["p50_ms"]), trend.change_points) == ([1.0] * 10, ())


def test_points_are_in_the_order_of_time_whenever_they_were_saved(database):
    save_nights(database, [3.0, 4.0], first=2)
    save_nights(database, [1.0, 2.0], purpose="imported")
    (trend,) = read_trends(database, EVERYTHING)
    assert list(trend.figures["p50_ms"]) == [1.0, 2.0, 3.0, 4.0]
    assert [run.number for run in recent_runs(database, 9)] == [2, 1, 4, 3]
    assert find_run(database, "last").number == 2


def test_a_series_is_a_case_on_a_track_and_one_kind_of_hardware_on_any_host(database):
    save_nights(database, [1.0, 1.0], hardware="T4", host=lambda night: f"host-{night}")
    (accepted,) = save_nights(database, [2.0], first=2, hardware="A100")
    save_nights(database, [3.0], track="other", hardware="T4")
    accept_run(database, accepted, (), False, None)
    found = [
        (each.track, each.hardware, len(each.runs), each.baseline_run) for each in read_trends(database, EVERYTHING)
    ]
    assert found == [("other", "T4", 1, 4), ("track", "A100", 1, 3), ("track", "T4", 2, 3)]


def test_only_a_ratio_from_pairs_is_a_paired_ratio(database):
    save_nights(database, [1.0, 1.0], ratio=1.05, compared_by=lambda night: ("history", "pairs")[night])
    (trend,) = read_trends(database, EVERYTHING)
    np.testing.assert_array_equal(trend.figures["paired_ratio"], [np.nan, 1.05])


@pytest.mark.parametrize(
    ("selection", "numbers"),
    [
        (Selection(models=("RESNET",)), [1, 2]),
        (Selection(models=("net",)), [3]),
        (Selection(models=("res%",)), []),
        (Selection(models=("resnet18", "net")), [1, 3]),
        (Selection(providers=("cuda",)), [2]),
        (Selection(providers=("cuda",), batches=(1,)), []),
        (Selection(batches=(8,)), [2]),
        (Selection(hardware=("t4",)), [2]),
        (Selection(tracks=("edge",)), [3]),
        (Selection(hosts=("gpu-1",)), [2]),
        (Selection(builds=("v1",)), [1]),
        (Selection(builds=("bbbbbbb",)), [2]),
        (Selection(since=datetime(2026, 2, 1, tzinfo=UTC), until=datetime(2026, 3, 1, tzinfo=UTC)), [2]),
    ],
)
def test_runs_and_trends_are_filtered_alike(database, selection, numbers):
    runs = [
        (a_result("resnet18"), {"build": Build("sha256:" + "a" * 64, "v1")}),
        (a_result("resnet50", "cuda", 8, hardware="Tesla T4"), {"host": "gpu-1", "build": Build("sha256:" + "b" * 64)}),
        (a_result("net"), {"track": "edge"}),
    ]
    for month, (result, fields) in enumerate(runs, 1):
        save_run(database, a_run(result, started=datetime(2026, month, 1, tzinfo=UTC), **fields))
    assert sorted(run.number for run in recent_runs(database, 9, selection)) == numbers
    assert sorted(run.number for trend in read_trends(database, selection) for run in trend.runs) == numbers


def test_a_case_that_lost_its_gpu_is_found_by_that_gpus_name(database):
    nights = [("ok", "T4", "a"), ("failed", "EPYC", "a"), ("failed", "EPYC", "b"), ("ok", "A100", "a")]
    for status, hardware, host in [*nights, ("failed", "A100", "a")]:
        save_run(database, a_run(a_result("m", "cuda", 1, status, hardware=hardware), host=host))
    assert sorted(run.number for run in recent_runs(database, 9, Selection(hardware=("t4",)))) == [1, 2]


def test_a_new_host_and_an_older_measurements_label_are_changes(database):
    save_nights(database, STEP, host=lambda night: "old" if night < 10 else "new")
    save_nights(database, STEP, track="older", purpose="imported")
    changes = [trend.change_points[0].changes for trend in read_trends(database, EVERYTHING)]
    assert changes == [(Change("build", "n9", "n10"),), (Change("host", "old", "new"),)]
