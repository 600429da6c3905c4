import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.sweeps.timing import Timings

CASES = [f"case {number}" for number in range(18)]


def timings_of(times, noise, rounds, seed=0):
    """Each target's true time, with independent noise in every case and round."""
    logs = np.log(times) + np.random.default_rng(seed).normal(0, noise, (rounds, len(CASES), len(times)))
    measured = [{case: dict(enumerate(row - row[0])) for case, row in zip(CASES, each, strict=True)} for each in logs]
    return Timings(dict.fromkeys(CASES, 0.03), measured)


@given(st.lists(st.floats(1, 1.3), min_size=1, max_size=6), st.floats(0, 0.3), st.integers(1, 14), st.integers(0, 999))
def test_some_target_is_always_named_and_none_is_left_out_on_its_estimate_alone(times, noise, rounds, seed):
    timings, targets = timings_of(times, noise, rounds, seed), range(len(times))
    leader, *tied = timings.fastest(targets, CASES)
    for target in set(targets) - {leader, *tied}:
        estimate = timings.estimate(target, dict.fromkeys(CASES, leader), len(times) - 1)
        assert estimate.interval[0] > 1
        assert estimate.ratio > 1.03


def test_among_equal_targets_on_a_noisy_machine_a_given_one_is_seldom_left_out():
    left_out = [0 not in timings_of([1] * 6, 0.3, 6, seed).fastest(range(6), CASES) for seed in range(200)]
    assert sum(left_out) <= 10


def test_all_cases_together_decide_what_no_one_case_can():
    timings = timings_of([1.08, 1.0, 1.3], noise=0.06, rounds=9)
    alone = [timings.estimate(0, {case: 1}, len(CASES)).speed for case in CASES]
    assert alone.count("slower") < 6
    assert list(timings.fastest([0, 1, 2], CASES)) == [1]
    low, high = timings.estimate(0, dict.fromkeys(CASES, 1), 2).interval
    assert low < 1.08 < high


def test_a_lead_that_is_within_the_noise_or_the_threshold_is_a_tie_and_says_which():
    noisy = timings_of([1.0, 1.1], noise=0.5, rounds=4).fastest([0, 1], CASES)
    close = timings_of([1.0, 1.01], noise=0.005, rounds=9).fastest([0, 1], CASES)
    assert [each.speed for each in noisy.values()] == ["same", "inconclusive"]
    assert [each.speed for each in close.values()] == ["same", "same"]


def test_only_those_asked_about_are_ranked():
    assert list(timings_of([0.5, 1.0, 2.0], noise=0.01, rounds=6).fastest([1, 2], CASES)) == [1]


def test_a_round_that_lacks_a_targets_worst_case_does_not_count():
    timings = timings_of([1.0, 1.0], noise=0.001, rounds=12)
    for times in timings.rounds[:6]:
        times[CASES[0]][1] += len(CASES) * math.log(1.2)
    for times in timings.rounds[6:]:
        del times[CASES[0]][1]
    assert math.isclose(timings.estimate(1, dict.fromkeys(CASES, 0), 1).ratio, 1.2, rel_tol=0.01)


def test_a_target_that_was_never_timed_is_neither_first_nor_ruled_out():
    fastest = timings_of([1.0, 2.0], noise=0.01, rounds=6).fastest(["emulated", 0, 1], CASES)
    assert {name: each.speed for name, each in fastest.items()} == {0: "same", "emulated": "inconclusive"}


def test_a_gain_that_is_not_yet_shown_is_not_called_the_same():
    assert timings_of([1.0, 0.8], noise=0.5, rounds=3).estimate(1, dict.fromkeys(CASES, 0), 1).speed == "inconclusive"
