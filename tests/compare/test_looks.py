from itertools import chain, cycle, repeat

import pytest

from ortwatch.compare.looks import decide_in_pairs
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.protocol import Job
from tests.support.records import a_pair, a_result

JOB = Job(a_result().case, None, None, None)


@pytest.mark.parametrize(
    ("first", "later", "outcome"),
    [
        ([0.08, 0.08, 0.08], 0.5, ("same", "identity")),
        ([0.3, 0.3, 0], 0, ("same", "identity")),
        ([0.12, 0.12, 0.08], 0.08, ("slower", "pairs")),
    ],
)
def test_builds_that_load_the_same_bytes_are_paired_in_full_once_they_point_past_the_margin(first, later, outcome):
    values = chain(first, repeat(later))
    decided = decide_in_pairs(lambda *_: ({JOB: a_pair(next(values))}, 0), {JOB: 1.0}, [JOB], SpeedSettings(), 1)
    ((estimate, by),) = decided.values()
    assert (estimate.speed, by) == outcome


@pytest.mark.parametrize(("other", "speed"), [(0.0, "inconclusive"), (0.5, "slower")])
def test_a_case_just_past_the_threshold_is_slower_only_in_a_run_that_has_failed_anyway(other, speed):
    second = Job(a_result("second").case, None, None, None)

    def next_pairs(jobs, number):
        return {job: a_pair(0.032 if job is JOB else other) for job in jobs}, 20

    decided = decide_in_pairs(next_pairs, {JOB: 1.0, second: 1.0}, [], SpeedSettings(), 2)
    assert decided[JOB][0].speed == speed


def test_a_case_whose_timing_fails_gets_no_estimate():
    assert decide_in_pairs(lambda *_: ({}, 0), {JOB: 1.0}, [JOB], SpeedSettings(), 1) == {}


def test_a_run_that_has_failed_spends_little_on_what_is_plain_and_stops_on_what_is_not():
    noisy, values, efforts = Job(a_result("noisy").case, None, None, None), cycle([0.2, -0.2]), []

    def next_pairs(jobs, number):
        efforts.append(jobs.get(JOB))
        return {job: a_pair(0.5 if job is JOB else next(values)) for job in jobs}, 0

    decided = decide_in_pairs(next_pairs, {JOB: 1.0, noisy: 1.0}, [], SpeedSettings(), 2)
    assert (decided[JOB][0].speed, decided[noisy][0].speed) == ("slower", "inconclusive")
    assert (efforts[:5], len(efforts)) == ([1, 0.25, 0.25, 0.25, 0.25], 15)


@pytest.mark.parametrize(
    ("noise", "settings", "pairs", "is_bounded"),
    [
        pytest.param(0.06, SpeedSettings(budget=11), 11, True, id="bounded-in-time"),
        pytest.param(0.11, SpeedSettings(budget=11), 24, True, id="bounded-in-overtime"),
        pytest.param(0.50, SpeedSettings(budget=11), 33, False, id="never-bounded"),
        pytest.param(0.11, SpeedSettings(budget=11, gate=()), 11, False, id="not-gated"),
    ],
)
def test_only_a_case_that_would_refuse_the_build_goes_past_the_budget(noise, settings, pairs, is_bounded):
    asked = []

    def next_pairs(efforts, count):
        asked.append(count)
        return {JOB: a_pair(noise * (count % 3 - 1))}, 1

    estimate, _ = decide_in_pairs(next_pairs, {JOB: 1.0}, [], settings, 1)[JOB]
    assert (estimate.speed, asked[-1], estimate.interval[1] < 1.1) == ("inconclusive", pairs, is_bounded)
