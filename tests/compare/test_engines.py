from itertools import cycle

from ortwatch.compare.engines import decide_with_engines
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.protocol import Job
from tests.support.records import a_pair, a_result

TENSORRT, CUDA = (Job(a_result(provider=provider).case, None, None, None) for provider in ("tensorrt", "cuda"))


def decided(cached, rebuilt, job=TENSORRT):
    """The speed, and how many pairs built their engines. The arguments are log ratios."""
    builds, values = [], cycle(rebuilt)

    def next_pairs(jobs, number, rebuild):
        builds.append(rebuild)
        return {job: a_pair(next(values) if rebuild else cached)}, 10

    return decide_with_engines(next_pairs, {job: 1.0}, [], SpeedSettings(), 1)[job][0].speed, sum(builds)


def test_a_case_that_is_as_fast_with_its_cached_engines_builds_no_more():
    assert decided(0, [0.5]) == ("same", 0)


def test_an_alarm_needs_five_new_engines_of_each_build():
    assert decided(0.2, [0.2]) == ("slower", 5)
    assert decided(0.2, [0])[0] == "same"


def test_engines_that_vary_as_much_as_the_difference_raise_no_alarm():
    assert decided(0.15, [0.15, -0.15, 0])[0] != "slower"


def test_cached_engines_that_are_only_within_the_margin_are_no_pass():
    assert decided(0.03, [0.2])[0] == "slower"


def test_another_provider_is_decided_by_its_first_pairs():
    assert decided(0.2, [0], CUDA) == ("slower", 0)


def test_an_unlucky_engine_does_not_lower_the_evidence_for_another_cases_alarm():
    def next_pairs(jobs, number, rebuild):
        return {job: a_pair(0.032 if job is CUDA else 0.5 * (not rebuild)) for job in jobs}, 20

    outcome = decide_with_engines(next_pairs, {CUDA: 1.0, TENSORRT: 1.0}, [], SpeedSettings(), 2)
    assert (outcome[CUDA][0].speed, outcome[TENSORRT][0].speed) == ("inconclusive", "same")
