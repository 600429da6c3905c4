from dataclasses import replace

import numpy as np
import pytest

from ortwatch.records.baseline import Baseline, Comparison, Estimate, Point
from ortwatch.records.environment import Build, Environment, Image
from ortwatch.records.finding import Finding, Severities
from ortwatch.records.measurement import Failure, Measurement, Node
from ortwatch.records.suite import SpeedSettings, Suite, Tolerance
from ortwatch.verdicts.builds import changes_between
from ortwatch.verdicts.growth import grown
from ortwatch.verdicts.outputs import allowance_for
from ortwatch.verdicts.runs import judge_run, unjudged, verdict
from ortwatch.verdicts.sketch import compare_sketches, make_sketch
from ortwatch.verdicts.speed import blame_operators
from tests.support.records import a_result

SAME = Estimate("same", 1.0, (0.99, 1.01))
SLOWER = Estimate("slower", 1.1, (1.08, 1.12))


def giving(value, **fields):
    sketch = make_sketch([{"y": np.array([value], np.float32)}])
    return a_result(**{"sketch": sketch, "model_hash": "m", "inputs_hash": "i", "device_share": 1.0, **fields})


def judged(now, before, estimate=SAME, other=None, points=(), failure=None, warn=(), by="pairs", **settings):
    allowance = allowance_for(now.case, Tolerance(), False)
    baseline = Baseline(1, Build("old"), Environment(), before, tuple(points))
    measurement = Measurement(
        now,
        failure,
        allowance=allowance,
        comparison=Comparison(estimate, by, other, baseline=baseline),
        against_reference=compare_sketches(now.sketch, other.sketch, allowance) if other and now.sketch else None,
    )
    suite = Suite("suite", (), speed=SpeedSettings(**settings), severities=Severities(frozenset(warn)))
    (result,), findings = judge_run([measurement], {now.case.key: baseline}, suite, (), "ortwatch accept 7")
    return result, {finding.code: finding.severity for finding in findings}


def point(run, ms=1.0, **fields):
    return Point(run, "old", None, "m", "i", ms, baseline_run=1, **{"speed": "same", **fields})


def test_an_unchanged_case_passes_with_nothing_to_say():
    result, findings = judged(giving(0.5), giving(0.5))
    assert (result.passed, result.outputs, result.speed, findings) == (True, "match", "same", {})


def test_outputs_that_moved_in_both_builds_are_caught_by_the_stored_ones():
    result, findings = judged(giving(0.6), giving(0.5), other=giving(0.6))
    assert (result.passed, findings) == (False, {"outputs-differ": "error"})


def test_new_inputs_are_judged_by_the_reference_build_alone():
    now = giving(0.9, inputs_hash="new")
    assert judged(now, giving(0.5))[1] == {"inputs-changed": "warning", "outputs-uncompared": "error"}
    assert judged(now, giving(0.5), other=now)[1] == {"inputs-changed": "warning"}
    assert judged(now, giving(0.5), other=giving(0.8, inputs_hash="new"))[0].outputs == "differ"


@pytest.mark.parametrize("hardware", [None, "another"])
def test_a_new_file_must_give_the_old_files_numbers_though_both_builds_agree_on_it(hardware):
    other_numbers, same_numbers = (giving(value, model_hash="new", hardware=hardware) for value in (0.9, 0.5))
    assert judged(other_numbers, giving(0.5), other=other_numbers)[1]["outputs-differ"] == "error"
    assert judged(same_numbers, giving(0.5), other=same_numbers)[1] == {"model-changed": "warning"}


@pytest.mark.parametrize(
    ("upper", "settings", "passed"),
    [
        (1.09, {}, True),
        (1.11, {}, False),
        (1.11, {"margin": 0.2}, True),
        (1.4, {"floor_us": 500}, True),
        (None, {}, False),
    ],
)
def test_an_inconclusive_case_passes_only_with_a_bound(upper, settings, passed):
    estimate = Estimate("inconclusive", 1.0, upper and (0.9, upper))
    result, findings = judged(giving(0.5), giving(0.5), estimate, **settings)
    assert (result.passed, findings) == (passed, {"speed-inconclusive": "warning" if passed else "error"})


def test_a_rule_that_is_relaxed_by_name_lets_its_case_pass():
    result, findings = judged(giving(0.5), giving(0.5), SLOWER, warn=["slower"])
    assert (result.passed, findings) == (True, {"slower": "warning"})


def test_compute_that_moved_to_the_cpu_is_an_error_and_the_way_back_is_not():
    whole, part = giving(0.5, provider="cuda"), giving(0.5, provider="cuda", device_share=0.9, cpu_operators={"Det": 1})
    assert judged(part, whole)[1]["compute-moved"] == "error"
    assert judged(whole, part)[1] == {}


@pytest.mark.parametrize(
    ("kind", "code"), [("fell-back", "provider-lost"), ("absent", "provider-lost"), ("crashed", "now-fails")]
)
def test_a_case_that_passed_and_now_fails_says_so(kind, code):
    _, findings = judged(a_result(status="failed"), giving(0.5), failure=Failure(kind, "load", "gone"))
    assert findings[code] == "error"


@pytest.mark.parametrize("field", ["load_ms", "first_ms", "host_mb", "gpu_mb"])
def test_only_large_growth_in_every_process_on_the_same_hardware_counts(field):
    def growth(*values, **fields):
        results = [a_result(**{field: value}, **fields) for value in values]
        return [each.field for each in grown(results, [a_result(**{field: 200})], True)]

    assert growth(2000, 1900) == [field]
    assert growth(250) == growth(2000, 210) == growth(2000, hardware="other") == []


def test_only_a_gated_providers_speed_fails_a_run():
    assert judged(giving(0.5), giving(0.5), SLOWER)[1] == {"slower": "error"}
    result, findings = judged(giving(0.5), giving(0.5), SLOWER, gate=("cuda",))
    assert (result.passed, findings) == (True, {"slower": "warning"})


def test_losing_a_gain_that_nobody_accepted_is_a_warning():
    gain = point(2, speed="faster", ratio=0.8, ratio_high=0.81, compared_by="pairs")
    assert judged(giving(0.5), giving(0.5), points=[gain])[1] == {"gain-lost": "warning"}
    rolled_back = judged(giving(0.5), giving(0.5), Estimate("same", 1.0), points=[gain], by="identity")
    assert rolled_back[1] == {"gain-lost": "warning"}
    kept = Estimate("faster", 0.8, (0.79, 0.81))
    assert judged(giving(0.5), giving(0.5), kept, points=[gain])[1] == {"faster": "info"}


def test_a_slower_host_is_reported_though_the_pairs_cancel_it():
    nights = [point(run, 1 + run % 2 / 100) for run in range(1, 7)]
    assert judged(giving(0.5), giving(0.5), other=giving(0.5, p50_ms=1.3), points=nights)[1] == {
        "host-changed": "warning"
    }
    assert judged(giving(0.5), giving(0.5), other=giving(0.5, p50_ms=1.05), points=nights)[1] == {}


@pytest.mark.parametrize("gap", [{"speed": "inconclusive"}, {"speed": "no-baseline"}, {"outputs": "unchecked"}])
def test_strict_lets_nothing_unjudged_pass(gap):
    whole = a_result(speed="same", outputs="match")
    assert unjudged([whole], [], "") == []
    assert verdict([whole], unjudged([whole, replace(whole, **gap)], [], "")) == "error"


def test_something_worse_outranks_something_undecided():
    undecided, worse = Finding("speed-inconclusive", "error", ""), Finding("slower", "error", "")
    assert [verdict([a_result()], found) for found in ([], [undecided], [undecided, worse])] == [
        "pass",
        "error",
        "fail",
    ]


def test_a_run_that_measured_nothing_is_no_pass():
    assert verdict([a_result(status="skipped")], []) == "error"


def test_changes_come_likeliest_first_and_each_once():
    def side(number):
        text = str(number)
        packages = {"attrs": text, "numpy": text, "onnxruntime-gpu": text}
        versions = dict.fromkeys(["onnxruntime", "onnxruntime_build", "cuda", "cudnn", "driver", "os"], text)
        image = Image("app", text, revision=text)
        return Build(text, image=image), Environment(**versions, packages=packages, variables={"OMP_NUM_THREADS": text})

    assert [change.component for change in changes_between(side(1), side(2), True)] == [
        *("onnxruntime", "cuda", "cudnn", "driver", "package numpy", "package attrs"),
        *("variable OMP_NUM_THREADS", "os", "revision", "build"),
    ]


@pytest.mark.parametrize("version, also", [("1.17.0", []), ("1.18.0", ["package onnxruntime"])])
def test_a_runtime_that_will_not_load_is_not_taken_for_one_that_is_gone(version, also):
    packages = {"onnxruntime": "1.17.0", "numpy": "1.26.4"}
    good = Environment(onnxruntime="1.17.0", onnxruntime_build="a", providers=("CPU",), packages=packages)
    broken = Environment(packages={"onnxruntime": version, "numpy": "2.0.0"})
    changes = changes_between((Build(), good), (Build(), broken), False)
    assert [change.component for change in changes] == ["package numpy", *also]


def test_cuda_that_wasnt_asked_for_is_no_change():
    used, unused = (Build(), Environment(cuda="12.8")), (Build(), Environment())
    assert changes_between(used, unused, both_asked_for_cuda=False) == ()
    assert changes_between(used, unused, both_asked_for_cuda=True)[0].component == "cuda"


def test_operators_are_named_only_when_they_account_for_the_slowdown():
    before = [Node("Conv", "", True, 1.0), Node("Relu", "", True, 0.1)]
    after = [Node("Conv", "", True, 1.3), Node("Relu", "", True, 0.101), Node("Cast", "", True, 0.1)]
    assert [each.op for each in blame_operators(before, after, slowdown_ms=0.4)] == ["Conv", "Cast"]
    assert blame_operators(before, after, slowdown_ms=2) == ()


def test_on_other_hardware_outputs_are_held_against_the_baselines_build_there():
    here = giving(0.6, hardware="A100")
    assert judged(here, giving(0.5, hardware="T4"), other=here)[1] == {}


def test_a_new_model_file_that_fails_is_blamed_on_the_build_only_if_the_baselines_build_runs_it():
    broken, failure = a_result(status="failed", model_hash="new"), Failure("raised", "load", "no")
    assert judged(broken, giving(0.5), failure=failure)[1] == {"load-failed": "error", "model-changed": "warning"}
    assert "now-fails" in judged(broken, giving(0.5), other=giving(0.5, model_hash="new"), failure=failure)[1]
