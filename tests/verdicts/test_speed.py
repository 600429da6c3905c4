import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mstats

from ortwatch.records.suite import SpeedSettings
from ortwatch.verdicts.speed import (
    FALSE_ALARMS,
    LOOKS,
    has_enough_turns,
    is_settled,
    judge_pairs,
    pair_ratios,
    threshold_for,
)

log_ratios = st.lists(st.floats(-1, 1), min_size=3, max_size=44)


def decide(random, ratio, noise, cases=18):
    """One case through all its looks, with the heavy tails of real pairs."""
    pairs = math.log(ratio) + noise * random.standard_t(3, LOOKS[-1])
    for look in LOOKS:
        if is_settled(estimate := judge_pairs(list(pairs[:look]), cases, 0.03), 0.03):
            break
    return estimate.speed


@given(log_ratios, st.integers(1, 100), st.floats(0.001, 0.5))
def test_each_verdict_means_what_the_manual_says(pairs, cases, threshold):
    estimate = judge_pairs(pairs, cases, threshold)
    low, high = estimate.interval
    assert low <= estimate.ratio <= high
    slack = 1 + 1e-12
    assert {
        "slower": low >= 1 and estimate.ratio * slack > 1 + threshold,
        "faster": high <= 1 and estimate.ratio / slack < 1 / (1 + threshold),
        "same": high / slack < 1 + threshold,
        "inconclusive": high * slack >= 1 + threshold and (low <= slack or estimate.ratio / slack <= 1 + threshold),
    }[estimate.speed]


@given(log_ratios)
def test_swapping_the_builds_mirrors_the_verdict(pairs):
    one, other = judge_pairs(pairs, 18, 0.03), judge_pairs([-pair for pair in pairs], 18, 0.03)
    assert one.ratio * other.ratio == pytest.approx(1)
    assert (one.speed == "slower") == (other.speed == "faster")


@given(log_ratios, st.randoms())
def test_the_order_of_the_pairs_makes_no_difference(pairs, random):
    assert judge_pairs(random.sample(pairs, len(pairs)), 18, 0.03) == judge_pairs(pairs, 18, 0.03)


@given(log_ratios)
def test_more_cases_never_narrow_an_interval(pairs):
    assert judge_pairs(pairs, 50, 0.03).interval[0] <= judge_pairs(pairs, 1, 0.03).interval[0]


def test_the_interval_agrees_with_scipys_on_a_large_sample():
    pairs = np.random.default_rng(0).normal(0.05, 0.02, 200)
    expected = mstats.trimmed_mean_ci(pairs, limits=(0.2, 0.2), alpha=2 * FALSE_ALARMS / len(LOOKS))
    assert np.log(judge_pairs(list(pairs), 1, 0.03).interval[0]) == pytest.approx(expected[0], abs=5e-5)


@pytest.mark.parametrize("pairs", [[], [1.0], [1.0, 1.0]])
def test_too_few_pairs_are_inconclusive_however_slow(pairs):
    assert judge_pairs(pairs, 1, 0.03).speed == "inconclusive"


def test_a_spoiled_pair_hides_no_slowdown_and_makes_none():
    quiet = [0.001 * (number % 3) for number in range(8)]
    assert judge_pairs([*quiet, 2.0], 18, 0.03).speed == "same"
    assert judge_pairs([*(pair + 0.05 for pair in quiet), -2.0], 18, 0.03).speed == "slower"


def test_identical_builds_raise_almost_no_alarm_even_in_heavy_noise():
    random = np.random.default_rng(1)
    alarms = sum(any(decide(random, 1, 0.1) == "slower" for _ in range(18)) for _ in range(300))
    assert alarms <= 3


def test_a_slowdown_of_five_percent_is_caught_and_in_heavy_noise_hardly_ever_called_the_same():
    random = np.random.default_rng(2)
    assert {decide(random, 1.05, 0.01) for _ in range(300)} == {"slower"}
    assert sum(decide(random, 1.05, 0.1) == "same" for _ in range(1000)) <= 10


def test_a_case_just_over_the_threshold_is_seldom_called_the_same():
    random = np.random.default_rng(4)
    assert sum(decide(random, 1.0301, 0.01) == "same" for _ in range(1000)) <= 50


def test_turns_go_on_while_they_disagree_and_a_wild_one_counts_for_nothing():
    steady, wild = [np.array([0, 0.05])] * 8, np.array([0, 3.0])
    assert has_enough_turns([*steady, wild], effort=1)
    assert not has_enough_turns(steady + [wild] * 8, effort=1)
    assert pair_ratios([*steady, wild]) == pytest.approx([0, 0.05])
    assert pair_ratios([wild, np.array([0.7, 0.05])]) == pytest.approx([0, 0.05])


def test_the_floor_raises_the_threshold_of_a_tiny_model_only():
    assert threshold_for(SpeedSettings(), baseline_ms=0.01) == pytest.approx(0.5)
    assert threshold_for(SpeedSettings(), baseline_ms=10) == 0.03
