"""What edge inputs find between two real builds, and what they must let pass."""

import numpy as np
import pytest

from ortwatch.records.measurement import Allowance
from ortwatch.records.suite import Tolerance
from ortwatch.verdicts.edges import differences
from tests.support.builds import after_each_call
from tests.support.chain import findings_of

DOUBLE = "g (float[N, L] x) => (float[N, L] y) { y = Add(x, x) }"
STEP = """g (float[N, 8] x) => (float[N, 8] y) <float limit = {12.375}> {
    above = Greater(x, limit)
    y = Cast <to = 1> (above)
}"""
SATURATED = """g (float[N, 8] x) => (float[N, 8] y) <float far = {-10000}> {
    logits = Add(x, far)
    y = Sigmoid(logits)
}"""
LOOKUP = "g (int64[N, 8] x) => (float[N, 8] y) <float[2] table = {3, 4}> { y = Gather(table, x) }"
STEEP = """g (float[N, 64] x) => (float[N, 64] y) {
    square = Mul(x, x)
    y = Sin(square)
}"""
ROUNDS_ITS_INPUT = """
def _run(self, names, feed, _real=InferenceSession.run):
    return _real(self, names, {"x": feed["x"] * (1 + 2**-23)})
InferenceSession.run = _run
"""


@pytest.mark.parametrize(
    ("graph", "statement", "said"),
    [
        (DOUBLE, "outputs[0] = abs(outputs[0])", "on negative values"),
        (STEP, "outputs[0][feed['x'] == 12.375] = 1", "is 1 where it should be 0, on the model's own thresholds"),
        (SATURATED, "for output in outputs: output *= 0", "(y before its Sigmoid)[0, "),
        pytest.param(DOUBLE, "outputs[0] = outputs[0].clip(-99, 99)", "on large values", marks=pytest.mark.slow),
        pytest.param(DOUBLE, "assert feed['x'].shape[1] % 2 == 0", "doesn't, on odd sizes", marks=pytest.mark.slow),
    ],
    ids=["negative", "thresholds", "logits", "large", "odd sizes"],
)
def test_a_fault_that_values_from_0_to_1_hide_is_a_difference(judged, graph, statement, said):
    run = judged(graph, after_each_call(statement), reference="", soak=0.02)
    assert (run.verdict, run.results[0].outputs) == ("fail", "differ")
    assert said in findings_of(run, "m")["outputs-differ"].evidence


@pytest.mark.parametrize(
    ("graph", "code"),
    [(LOOKUP, ""), (STEEP, ROUNDS_ITS_INPUT), pytest.param(SATURATED, "", marks=pytest.mark.slow)],
    ids=["the reference fails", "the reference is as sensitive", "the logits match"],
)
def test_an_edge_input_that_proves_nothing_against_a_build_raises_no_alarm(judged, graph, code):
    run = judged(graph, code, reference="", soak=0.02)
    assert (findings_of(run, "m"), run.results[0].outputs) == ({}, "match")


def test_a_model_that_only_claims_a_free_batch_gets_edge_values_at_its_own(judged):
    graph = "g (float[N, 8] x) => (float[1, 8] y) <int64[2] one = {1, 8}> { y = Reshape(x, one) }"
    run = judged(graph, after_each_call("outputs[0] = abs(outputs[0])"), reference="", soak=0.02)
    assert "on negative values" in findings_of(run, "m")["outputs-differ"].evidence


@pytest.mark.parametrize(("lead", "differing"), [(0.8, ["label"]), (1e-7, [])])
def test_other_rounding_excuses_a_changed_label_only_in_a_tie(lead, differing):
    scores = np.array([[0.5 + lead / 2, 0.5 - lead / 2], [0.1, 0.9]], np.float32)
    theirs = {"scores": scores, "label": np.array([0, 1])}
    ours = {"scores": np.nextafter(scores, np.float32(1)), "label": np.array([1, 1])}
    assert list(differences(ours, theirs, Allowance(Tolerance(), 1e-4, 1e-5), ())) == differing
