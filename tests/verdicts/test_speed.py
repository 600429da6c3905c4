import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mstats

from ortwatch.records.metric import as_change
from ortwatch.records.run import Result
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.onnxruntime.cases import with_times
from ortwatch.verdicts.speed import (
    LOOKS,
    has_enough_turns,
    is_bounded,
    is_settled,
    judge_pairs,
    pair_ratio,
    process_noise,
    threshold_for,
    trimmed_mean,
)
from tests.support.records import a_pair, a_result

log_ratios = st.lists(st.floats(-1, 1), min_size=3, max_size=44)
QUIET = process_noise([])


def judge(values, cases=18, threshold=0.03, noise=QUIET, **fields):
    return judge_pairs([a_pair(value, **fields) for value in values], noise, cases, threshold, 0.1)


def decide(values, error, cases=18):
    """One case through all its looks. `error` is what its turns claim."""
    for look in LOOKS:
        if is_settled(estimate := judge(values[:look], cases, error=error), 0.03):
            break
    return estimate.speed


def heavy_tailed(random, ratio, noise):
    return math.log(ratio) + noise * random.standard_t(3, LOOKS[-1])


@given(log_ratios, st.integers(1, 100), st.floats(0.001, 0.5))
def test_each_verdict_means_what_the_manual_says(pairs, cases, threshold):
    estimate = judge(pairs, cases, threshold)
    low, high = estimate.interval
    assert low <= estimate.ratio <= high
    slack = 1 + 1e-12
    assert {
        "slower": low >= 1 and estimate.ratio * slack > 1 + threshold,
        "faster": high <= 1 and estimate.ratio / slack < 1 / (1 + threshold),
        "same": high / slack < 1 + threshold,
        "inconclusive": len(pairs) < 5 or high * slack >= 1 + threshold,
    }[estimate.speed]


@given(log_ratios)
def test_swapping_the_builds_mirrors_the_verdict(pairs):
    one, other = judge(pairs), judge([-pair for pair in pairs])
    assert one.ratio * other.ratio == pytest.approx(1)
    assert (one.speed == "slower") == (other.speed == "faster")


@given(log_ratios, st.randoms())
def test_the_order_of_the_pairs_makes_no_difference(pairs, random):
    assert judge(random.sample(pairs, len(pairs))) == judge(pairs)


@given(log_ratios)
def test_more_cases_never_narrow_an_interval(pairs):
    assert judge(pairs, 50).interval[0] <= judge(pairs, 1).interval[0]


def test_the_trimmed_mean_and_its_error_agree_with_scipys():
    values = np.random.default_rng(0).normal(0.05, 0.02, 200)
    (centre, variance), _ = trimmed_mean(values)
    expected = mstats.trimmed_mean(values, (0.2, 0.2)), mstats.trimmed_stde(values, (0.2, 0.2))
    assert (centre, math.sqrt(variance)) == pytest.approx(expected, rel=0.01)


def test_three_pairs_can_pass_and_only_five_raise_an_alarm():
    assert [judge([0.0] * count).speed for count in (1, 2, 3)] == ["inconclusive", "inconclusive", "same"]
    assert [judge([1.0] * count).speed for count in (1, 4, 5)] == ["inconclusive", "inconclusive", "slower"]


def test_pairs_that_agree_by_chance_prove_nothing_if_their_turns_or_the_other_cases_are_noisy():
    pairs = [0.05] * 7
    noisy_cases = process_noise([[a_pair(value) for value in (-0.1, 0, 0.1)]] * 5)
    speeds = [each.speed for each in (judge(pairs), judge(pairs, error=0.1), judge(pairs, noise=noisy_cases))]
    assert speeds == ["slower", "inconclusive", "inconclusive"]


def test_a_spoiled_pair_hides_no_slowdown_and_makes_none():
    quiet = [0.001 * (number % 3) for number in range(8)]
    assert judge([*quiet, 2.0]).speed == "same"
    assert judge([*(pair + 0.05 for pair in quiet), -2.0]).speed == "slower"


def test_a_slower_mean_call_is_a_slowdown_and_an_unbounded_one_no_pass():
    tail = judge([0.0] * 5, mean=math.log(1.4))
    assert (tail.speed, tail.ratio, tail.median_ratio) == ("slower", pytest.approx(1.4), 1)
    unsure = judge_pairs([a_pair(0, mean=mean) for mean in (0, 0.2, -0.1, 0.3, 0)], QUIET, 18, 0.03, 0.1)
    result = a_result(ratio=unsure.ratio, ratio_interval=unsure.interval)
    assert (unsure.speed, is_bounded(result, SpeedSettings())) == ("inconclusive", False)


@pytest.mark.parametrize(("noise", "claimed"), [(0.1, 0.15), (0.02, 0.01), (0.1, 0.01)])
def test_equal_builds_raise_almost_no_alarm_even_where_the_turns_understate_the_noise(noise, claimed):
    random = np.random.default_rng(1)
    assert sum(decide(heavy_tailed(random, 1, noise), claimed) == "slower" for _ in range(400)) <= 1


def test_a_slowdown_of_five_percent_is_caught_and_in_heavy_noise_hardly_ever_called_the_same():
    random = np.random.default_rng(2)
    assert {decide(heavy_tailed(random, 1.05, 0.007), 0.01) for _ in range(100)} == {"slower"}
    assert sum(decide(heavy_tailed(random, 1.05, 0.1), 0.15) == "same" for _ in range(200)) <= 2


def test_a_real_slowdown_under_the_threshold_seldom_raises_an_alarm():
    random = np.random.default_rng(3)
    assert sum(decide(heavy_tailed(random, 1.023, 0.01), 0.01) == "slower" for _ in range(200)) <= 2


def test_a_case_just_over_the_threshold_is_seldom_called_the_same():
    random = np.random.default_rng(4)
    assert sum(decide(heavy_tailed(random, 1.0301, 0.01), 0.01) == "same" for _ in range(500)) <= 25


def test_turns_go_on_while_they_disagree_and_a_wild_one_counts_only_in_the_mean():
    def pair_of(times):
        return pair_ratio([(1, 1, 1)] * len(times), [(ms, ms, ms) for ms in times])

    assert has_enough_turns(pair_of([1.05] * 16), effort=1)
    assert not has_enough_turns(pair_of([1.05, 2] * 8), effort=1)
    wild = pair_of([1] * 9 + [5])
    assert (wild.median.value, wild.mean.value) == pytest.approx((0, math.log(1.4)))


def test_the_floor_raises_the_threshold_of_a_tiny_model_only():
    assert threshold_for(SpeedSettings(), baseline_ms=0.01) == pytest.approx(0.5)
    assert threshold_for(SpeedSettings(), baseline_ms=10) == 0.03


@pytest.mark.parametrize(("count", "shown"), [(43, 1), (44, 2), (459, 2), (460, 3)])
def test_a_percentile_is_given_only_with_enough_samples(count, shown):
    samples = np.arange(1.0, count + 1)
    result = with_times(Result(a_result().case, "ok"), samples)
    expected = [*np.percentile(samples, [50, 90, 99][:shown]), *[None] * (3 - shown)]
    assert [result.p50_ms, result.p90_ms, result.p99_ms] == expected


def test_a_large_ratio_reads_as_a_multiple():
    texts = [as_change(ratio) for ratio in (0.5, 0.999, 2.14, 3.26, 9.97, 470.0, 12345)]
    assert texts == ["-50%", "+0%", "+114%", "3.3 times", "10 times", "470 times", "12,000 times"]
