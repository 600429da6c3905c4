"""What the search says of real faults, in real releases of ONNX Runtime."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortwatch.agent import vocabulary
from ortwatch.causes import network
from ortwatch.records.run import Cause
from tests.causes.checks import against, exit_codes, suite_for
from tests.causes.networks import BAD, GOOD, IMAGE, PADS, SMOOTH, release, smoothing, write_with_weights
from tests.support.builds import patched_python, with_each_session, wrong_by
from tests.support.cache import output_of
from tests.support.chain import measure
from tests.support.command import ortwatch, run
from tests.support.models import write_model, write_suite

FOUND = ("Pad_Fusion",), ("border", "smooth")
NO_FOLDING = with_each_session('keywords["disabled_optimizers"] = {"ConstantFolding"}')
IN_A_LOOP = f"""g ({IMAGE} x) => ({IMAGE} y) <int64 times = {{2}}> {{
    [scale] a = MatMul(x, w)
    [shrink] b = MatMul(a, v)
    [repeat] y = Loop(times, "", b) <body = body (int64 i, bool go, {IMAGE} s) => (bool again, {IMAGE} t) <{PADS}> {{
        again = Identity(go)
        [act] c = Sin(s)
        {smoothing("c", "d")}
        t = Add(d, x)
    }}>
}}"""


def found(result):
    return result.cause.optimisers, result.cause.nodes


def said(run, code):
    return [finding for finding in run.explained_findings if finding.code == code]


@pytest.fixture
def smooth(tmp_path):
    return write_model(tmp_path / "m.onnx", SMOOTH)


def test_a_fault_inside_a_loop_is_found_in_a_model_with_external_data(tmp_path):
    random = np.random.default_rng(0)
    weights = {"w": random.normal(0, 1, (8, 4096)).astype("f4"), "v": random.normal(0, 0.01, (4096, 8)).astype("f4")}
    model = write_with_weights(tmp_path / "m.onnx", IN_A_LOOP, external=True, **weights)
    (result,) = against(suite_for(model)).results
    assert found(result) == FOUND
    assert 'inside Loop "repeat"' in result.cause.summary


def test_a_first_run_is_warned_that_its_optimised_graph_is_wrong_and_still_passes(smooth):
    first = measure(suite_for(smooth, batches="[1, 8]"), python=release(BAD))
    (warning,) = said(first, "unoptimised-differs")
    assert (first.verdict, warning.severity, len(warning.cases)) == ("pass", "warning", 2)
    assert list(map(found, first.results)) == [FOUND, FOUND]
    assert "match the unoptimised graph's" in warning.fix


def test_an_error_in_the_search_loses_neither_the_run_nor_what_was_found(smooth, monkeypatch):
    monkeypatch.setattr(network.Network, "cut", lambda *arguments: 1 / 0)
    first = measure(suite_for(smooth), python=release(BAD))
    assert (first.verdict, first.number, found(first.results[0])) == ("pass", 1, (("Pad_Fusion",), ()))
    assert "ZeroDivisionError" in said(first, "cause-search-cut")[0].evidence


def test_a_search_without_time_says_so_and_leaves_the_verdict(smooth):
    failed = measure(suite_for(smooth, own="expected.y = 7", budget=0.001))
    assert (failed.verdict, failed.results[0].cause) == ("fail", Cause("outputs-differ"))
    assert "0.001 s" in said(failed, "cause-search-cut")[0].message


def test_the_first_node_to_overflow_in_float16_is_named(tmp_path):
    graph = """g (float16[N, 4] x) => (float16[N, 4] y) {
        [double] a = Add(x, x)\n [square] b = Mul(a, a)\n [cube] c = Mul(b, a)\n [last] y = Neg(c) }"""
    model = write_model(tmp_path / "m.onnx", graph)
    (result,) = measure(suite_for(model, own="inputs.x = 200")).results
    assert (result.cause.finding, found(result)) == ("outputs-not-finite", ((), ("square",)))


def test_a_run_that_passes_its_comparison_has_no_cause_and_imports_no_onnx(smooth):
    suite = suite_for(smooth)
    assert measure(suite).results[0].cause is None
    script = """import sys
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.request import Request
run = Pipeline().run(Request((sys.argv[1],), against="local"))
print(run.verdict, run.results[0].cause, "onnx" in sys.modules)"""
    assert output_of(sys.executable, "-c", script, suite).split() == ["pass", "None", "False"]


@pytest.mark.slow
def test_the_reference_is_called_wrong_when_only_this_build_agrees_with_the_unoptimised_graph(smooth):
    fixed = against(suite_for(smooth), good=BAD, bad=GOOD)
    cause = fixed.results[0].cause
    assert (fixed.verdict, found(fixed.results[0]), cause.workaround) == ("fail", FOUND, None)
    assert cause.summary.startswith("The reference is the wrong one")
    assert f"ONNX Runtime {BAD} gives other numbers" in cause.summary


@pytest.mark.slow
def test_the_nodes_that_make_a_small_error_are_told_from_those_that_enlarge_it(tmp_path):
    """The fault moves a constant image by 5e-6 at its border, and nodes far from it then multiply that."""
    steps = "".join(f"t{place + 1} = Neg(t{place})\n" for place in range(60))
    graph = f"""g ({IMAGE} x) => ({IMAGE} y) <{PADS}, float small = {{1e-5}}, float large = {{1e5}}> {{
        a = Mul(x, small)\n {smoothing("a", "t0")} {steps} [enlarge] y = Mul(t60, large) }}"""
    (result,) = against(suite_for(write_model(tmp_path / "m.onnx", graph))).results
    assert found(result) == FOUND


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [("n = Neg(x)\n a = Relu(n)", "y = Neg(b)"), ("a = Sin(x)", "c = Sub(b, far)\n y = Sigmoid(c)")],
    ids=["only negative inputs show it", "only the tensor before the activation shows it"],
)
def test_a_fault_that_the_usual_inputs_hide_is_searched_on_those_that_showed_it(tmp_path, before, after):
    graph = f"g ({IMAGE} x) => ({IMAGE} y) <{PADS}, float far = {{100}}> {{ {before}\n {smoothing('a', 'b')} {after} }}"
    (result,) = against(suite_for(write_model(tmp_path / "m.onnx", graph), soak=0.2)).results
    assert found(result) == FOUND and result.cause.workaround


@pytest.mark.slow
def test_no_node_is_blamed_for_a_build_that_gets_every_model_wrong(smooth, cpu_python, tmp_path):
    wrong = patched_python(cpu_python, tmp_path / "wrong", wrong_by(0.1))
    (result,) = measure(suite_for(smooth), python=wrong, against=f"python:{cpu_python}").results
    assert (found(result), result.cause.workaround) == (((), ()), None)
    assert "only copies its input" in result.cause.summary


@pytest.mark.slow
def test_a_changed_file_is_not_blamed_on_the_runtime(smooth):
    suite, flags = suite_for(smooth), [f"--target=python:{release(GOOD)}"]
    assert run(suite, *flags).code == 0
    write_model(smooth, SMOOTH.replace("Sin", "Cos"))
    changed = run(suite, *flags)
    cause = changed.results[0]["cause"]
    assert (changed.code, cause["summary"], cause["optimisers"], cause["nodes"]) == (1, None, [], [])


@pytest.mark.slow
def test_a_provider_is_held_against_the_cpu(webgpu_python, tmp_path):
    """The CPU keeps float16 tensors in float32 between nodes, so only the device overflows."""
    graph = """g (float16[N, 4] x) => (float16[N, 4] y) {
        [first] a = Neg(x)\n [square] b = Mul(a, a)\n [root] c = Sqrt(b)\n [last] y = Neg(c) }"""
    suite = suite_for(write_model(tmp_path / "m.onnx", graph), own="inputs.x = 300")
    (result,) = measure(suite, python=webgpu_python, providers=("webgpu",), reproduce=str(tmp_path)).results
    assert (result.outputs, result.cause.optimisers) == ("differ", ())
    assert "square" in result.cause.nodes and "first" not in result.cause.nodes
    assert "on webgpu" in result.cause.summary and "The CPU doesn't" in result.cause.summary
    assert exit_codes(result.cause.reproducer, webgpu_python) == [1]


@pytest.mark.slow
def test_a_failure_on_a_track_is_held_against_the_baselines_build(test_data):
    flags = test_data / "regressions/fp16-skip-layernorm.onnx", "--track=app", "--batch=1", "--provider=cpu"
    assert run(*flags, f"--target=python:{release('1.19.2')}").code == 0
    cause = run(*flags, f"--target=python:{release('1.20.0')}").results[0]["cause"]
    assert (cause["optimisers"], cause["nodes"]) == ([], ["norm"])
    assert "1.19.2 doesn't" in cause["summary"]


@pytest.mark.slow
def test_a_slowdown_names_the_work_that_is_no_longer_folded(cpu_python, tmp_path):
    graph = """g (float[N, 4] x) => (float[N, 4] y) <int64[2] size = {300, 300}> {
        ones = ConstantOfShape <value = float[1] {0.001}> (size)
        product = MatMul(ones, ones)\n mean = ReduceMean(product)\n y = Add(x, mean) }"""
    write_model(tmp_path / "m.onnx", graph)
    suite = write_suite(tmp_path / "s.toml", 'batches = [1]\nthreads = 1\n[[models]]\npath = "m.onnx"')
    slow = patched_python(cpu_python, tmp_path / "slow", NO_FOLDING)
    cause = measure(suite, python=slow, against=f"python:{cpu_python}").results[0].cause
    assert (cause.finding, cause.optimisers, cause.nodes[0]) == ("slower", (), "product")
    assert "has gained" in cause.summary and "MatMul" in cause.summary.partition("has gained")[2]


@pytest.mark.slow
def test_an_optimiser_that_slows_the_load_is_found_by_timing(cpu_python, tmp_path):
    """It folds a branch that no input takes."""
    graph = """g (float[1] x) => (float[1] y) <float far = {1e9}, int64[2] size = {1800, 1800}> {
        never = Greater(x, far)
        [choose] y = If(never) <
            then_branch = a () => (float[1] costly) {
                ones = ConstantOfShape <value = float[1] {0.001}> (size)
                square = MatMul(ones, ones)\n cube = MatMul(square, ones)\n fourth = MatMul(cube, ones)
                mean = ReduceMean <keepdims = 0> (fourth)\n costly = Add(x, mean) },
            else_branch = b () => (float[1] cheap) { cheap = Neg(x) }> }"""
    quick = patched_python(cpu_python, tmp_path / "quick", NO_FOLDING)
    suite = suite_for(write_model(tmp_path / "m.onnx", graph))
    cause = measure(suite, python=cpu_python, against=f"python:{quick}").results[0].cause
    assert (cause.finding, cause.optimisers, cause.nodes) == ("load-slower", ("ConstantFolding",), ("choose",))
    assert "the start is quick again" in cause.workaround


def test_a_rules_name_is_found_in_a_library_whose_compiler_cut_it_up(openvino_python):
    (package,) = openvino_python.parents[1].glob("lib/*/site-packages/onnxruntime")
    library = vocabulary.main_library(str(package))
    assert b"Pad_Fusion" not in Path(library).read_bytes()
    assert {"Pad_Fusion", "ClipQuantRewrite", "EliminateIdentity"} <= set(vocabulary.optimiser_names(library)[:250])


@pytest.mark.slow
def test_a_bisection_ends_with_the_cause_and_the_history_has_it(smooth, tmp_path):
    targets = [f"--target=python:{release(version)}" for version in (GOOD, BAD, BAD)]
    outcome = ortwatch("bisect", suite_for(smooth), "--direct", "--json", *targets, f"--reproduce={tmp_path}/out")
    cause, number = outcome.json["cause"], outcome.json["targets"][-1]["run"]
    assert (outcome.code, cause["optimisers"], cause["nodes"]) == (1, ["Pad_Fusion"], ["border", "smooth"])
    assert (outcome.codes(), len(list(Path(tmp_path, "out").iterdir()))) == (["reproducer"], 1)
    assert ortwatch("show", number, "--json").results[0]["cause"] == cause
    assert exit_codes(cause["reproducer"], release(GOOD), release(BAD)) == [0, 1]


@pytest.mark.slow
def test_an_applications_model_from_memory_is_searched_and_its_inputs_stay_private(smooth, tmp_path):
    (tmp_path / "app.py").write_text(f"""import numpy, onnxruntime
session = onnxruntime.InferenceSession(open({str(smooth)!r}, "rb").read())
session.run(None, dict(x=numpy.full((1, 2, 8, 8), 0.731973, "f4")))""")
    suite = write_suite(tmp_path / "s.toml", "speed = { budget = 0.1, gate = [] }\ncauses = { budget = 120 }")
    checked = against(suite, app=f"python {tmp_path}/app.py", reproduce=str(tmp_path / "out"))
    cause = checked.results[0].cause
    assert found(checked.results[0]) == FOUND and "suite" not in cause.workaround
    assert "none of your weights or inputs" in said(checked, "reproducer")[0].message
    assert len(onnx.load(Path(cause.reproducer, "model.onnx")).graph.node) == 2
    assert not np.isclose(np.load(Path(cause.reproducer, "inputs.npz"))["arr_0"], np.sin(0.731973)).any()
