from itertools import chain, repeat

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


def test_a_case_whose_timing_fails_gets_no_estimate():
    assert decide_in_pairs(lambda *_: ({}, 0), {JOB: 1.0}, [JOB], SpeedSettings(), 1) == {}
