"""What whole commands, and two builds side by side, make of large, random, non-finite and non-tensor outputs."""

import subprocess
import sys
import tracemalloc
from contextlib import ExitStack, closing

import numpy as np
import pytest

from ortwatch.data.inputs import fit_inputs
from ortwatch.data.model_files import local_files
from ortwatch.records.case import Case
from ortwatch.records.measurement import Allowance, Check
from ortwatch.records.request import TargetOptions, silent
from ortwatch.records.suite import Model, Tolerance
from ortwatch.runners.onnxruntime.outputs import compare_values
from ortwatch.runners.protocol import Job
from ortwatch.targets.kinds import parse_target
from ortwatch.verdicts.outputs import FLOAT32
from tests.support.builds import patched_python
from tests.support.chain import findings_of, measure, results_of, suite_of
from tests.support.command import ORTWATCH, run
from tests.support.models import DOUBLE, write_linked_model, write_model, write_suite
from tests.support.runtimes import make_environment

ONE_CASE = 'batches = 1\nthreads = 1\nproviders = "cpu"\n[speed]\nbudget = 0.1\n'
LARGE = "g (float[N, 4000000] x) => (float[N, 4000000] y) { y = Neg(x) }"
LOG = "g (float[N, 4] x) => (float[N, 4] y) <float half = {0.6}> { less = Sub(x, half) y = Log(less) }"
NOISY = """g (float[N, 4] x, float level) => (float[N, 4] y, float[N, 4] audio) {
    y = Neg(x)  drawn = RandomNormalLike(x)  noise = Mul(drawn, level)  audio = Add(x, noise) }"""
SCALARS = "inputs = {{ level = {} }}".format
MODELS = {
    "swapped": LARGE,
    "listed": "g (float[N, 4] x) => (seq(float[N, 4]) s) { s = SequenceConstruct(x, x) }",
    "beside_noise": (NOISY, SCALARS(1)),
    "silent": (NOISY, SCALARS(0)),
    "now_noisy": (NOISY, SCALARS(0)),
    "once_a_process": (NOISY, SCALARS(0)),
    "now_nan": DOUBLE,
    "beside_nan": LOG,
    "was_nan": LOG,
}
# The real package, except for what it does to the outputs of the models above.
BUILD = """
import os, numpy
DRAWN = numpy.random.rand()
def _run(self, *arguments, _real=InferenceSession.run):
    outputs, name = _real(self, *arguments), os.path.basename(self._model_path)[:-5]
    if name == "once_a_process": outputs[1] += DRAWN
    if not {broken}: return outputs
    if name == "swapped": outputs[0][0, [2000001, 2000002]] = outputs[0][0, [2000002, 2000001]]
    if name == "listed": outputs[0][1] += 1
    if name in ("beside_noise", "beside_nan"): outputs[0] += 1
    if name == "silent": outputs[1] += 1
    if name == "now_noisy": outputs[1] += numpy.random.rand()
    if name == "now_nan": outputs[0][0, 1] = numpy.nan
    if name == "was_nan": outputs[0] = numpy.nan_to_num(outputs[0])
    return outputs
InferenceSession.run = _run
"""


@pytest.fixture(scope="module")
def builds(cpu_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    return [patched_python(cpu_python, folder / str(broken), BUILD.format(broken=broken)) for broken in (False, True)]


def verdicts(outcome):
    return {result["model"]: result["outputs"] for result in outcome.results}


def release(version):
    return f"--target=python:{make_environment(f'onnxruntime=={version}')}"


@pytest.mark.slow
def test_wrong_values_differ_and_only_what_cannot_be_checked_is_unchecked(builds, tmp_path):
    suite = suite_of(tmp_path, ONE_CASE, **MODELS)
    first, again, broken = (run(suite, f"--target=python:{builds[at]}", "--track=t") for at in (0, 0, 1))
    assert first.codes("error") == []
    assert {"outputs-random", "outputs-not-finite"} <= set(first.codes("warning"))
    unchecked = dict.fromkeys(["beside_noise", "once_a_process", "beside_nan", "was_nan"], "unchecked")
    assert verdicts(again) == dict.fromkeys(MODELS, "match") | unchecked
    assert verdicts(broken) == dict.fromkeys(MODELS, "differ") | {"once_a_process": "unchecked", "was_nan": "unchecked"}
    assert broken.code == 1


@pytest.fixture(scope="module")
def compared(builds, tmp_path_factory):
    """Compare a model in the broken build with one in the sound build, value by value."""
    folder = tmp_path_factory.mktemp("compared")
    with ExitStack() as stack:
        theirs, ours = (
            stack.enter_context(closing(parse_target(f"python:{build}", TargetOptions()).start(silent)))
            for build in builds
        )

        def job(agent, name, graph, inputs):
            path = str(write_model(folder / f"{name}.onnx", graph))
            model, file = Model("", name, path, name, inputs=inputs, batches=(1,)), agent.send(local_files(path))
            return Job(Case("", name, "cpu", 1, threads=1), model, file, fit_inputs(model, file))

        def compare(name, graph, their_graph=None, **inputs):
            our_job, their_job = job(ours, name, graph, inputs), job(theirs, name, their_graph or graph, inputs)
            allowance = Allowance(Tolerance(), *FLOAT32, generated=our_job.feeds.generated)
            return compare_values(ours, our_job, theirs, their_job, allowance)

        yield compare


def test_two_builds_are_compared_value_by_value(compared):
    assert compared("sound", DOUBLE) == Check("baseline", 0)
    assert compared("swapped", LARGE).difference.startswith("y[0, 200000")
    assert compared("listed", MODELS["listed"]).difference.startswith("s[1, 0, ")


def test_another_file_with_other_names_or_shapes_differs(compared):
    assert compared("sound", DOUBLE, DOUBLE.replace("y", "z")).difference == "the outputs are y, and were z"
    turned = "g (float[N, 4] x) => (float[4, N] y) { d = Add(x, x) y = Transpose(d) }"
    assert compared("sound", DOUBLE, turned).difference == "y is float32 (1, 4) where it should be float32 (4, 1)"


def test_only_an_output_that_varies_in_the_reference_is_left_out(compared):
    check = compared("beside_noise", NOISY, level=1)
    assert (check.difference[:2], check.unchecked) == ("y[", ("audio",))
    assert compared("once_a_process", NOISY, level=0) == Check("baseline", 0, unchecked=("audio",))
    assert compared("now_noisy", NOISY, level=0).difference.startswith("audio varies")


def test_a_nan_from_generated_inputs_is_no_match_and_fails_only_where_it_is_new(compared):
    assert compared("sound", LOG) == compared("was_nan", LOG) == Check("baseline", 0, unchecked=("y",))
    assert compared("beside_nan", LOG).difference
    assert compared("now_nan", DOUBLE).difference.startswith("y[0, 1] is nan")


def test_nan_or_infinity_from_real_inputs_fails_a_first_run_unless_it_is_expected(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[1, 2, 3, 4], [1, 2, 0, 4]]))
    np.save(tmp_path / "y.npy", np.log(np.float32([[0.4, 1.4, 2.4, 3.4]] * 2)) * [[1] * 4, [1, 1, np.nan, 1]])
    masked = "g (float[N, 4] x, int64[N, 4] mask) => (float[N, 4] y) { y = Log(x) }"
    models = {
        "from_a_file": (LOG, 'inputs.x = "x.npy"'),
        "from_a_constant": (masked, "inputs.x = 0"),
        "expected": (LOG, 'inputs.x = "x.npy"\nexpected.y = "y.npy"'),
        "generated": LOG,
    }
    measured = measure(suite_of(tmp_path, ONE_CASE, **models))
    found = {name: findings_of(measured, name).get("outputs-not-finite") for name in models}
    assert [finding and finding.severity for finding in found.values()] == ["error", "error", None, "warning"]
    assert found["from_a_file"].evidence == "y[0, 2] is nan, in the batch that starts at row 1"
    assert (results_of(measured, "expected")[0].outputs, measured.exit_code) == ("match", 1)


def test_an_output_that_cannot_be_read_keeps_a_case_from_matching(tmp_path):
    graph = """g (float[N, 4] x) => (float[N, 4] y, seq(bfloat16) s) { y = Neg(x) s = SequenceEmpty<dtype = 16>() }"""
    measured = measure(suite_of(tmp_path, ONE_CASE, unread=(graph, "inputs.x = 2\nexpected.y = -2")))
    assert [(result.status, result.outputs) for result in measured.results] == [("ok", "unchecked")]
    assert "unsupported" in [finding.code for finding in measured.findings]


def many_samples(folder, count):
    """A suite with that many samples, each of which gives 1 MB."""
    np.save(folder / "x.npy", np.linspace(2, 3, count, dtype=np.float32)[:, None])
    graph = "g (float[N, 1] x) => (float[N, 250000] y) <int64[2] s = {1, 250000}> { y = Expand(x, s) }"
    return suite_of(folder, ONE_CASE, wide=(graph, 'inputs.x = "x.npy"'))


def test_the_controller_never_holds_all_of_a_cases_outputs(tmp_path):
    suite = many_samples(tmp_path, 60)
    tracemalloc.start()
    try:
        assert measure(suite).results[0].status == "ok"
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_no_room_for_the_outputs_is_explained(tmp_path):
    limited = "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20,) * 2); "
    limited += "os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", limited, *ORTWATCH, "run", "--direct", many_samples(tmp_path, 20)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Set TMPDIR" in done.stdout + done.stderr) == (3, True)


@pytest.mark.slow
def test_wrong_probabilities_in_a_sequence_of_maps_differ(test_data, tmp_path):
    model = test_data / "regressions" / "forest-zipmap.onnx"
    suite = write_suite(tmp_path / "suite.toml", f"{ONE_CASE}[[models]]\npath = '{model}'")
    _, again, bad = (run(suite, release(version), "--track=t") for version in ("1.25.1", "1.25.1", "1.26.0"))
    assert verdicts(again) == {"forest-zipmap": "match"}
    assert (verdicts(bad), bad.code) == ({"forest-zipmap": "differ"}, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "code"), [("1.23.2", 0), ("1.24.1", 1)])
def test_linked_weights_load_only_in_a_runtime_that_takes_them(tmp_path, version, code):
    links = {"model.onnx": "../../blobs/a", "weights": "../../blobs/b"}
    outcome = run(write_linked_model(tmp_path / "snapshots" / "main", links), release(version), "--batch=1")
    assert outcome.code == code
    assert ("escapes model directory" in outcome.stdout) == bool(code)
