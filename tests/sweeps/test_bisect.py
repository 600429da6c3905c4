"""Whole bisections, without Prefect."""

import pytest

from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.finding import InputError
from ortwatch.sweeps.bisect import run_bisect
from ortwatch.sweeps.bisect_report import bisection_document, closing_line, show_bisection
from tests.support.builds import slower_by, wrong_by
from tests.support.chain import suite_of
from tests.support.sweeps import CANNOT_LOAD_TRIPLE, TRIPLE, builds, shown, sweep_of


@pytest.fixture
def bisect(tmp_path):
    def bisect(speed="", **codes):
        suite = suite_of(tmp_path, f"[speed]\n{speed}\n", triple=TRIPLE)
        found = run_bisect(sweep_of(suite, builds(tmp_path, **codes).values()), Pipeline())
        return found, {
            each.entry.given.removesuffix("/python").rpartition("/")[2]: each.state for each in found.attempts
        }

    return bisect


def test_other_numbers_are_traced_past_targets_that_cannot_be_judged_and_the_answer_is_a_range(bisect, tmp_path):
    wrong = wrong_by(0.01)
    found, states = bisect(a=None, b="", c=None, d="\nraise ImportError('broken')", e=wrong, f=wrong, g=None)

    assert states == dict.fromkeys("acdg", "unknown") | {"b": "good", "e": "bad", "f": "bad"}
    document = bisection_document(found)
    assert (document["verdict"], document["symptom"], document["measurements"]) == ("fail", "differs", 4)
    assert document["first_bad"] == f"python:{tmp_path}/e/python"
    assert document["suspects"] == [entry.given for entry in found.entries[2:5]]
    assert [(run.number, run.purpose) for run in found.runs] == [(number, "matrix") for number in range(1, 8)]
    assert "is one of the 3 from" in shown(show_bisection, found, 999)


@pytest.mark.slow
def test_a_slowdown_is_found_and_what_changed_is_listed(bisect):
    found, states = bisect("threshold = 0.9", a="", b=slower_by(300) + "__version__ = '9.9'")

    assert (states, found.symptom.kind) == ({"a": "good", "b": "bad"}, "slower")
    assert found.first_bad.run.results[0].compared_by == "pairs"
    assert found.changes[0].component == "onnxruntime"
    assert "-> 9.9" in shown(show_bisection, found)


def test_a_last_end_that_is_no_worse_passes(bisect):
    found, _ = bisect("floor_us = 1000", a="", b="")
    assert (found.verdict, bisection_document(found)["first_bad"]) == ("pass", None)
    assert "nothing was found wrong" in closing_line(found)


def test_targets_in_the_wrong_order_are_said_to_be(bisect):
    found, states = bisect(a=CANNOT_LOAD_TRIPLE, b="", c="")

    assert (found.verdict, states, found.last_good) == ("fail", {"a": "bad", "c": "good"}, None)
    assert "in the other order" in found.findings[0].fix


def test_a_first_end_whose_runtime_wont_load_gives_way_to_its_neighbour(bisect):
    found, states = bisect(a="\nraise ImportError('broken')", b="", c=CANNOT_LOAD_TRIPLE)

    assert (states, found.first_bad.place) == ({"a": "unknown", "b": "good", "c": "bad"}, 2)


def test_with_fewer_than_two_targets_that_can_be_measured_there_is_no_pass(bisect):
    found, _ = bisect(a="", b=None)
    assert (found.verdict, found.first_bad) == ("error", None)
    assert "fewer than two" in shown(show_bisection, found)


@pytest.mark.parametrize("targets", [["local"], ["local", "trtexec:8.6"]])
def test_too_few_targets_or_two_kinds_are_refused(targets):
    with pytest.raises(InputError):
        run_bisect(sweep_of("m.onnx", targets), Pipeline())
