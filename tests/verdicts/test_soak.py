"""The rules by which a soak is judged."""

from itertools import accumulate

import pytest

from ortwatch.records.baseline import Comparison, Estimate
from ortwatch.records.case import Case
from ortwatch.records.run import Result
from ortwatch.records.soak import Instability, Reading, ShapeCost, Soak, Trial
from ortwatch.verdicts.soak import shows_something_new, soak_findings


def growing(*added, gauge="resident", throttled=0, **fields):
    """A trial whose windows of 100 calls add those bytes."""
    totals = enumerate(accumulate(added, initial=0))
    zeros = dict.fromkeys(["heap", "resident", "gpu"], 0)
    readings = [Reading(100 * n, **zeros | {gauge: size}, periods=n, throttled=n * throttled) for n, size in totals]
    return Trial(with_new_values=tuple(readings), **fields)


def unstable(when):
    return Trial(instabilities=(Instability(when, "y changed"),))


def costing(extra_ms):
    return Trial(changed_shape=ShapeCost(2, extra_ms))


RESULT = Result(Case("s", "m", "cpu", 1), "ok")
SOUND, LEAKY = growing(0, 4096, 0), growing(2e6, 2e6, 2e6)
CROWDED, FITTING = (growing(0, 0, 0, threads=threads, cpu_quota=2.5, throttled=1) for threads in (16, 2))


@pytest.mark.parametrize(
    ("trials", "reference", "found"),
    [
        ([growing(64e6, 0, 128e6)], [], {}),
        ([LEAKY, SOUND], [], {}),
        ([LEAKY], [], {"memory-leak": "warning"}),
        ([LEAKY], [SOUND], {"memory-leak": "error"}),
        ([LEAKY], [SOUND, growing(1e6, 0, 2e6)], {"memory-leak": "warning"}),
        ([LEAKY], [growing(5e4, 5e4, 5e4)], {"memory-leak": "error"}),
        ([LEAKY], [Trial()], {"memory-leak": "warning"}),
        ([growing(2e6, 2e6, 2e6, gauge="gpu")], [LEAKY], {"memory-leak": "error"}),
        ([unstable("callers")], [], {"outputs-unstable": "error"}),
        ([unstable("callers")], [unstable("repeated")], {"outputs-unstable": "warning"}),
        ([unstable("repeated")], [unstable("kept")], {"outputs-unstable": "error"}),
        ([costing(9)], [], {}),
        ([costing(9), costing(8)], [costing(0.1)], {"new-shape-slower": "error"}),
        ([costing(9), costing(0.5)], [costing(0.1)], {}),
        ([costing(9)], [costing(6)], {}),
        ([FITTING], [], {}),
        ([CROWDED], [], {"cpu-throttled": "warning"}),
        ([CROWDED], [CROWDED], {"cpu-throttled": "warning"}),
        ([CROWDED], [FITTING], {"cpu-throttled": "error"}),
        ([growing(0, 0, 0, threads=16, cpu_quota=2.5)], [FITTING], {"cpu-throttled": "warning"}),
    ],
)
def test_what_is_new_fails_and_what_the_reference_has_too_warns(trials, reference, found):
    soak = Soak(tuple(trials), tuple(reference))
    findings = soak_findings(RESULT, soak, None, "accept")
    assert {finding.code: finding.severity for finding in findings} == found
    assert not reference or shows_something_new(soak) == ("error" in found.values())


def test_the_baselines_own_build_has_its_faults_too():
    same_build = Comparison(Estimate("same"), same_build=True)
    (finding,) = soak_findings(RESULT, Soak((unstable("kept"),)), same_build, "accept")
    assert finding.severity == "warning"


def test_the_fix_for_throttling_names_the_setting():
    (finding,) = soak_findings(RESULT, Soak((CROWDED,)), None, "accept")
    assert ("intra_op_num_threads = 2" in finding.fix, "100%" in finding.evidence) == (True, True)
