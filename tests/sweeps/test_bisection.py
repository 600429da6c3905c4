import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding
from ortwatch.sweeps.bisect import narrow, state_of, symptom_of
from tests.support.records import a_result, a_run


def search(count, first_bad, unknown=()):
    tried = []

    def state(place):
        tried.append(place)
        return "unknown" if place in unknown else "bad" if place >= first_bad else "good"

    return narrow(0, count - 1, state), tried


def test_the_first_bad_is_found_by_halving_so_that_eight_targets_take_five_measurements():
    for count in range(2, 40):
        for first_bad in range(1, count):
            found, tried = search(count, first_bad)
            assert found == (first_bad - 1, first_bad)
            assert len(tried) <= math.ceil(math.log2(count - 1))
    assert max(2 + len(search(8, first_bad)[1]) for first_bad in range(1, 8)) == 5


@given(st.integers(1, 19), st.sets(st.integers(1, 18)))
def test_with_targets_that_cannot_be_judged_the_range_is_the_narrowest_that_is_true(first_bad, unknown):
    (good, bad), tried = search(20, first_bad, unknown)
    assert good == max(set(range(first_bad)) - unknown)
    assert bad == min(set(range(first_bad, 20)) - unknown)
    assert len(tried) == len(set(tried))
    assert set(range(good + 1, bad)) <= set(tried)


def run_of(*results, verdict="pass", loaded=True):
    return a_run(*results, verdict=verdict, environment=Environment(onnxruntime="1.22.0" if loaded else None))


def slower(model, ratio):
    return a_result(model, speed="slower", ratio=ratio, passed=False)


def test_the_gravest_thing_wrong_with_the_last_is_what_is_searched_for():
    failed, differs = a_result("a", status="failed"), a_result("b", outputs="differ", passed=False)
    slow = slower("c", 1.5), slower("d", 1.3), slower("barely", 1.04), replace(slower("ungated", 9), passed=True)
    symptoms = [symptom_of(run_of(*each, *slow, verdict="fail")) for each in ([differs, failed], [differs], [])]
    assert [(each.kind, [result.case.model for result in each.results]) for each in symptoms] == [
        ("fails", ["a"]),
        ("differs", ["b"]),
        ("slower", ["c", "d"]),
    ]
    assert symptom_of(run_of(a_result())) is None


@pytest.mark.parametrize(
    ("result", "state", "said"),
    [
        (a_result(speed="slower", ratio=1.2, ratio_interval=(1.1, 1.3)), "bad", ""),
        (a_result(speed="slower", ratio=1.05, ratio_interval=(1.04, 1.06)), "good", "slower, but under half"),
        (a_result(speed="same"), "good", ""),
        (a_result(speed="inconclusive", ratio=1.02, ratio_interval=(0.9, 1.1)), "good", "inconclusive"),
        (a_result(speed="inconclusive", ratio=1.02, ratio_interval=(0.7, 1.3)), "unknown", "inconclusive"),
        (a_result(speed="inconclusive", ratio=1.0), "unknown", "inconclusive"),
        (a_result(status="failed"), "unknown", "doesn't run"),
        (a_result("another"), "unknown", "doesn't run"),
    ],
)
def test_an_inconclusive_speed_is_never_silently_good_or_bad(result, state, said):
    found, reason = state_of(run_of(result), symptom_of(run_of(slower("m", 1.5), verdict="fail")))
    assert found == state
    assert said in reason


def test_trouble_of_another_kind_is_not_taken_for_the_symptom():
    failed = a_result(status="failed")
    symptom = symptom_of(run_of(failed, verdict="fail"))
    no_runtime = run_of(failed, verdict="fail", loaded=False)
    elsewhere = run_of(a_result(), a_result("other", status="failed"), verdict="fail")
    elsewhere = replace(elsewhere, findings=(Finding("crashed", "error", ""),))

    assert state_of(no_runtime, symptom)[0] == "unknown"
    assert state_of(no_runtime, symptom_of(no_runtime))[0] == "bad"
    assert state_of(run_of(verdict="error"), symptom)[0] == "unknown"
    assert state_of(elsewhere, symptom) == ("good", "but for crashed")
