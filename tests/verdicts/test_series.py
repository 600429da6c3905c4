from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.records.baseline import Baseline, Point
from ortwatch.records.environment import Build, Environment
from ortwatch.records.suite import SpeedSettings
from ortwatch.verdicts.series import host_slowdown, judge_series
from tests.support.records import a_result

STEADY = [1.0, 1.01, 0.99, 1.02, 0.98, 1.0, 1.01, 0.99, 1.0, 1.0]


def history(times, **fields):
    points = [
        Point(run, "old", "cpu A", None, None, ms, "same", baseline_run=1, **fields) for run, ms in enumerate(times, 1)
    ]
    return Baseline(1, Build("old"), Environment(), a_result(), tuple(points))


def judge(baseline, ms, **fields):
    return judge_series(baseline, a_result(p50_ms=ms, **{"hardware": "cpu A", **fields}), 18, 0.03)


def test_too_little_history_is_inconclusive_however_slow():
    assert judge(history(STEADY[:4]), 10).speed == "inconclusive"
    assert judge(history(STEADY[:5]), 10).speed == "slower"


@given(st.floats(1.5, 1000), st.integers(1, 5), st.integers(0, 60))
def test_a_great_slowdown_in_the_first_runs_never_becomes_the_baselines_level(factor, fast, slow):
    estimate = judge(history([1.0] * fast + [factor] * slow), factor)
    assert (estimate.speed in ("slower", "inconclusive"), estimate.ratio) == (True, pytest.approx(factor))


def test_time_spent_waiting_for_a_cpu_is_neither_a_slower_build_nor_a_slower_host():
    baseline = history(STEADY)
    points = tuple(replace(point, steady_ms=point.p50_ms) for point in baseline.points)
    steady = replace(baseline, result=a_result(steady_ms=1.0), points=points)
    waiting, slow = (a_result(p50_ms=5.0, steady_ms=ms, hardware="cpu A") for ms in (1.0, 5.0))
    assert [judge_series(steady, result, 18, 0.03).speed for result in (waiting, slow)] == ["same", "slower"]
    assert [host_slowdown(steady, result, SpeedSettings()) for result in (waiting, slow)] == [None, 5]
    assert judge_series(baseline, waiting, 18, 0.03).speed == "slower"  # That baseline has only the wall's clock.


def test_runs_with_a_slow_tail_leave_the_baselines_level_alone():
    first = Point(1, "old", "cpu A", None, None, 1.0, steady_ms=1.0)
    tail = replace(first, build_id="new", speed="slower", ratio=2.5, baseline_run=1, baseline_p50_ms=1.0)
    points = first, replace(tail, run=2), replace(tail, run=3)
    baseline = Baseline(1, Build("old"), Environment(), a_result(steady_ms=1.0), points)
    assert host_slowdown(baseline, a_result(p50_ms=1.0, steady_ms=1.0, hardware="cpu A"), SpeedSettings()) is None


def test_other_hardware_and_other_files_are_other_series():
    assert judge(history(STEADY), 10, hardware="cpu B").speed == "inconclusive"
    assert judge(history(STEADY), 10, model_hash="new").speed == "inconclusive"


def test_the_noise_is_learned_from_the_series():
    noisy = [1.0, 1.3, 0.8, 1.2, 0.9, 1.0, 1.25, 0.85, 1.1, 0.95]
    assert judge(history(STEADY), 1.3).speed == "slower"
    assert judge(history(noisy), 1.3).speed == "inconclusive"


def test_another_build_isnt_called_the_same_just_because_the_noise_is_large():
    assert judge(history(STEADY), 1.04).speed == "inconclusive"


def test_a_slowdown_that_lasts_is_never_learned_as_noise_or_as_the_level():
    baseline = history(STEADY[:6])
    slow = [replace(baseline.points[0], run=run, p50_ms=1.5, speed="slower") for run in range(7, 30)]
    assert judge(replace(baseline, points=(*baseline.points, *slow)), 1.5).speed == "slower"


def test_five_steps_of_two_percent_end_in_an_alarm():
    baseline = history(STEADY * 3)
    for step in range(1, 6):
        estimate = judge(baseline, 1.02**step)
        point = replace(baseline.points[0], run=30 + step, build_id=str(step), p50_ms=1.02**step, speed=estimate.speed)
        baseline = replace(baseline, points=(*baseline.points, point))
    assert estimate.speed == "slower"


@given(st.lists(st.floats(0.5, 2), min_size=5, max_size=30), st.floats(0.1, 10), st.floats(1, 10))
def test_a_longer_time_never_clears_an_alarm(times, ms, factor):
    assert judge(history(times), ms).speed != "slower" or judge(history(times), ms * factor).speed == "slower"


def test_a_flat_series_raises_almost_no_alarm():
    random = np.random.default_rng(0)
    nights = np.exp(random.normal(0, 0.1, (3000, 9)))
    assert sum(judge(history(list(times[:-1])), times[-1]).speed == "slower" for times in nights) <= 2


def test_a_time_far_outside_the_noise_is_never_the_same_even_before_it_is_an_alarm():
    assert judge(history([1.0, 1.1, 0.9, 1.1, 0.9]), 2).speed == "inconclusive"


def test_another_builds_slower_nights_arent_learned_as_noise():
    baseline = history(STEADY)
    nights = [replace(each, run=each.run + 10, build_id="new", p50_ms=each.p50_ms * 1.3) for each in baseline.points]
    assert judge(replace(baseline, points=(*baseline.points, *nights)), 1.3).speed == "slower"


@pytest.mark.parametrize(("calls", "ratio"), [([2.4, 2.5, 2.6], 2.5), ([1.0, 2.5, 9.0], None), ([1.8, 1.9, 2.0], None)])
def test_a_host_is_slower_only_when_its_fastest_call_is_too(calls, ratio):
    def timed(calls):
        return a_result(p50_ms=calls[1], hardware="cpu A", samples=np.array(calls, "<f4").tobytes())

    baseline = replace(history(STEADY), result=timed([0.9, 1.0, 1.1]))
    assert host_slowdown(baseline, timed(calls), SpeedSettings()) == ratio
