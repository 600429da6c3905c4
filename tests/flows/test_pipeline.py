"""Whole runs on real runtimes. One run serves many tests, each of which looks at its own models."""

import os
import signal
import subprocess
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from ortwatch.report.document import run_document
from tests.support import command
from tests.support.chain import (
    errors_of,
    findings_of,
    measure,
    measure_wrapped,
    noted_calls,
    results_of,
    suite_of,
    wrap_runtime,
)
from tests.support.models import DOUBLE, write_model, write_suite

ROWS = np.arange(39 * 4, dtype=np.float32).reshape(39, 4) / 7
TYPES = {
    **{
        name: np.dtype(name)
        for name in ["float16", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"]
    },
    "float": np.float32,
    "double": np.float64,
    "string": str,
    "bfloat16": ml_dtypes.bfloat16,
    "float8e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "float8e5m2": ml_dtypes.float8_e5m2,
    "float8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
}
UNUSED_INPUT = "g (float[N, 4] x, float[N, 2] unused) => (float[N, 4] y) { y = Add(x, x) }"
ENDLESS = """g (float[N, 4] x) => (float[N, 4] y) {
    shape = Shape<end = 1>(x)
    eight = Constant<value = int64 {8}>()
    size = Squeeze(shape)
    go = Equal(size, eight)
    y = Loop("", go, x) <body = b (int64 i, bool c, float[N, 4] a) => (bool d, float[N, 4] z) {
        d = Identity(c)
        z = Neg(a)
    }>
}"""
PARTLY = """g (float[N, 3, 3] x) => (float[N] y) {
    square = MatMul(x, x)
    determinant = Det(square)
    y = Tanh(determinant)
}"""
WHOLLY = "g (float[N, 3, 3] x) => (float[N] y) { y = Det(x) }"
# The second half is what PyTorch exports for `expand`.
SHAPES = """g (float[N, 2, 3] x) => (float[N, 6] y, float[N, 2, 3] z)
<int64[1] zero = {0}, int64[1] rest = {-1}, int64[1] three = {3}, float[1] bias = {2}> {
    shape = Shape(x)
    batch = Gather(shape, zero)
    wanted = Concat<axis = 0>(batch, rest)
    t = Tanh(x)
    y = Reshape(t, wanted)
    ones = ConstantOfShape<value = int64[1] {1}>(three)
    minus = Mul(ones, rest)
    kept = Equal(shape, minus)
    sizes = Where(kept, ones, shape)
    z = Expand(bias, sizes)
}"""


def given(x, y):
    return f"inputs = {{ x = {x!r} }}\nexpected = {{ y = {y!r} }}"


def outputs_of(run, model):
    return {result.case.batch: result.outputs for result in results_of(run, model)}


def everywhere(verdict):
    return {1: verdict, 8: verdict, 32: verdict}


@pytest.fixture(scope="module")
def types(tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("types"), {}
    for name, dtype in TYPES.items():
        values = np.array([[1, 0, 2], [3, 4, 0]]).astype(dtype)
        onnx.save_tensor(from_array(values.astype(object) if dtype is str else values), folder / f"{name}.pb")
        np.save(folder / f"{name}.npy", values[::-1] if name != "float8e5m2" else values[::-1].view("V1"))
        graph = f"g ({name}[N, 3] x) => ({name}[N, 3] y) {{ y = Identity(x) }}"
        models[f"{name}_generated"] = graph
        models[f"{name}_same"] = graph, given(f"{name}.pb", f"{name}.pb")
        models[f"{name}_other"] = graph, given(f"{name}.npy", f"{name}.pb")
    return measure(suite_of(folder, "batches = 2\nthreads = 1", **models))


@pytest.mark.parametrize("name", TYPES)
def test_every_tensor_type_is_generated_read_and_compared(types, name):
    seen = [results_of(types, f"{name}_{kind}")[0] for kind in ("generated", "same", "other")]
    assert [(each.status, each.outputs) for each in seen] == [("ok", "unchecked"), ("ok", "match"), ("ok", "differ")]
    assert seen[1].first_values == {"y": "1" if name == "string" else 1}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checked")
    wrong, holed = 2 * ROWS, ROWS.copy()
    wrong[37, 2] += 1
    holed[20, 0] = np.nan
    for name, array in {"x": ROWS, "y": 2 * ROWS, "wrong": wrong, "holed": holed}.items():
        np.save(folder / f"{name}.npy", array)
    np.save(folder / "row.npy", ROWS[5])
    np.save(folder / "row_y.npy", 2 * ROWS[5])
    np.savez_compressed(folder / "both.npz", x=ROWS, y=2 * ROWS)
    fixed = DOUBLE.replace("N", "4")
    dropout = "g (float[N, 4] x, bool t) => (float[N, 4] y) <float p = {0.5}> { y = Dropout(x, p, t) }"
    suite = suite_of(
        folder,
        "threads = 1",
        right=(DOUBLE, given("x.npy", "y.npy")),
        archive=(DOUBLE, given("both.npz", "both.npz")),
        one_wrong=(DOUBLE, given("x.npy", "wrong.npy")),
        tolerated=(DOUBLE, given("x.npy", "wrong.npy") + "\ntolerance = { atol = 1.5 }"),
        tightened=(DOUBLE, given(1, 2.00001) + "\ntolerance = { atol = 0, rtol = 0 }"),
        nan=(DOUBLE, given("holed.npy", "y.npy")),
        one_row=(DOUBLE, given("row.npy", "row_y.npy")),
        fixed=(fixed, given("x.npy", "y.npy")),
        fixed_wrong=(fixed, given("x.npy", "wrong.npy")),
        fixed_one_row=(fixed, given("row.npy", "row_y.npy")),
        scalar=("g (float x) => (float y) { y = Neg(x) }", given(2.5, -2.5)),
        no_input=("g () => (float y) { y = Constant<value = float {3}>() }", "expected = { y = 3 }"),
        saturated=("g (float[N, 4] x) => (float[N, 4] y) { y = Sigmoid(x) }", given(50, 1)),
        sized=("g (float[N, length] x) => (int64 y) { y = Size(x) }", "batches = 2\ndims = { length = 21 }"),
        listed="g (float[N, 4] x) => (float[N, 4] y, seq(float[N, 4]) s) { y = Neg(x) s = SequenceConstruct(x) }",
        noisy="g (float[N, 4] x) => (float[N, 4] y) { y = RandomUniformLike(x) }",
        training=(dropout, "inputs = { t = true }"),
        serving=(dropout, "batches = 1\ninputs = { t = false }"),
        indexed="""g (int64[N, 9] token_type_ids, int64[N, 9] ids) => (float[N, 9] y, float[N, 9] z)
            <float[1] one = {0.5}, float[2] two = {0.2, 0.7}>
            { y = Gather(one, token_type_ids) z = Gather(two, ids) }""",
        moded=(UNUSED_INPUT, given("x.npy", "y.npy") + '\nmodes = ["device", "alternating", "cuda-graph"]'),
        only_eight="""g (float[N, 4] x) => (float[8, 4] y) <int64[2] s = {8, 4}> { y = Reshape(x, s) }""",
    )
    return measure(suite)


@pytest.mark.parametrize("model", ["right", "archive", "tolerated", "one_row"])
def test_right_answers_match_at_every_batch(checked, model):
    assert outputs_of(checked, model) == everywhere("match")
    assert not findings_of(checked, model)


def test_one_wrong_row_of_39_is_caught_at_every_batch_and_pointed_to(checked):
    assert outputs_of(checked, "one_wrong") == everywhere("differ")
    evidence = findings_of(checked, "one_wrong")["outputs-differ"].evidence
    assert evidence == "y[0, 2] is 42.8571 where it should be 43.8571, in the batch that starts at row 37"
    assert checked.exit_code == 1


def test_a_suite_can_tighten_the_tolerance(checked):
    assert outputs_of(checked, "tightened") == everywhere("differ")


def test_nan_where_a_number_is_expected_differs(checked):
    assert outputs_of(checked, "nan") == everywhere("differ")
    assert {result.max_abs_error for result in results_of(checked, "nan")} == {None}


def test_a_fixed_batch_runs_once_and_still_checks_every_sample(checked):
    assert outputs_of(checked, "fixed") == outputs_of(checked, "fixed_one_row") == {4: "match"}
    assert outputs_of(checked, "fixed_wrong") == {4: "differ"}


def test_scalars_and_models_without_inputs_run_once(checked):
    assert outputs_of(checked, "scalar") == outputs_of(checked, "no_input") == {1: "match"}


def test_a_saturated_match_is_a_warning(checked):
    assert outputs_of(checked, "saturated") == everywhere("match")
    assert findings_of(checked, "saturated")["outputs-saturated"].severity == "warning"


def test_dims_reach_the_model(checked):
    assert results_of(checked, "sized")[0].first_values == {"y": 42}


def test_a_sequence_is_read_and_only_outputs_that_vary_are_called_random(checked):
    assert list(results_of(checked, "listed")[0].first_values) == ["y", "s"]
    random = {title.split()[1] for each in checked.findings if each.code == "outputs-random" for title in each.cases}
    assert random == {"noisy", "training"}


def test_generated_integers_are_valid_indices(checked):
    assert [result.status for result in results_of(checked, "indexed")] == ["ok"] * 3


def test_each_mode_checks_every_sample_and_one_that_the_provider_lacks_is_skipped(checked):
    seen = {(result.case.mode, result.status, result.outputs) for result in results_of(checked, "moded")}
    assert seen == {("device", "ok", "match"), ("alternating", "ok", "match"), ("cuda-graph", "skipped", "unchecked")}


def test_a_batch_that_the_model_rejects_fails_alone(checked):
    statuses = {result.case.batch: result.status for result in results_of(checked, "only_eight")}
    assert statuses == {1: "failed", 8: "ok", 32: "failed"}


def test_a_case_has_every_figure_and_its_samples(checked):
    result = results_of(checked, "right")[1]
    samples = np.frombuffer(result.samples, "<f4")
    assert len(samples) >= 3
    assert result.p50_ms == pytest.approx(np.median(samples), 1e-4)
    assert 0 < result.steady_ms <= result.p50_ms
    assert result.items_per_s == pytest.approx(8000 / samples.mean(), 1e-4)
    assert min(result.load_ms, result.first_ms, result.host_mb, result.cpu_ms) > 0
    assert (result.device_share, result.gpu_mb) == (1, None)


def test_without_a_gpu_one_warning_says_why_cuda_was_skipped(checked):
    skipped = [finding.severity for finding in checked.findings if finding.code == "cuda-skipped"]
    assert skipped == ([] if checked.environment.gpus else ["warning"])


def with_external_weights(path):
    write_model(path, "g (float[N, 4] x) => (float[N, 4] y) { y = Mul(x, w) }")
    model = onnx.load(path)
    model.graph.initializer.append(from_array(np.full(4, 3, np.float32), "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)


def with_test_sets(folder, graph, *pairs):
    write_model(folder / "model.onnx", graph)
    for number, (x, y) in enumerate(pairs):
        (each := folder / f"test_data_set_{number}").mkdir()
        onnx.save_tensor(from_array(x), each / "input_0.pb")
        onnx.save_tensor(from_array(y), each / "output_0.pb")


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    with_external_weights(folder / "plain" / "model.onnx")
    with_external_weights(folder / "blobs" / "model.onnx")
    (snapshot := folder / "snapshots" / "main" / "linked").mkdir(parents=True)
    for name, blob in {"model.onnx": "1a2b", "weights.bin": "3c4d"}.items():
        (folder / "blobs" / name).rename(folder / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    with_test_sets(folder / "zoo" / "rows", DOUBLE, (ROWS[:1], 2 * ROWS[:1]), (ROWS[1:4], 2 * ROWS[1:4]))
    with_test_sets(folder / "zoo" / "second_wrong", DOUBLE, (ROWS[:1], 2 * ROWS[:1]), (ROWS[1:2], ROWS[1:2]))
    summed = "g (float[N, 4] x) => (float[1, 1] y) { y = ReduceSum(x) }"
    with_test_sets(folder / "zoo" / "whole", summed, (ROWS[:5], ROWS[:5].sum(keepdims=True)))
    write_model(folder / "é b" / "mon modèle.onnx")
    entries = [
        f'path = "plain"\n{given(2, 6)}',
        f'path = "snapshots/main"\n{given(2, 6)}',
        f'path = "target:{folder}/plain/model.onnx"\nname = "inside"\n{given(2, 6)}',
        f'path = "target:{folder}/absent.onnx"',
        'path = "zoo"',
        f"path = 'é b\\mon modèle.onnx'\n{given(2, 4)}",
    ]
    text = "threads = 1\n" + "".join(f"[[models]]\n{entry}\n" for entry in entries)
    return measure(write_suite(folder / "suite.toml", text))


@pytest.mark.parametrize("model", ["plain", "linked", "inside", "rows", "mon modèle"])
def test_external_data_caches_zoo_sets_and_models_in_the_target_are_run(layouts, model):
    assert outputs_of(layouts, model) == everywhere("match")


def test_every_zoo_set_is_checked(layouts):
    assert outputs_of(layouts, "second_wrong") == everywhere("differ")
    assert findings_of(layouts, "second_wrong")["outputs-differ"].evidence.endswith("in test_data_set_1")


def test_a_zoo_set_whose_rows_are_not_samples_is_run_as_it_is(layouts):
    assert outputs_of(layouts, "whole") == {5: "match"}


def test_a_model_that_the_target_lacks_fails_its_own_cases(layouts):
    assert {result.status for result in results_of(layouts, "absent")} == {"failed"}
    assert "absent.onnx in the target" in findings_of(layouts, "absent")["model-file-invalid"].message


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    suite = suite_of(
        tmp_path_factory.mktemp("settings"),
        "batches = 2\nthreads = 1",
        usual=DOUBLE,
        threaded=(DOUBLE, "threads = 4"),
        unoptimised=(DOUBLE, 'optimisation = "none"'),
        turns=(DOUBLE, 'batches = [2, 3]\nmodes = "alternating"'),
    )
    _, calls = measure_wrapped(suite)
    timed = [call for call in calls if call["timed"]]
    return {name: [call for call in timed if call["model"] == name] for name in {call["model"] for call in timed}}


def test_threads_are_really_started(settings):
    assert settings["threaded"][0]["threads"] - settings["usual"][0]["threads"] == 3


def test_the_optimisation_level_is_all_unless_the_suite_lowers_it(settings):
    assert [settings[name][0]["level"] for name in ("usual", "unoptimised")] == ["ORT_ENABLE_ALL", "ORT_DISABLE_ALL"]


def test_alternating_runs_the_batches_in_turn(settings):
    assert [call["batch"] for call in settings["turns"]][1:7] == [3, 2] * 3


def test_a_model_is_timed_alone_by_default(settings):
    assert {tuple(call["loaded"]) for call in settings["threaded"]} == {("threaded",)}


@pytest.fixture(scope="module", params=["false", "true"], ids=["apart", "together"])
def troubled(request, tmp_path_factory):
    suite = suite_of(
        tmp_path_factory.mktemp("troubled"),
        f"batches = [1, 8]\nthreads = 1\ntogether = {request.param}",
        before=(DOUBLE, given(1, 2)),
        segfaults=DOUBLE,
        endless=(ENDLESS, "timeout = 3"),
        floods=DOUBLE,
        aborts_on_load=DOUBLE,
        after=(DOUBLE, given(1, 2)),
    )
    return measure_wrapped(suite)[0]


def test_a_crash_or_a_hang_costs_one_case(troubled):
    failed = {(each.case.model, each.case.batch) for each in troubled.results if each.status != "ok"}
    assert failed == {("segfaults", 8), ("endless", 8), ("aborts_on_load", 1), ("aborts_on_load", 8)}
    assert outputs_of(troubled, "before") == outputs_of(troubled, "after") == {1: "match", 8: "match"}
    assert all((each.p50_ms is None) == (each.status == "failed") for each in troubled.results)
    assert troubled.exit_code == 1


def test_a_crash_is_told_with_its_signal_and_last_output_after_any_flood(troubled):
    finding = findings_of(troubled, "segfaults")["crashed"]
    assert finding.message == "The process was killed by SIGSEGV while running the model."
    assert finding.evidence.endswith("noise\nlast words")
    assert "SIGABRT while loading the model" in findings_of(troubled, "aborts_on_load")["crashed"].message


def test_a_hang_is_told_with_its_time_limit(troubled):
    assert "within 3 s" in findings_of(troubled, "endless")["hung"].message


def test_together_keeps_every_model_loaded_and_adds_them_up(tmp_path):
    settings = "batches = 2\nthreads = 1\ntogether = true\ncauses.budget = 0"
    run, calls = measure_wrapped(suite_of(tmp_path, settings, a=DOUBLE, b=DOUBLE))
    assert {tuple(call["loaded"]) for call in calls if call["timed"]} == {("a", "b")}
    assert len({call["pid"] for call in calls if call["timed"]}) == 1
    (total,) = run_document(run)["totals"]
    assert total["p50_ms"] == sum(result.p50_ms for result in run.results)
    assert total["load_ms"] == sum(result.load_ms for result in run.results)
    assert total["host_mb"] == max(result.host_mb for result in run.results)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_killed_controller_leaves_no_process_and_no_file(tmp_path):
    suite = suite_of(tmp_path, hangs_with_a_child=DOUBLE)
    (scratch := tmp_path / "tmp").mkdir()
    variables = os.environ | wrap_runtime(tmp_path) | {"TMPDIR": str(scratch)}
    with subprocess.Popen([*command.ORTWATCH, "run", "--direct", suite], env=variables) as controller:
        try:
            wait_for(lambda: noted_calls(tmp_path) or controller.poll() is not None)
            assert list(scratch.iterdir())
        finally:
            controller.send_signal(signal.SIGKILL)
    (call,) = noted_calls(tmp_path)
    wait_for(lambda: not any(is_running(call[role]) for role in ("supervisor", "pid", "child")))
    assert not list(scratch.iterdir())


def test_python_38_gets_the_same_inputs_and_gives_the_same_answers(python38, tmp_path):
    models = {
        "numbers": (UNUSED_INPUT, 'modes = ["host", "device"]'),
        "words": "g (string[N] x) => (string[N] y) { y = Identity(x) }",
        "brain": "g (float[N] x) => (bfloat16[N] y) { y = Cast<to = 16>(x) }",
    }
    suite = suite_of(tmp_path, "batches = 3", **models)
    old, new = measure(suite, python=python38), measure(suite)
    assert old.environment.python.startswith("3.8.")
    assert not errors_of(old)
    assert [(each.inputs_hash, each.first_values) for each in old.results] == [
        (each.inputs_hash, each.first_values) for each in new.results
    ]


@pytest.fixture(scope="module")
def webgpu(webgpu_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("webgpu")
    np.save(folder / "x.npy", ROWS)
    np.save(folder / "y.npy", 2 * ROWS)
    forced = "[first] t = Tanh(x) [second] y = Neg(t)"
    suite = suite_of(
        folder,
        'providers = "webgpu"\nbatches = 8\nmodes = ["host", "device"]',
        whole=(DOUBLE, given("x.npy", "y.npy")),
        unused=UNUSED_INPUT,
        partly=PARTLY,
        wholly=WHOLLY,
        shapes=(SHAPES, 'optimisation = "none"'),
        shapes_optimised=SHAPES,
        exacting=("g (float[N, 99] x) => (float[N, 99] y) { y = Tanh(x) }", "tolerance = { atol = 0, rtol = 0 }"),
        forced=(f"g (float[N, 4] x) => (float[N, 4] y) {{ {forced} }}", 'options.webgpu.forceCpuNodeNames = "second"'),
    )
    return measure(suite, python=webgpu_python)


@pytest.mark.parametrize("model", ["whole", "unused", "shapes", "shapes_optimised"])
def test_webgpu_takes_all_the_compute_though_shape_arithmetic_stays_on_the_cpu(webgpu, model):
    seen = [(each.case.mode, each.device_share, each.outputs) for each in results_of(webgpu, model)]
    assert seen == [("host", 1, "match"), ("device", 1, "match")]
    assert not findings_of(webgpu, model)


def test_a_model_that_partly_falls_back_is_timed_with_a_warning_that_names_the_operator(webgpu):
    seen = [(each.device_share, each.cpu_operators, each.outputs) for each in results_of(webgpu, "partly")]
    assert seen == [(0.6667, {"Det": 1}, "match")] * 2
    assert findings_of(webgpu, "partly")["cpu-node-fallback"].severity == "warning"


def test_a_model_that_wholly_falls_back_fails_with_no_timing(webgpu):
    assert [(each.status, each.p50_ms) for each in results_of(webgpu, "wholly")] == [("failed", None)] * 2
    assert "The CPU ran Det." in findings_of(webgpu, "wholly")["cpu-fallback"].message
    assert webgpu.exit_code == 1


def test_another_provider_is_checked_against_the_cpu(webgpu):
    assert outputs_of(webgpu, "exacting") == {8: "differ"}
    assert "differ from the CPU's" in findings_of(webgpu, "exacting")["outputs-differ"].message


def test_a_providers_options_reach_it(webgpu):
    assert results_of(webgpu, "forced")[0].cpu_operators == {"Neg": 1}


def test_openvino_fuses_a_model_into_one_node_and_has_all_of_it(openvino_python, tmp_path):
    settings = 'providers = "openvino"\nbatches = 2\nmodes = ["host", "device"]\n'
    halved = "g (float[N, 4] x) => (float[N, 4] y) { t = Tanh(x) y = Add(t, x) }"
    misnamed = halved, 'options.openvino.device_type = "NOTHING"'
    suite = suite_of(tmp_path, settings + 'options.openvino.device_type = "CPU"', a=halved, b=PARTLY, c=misnamed)
    run = measure(suite, python=openvino_python)
    assert [(each.device_share, each.outputs) for each in results_of(run, "a")] == [(1, "match")] * 2
    assert [(each.cpu_operators["Det"], each.outputs) for each in results_of(run, "b")] == [(1, "match")] * 2
    assert [(each.status, each.p50_ms) for each in results_of(run, "c")] == [("failed", None)] * 2


@pytest.mark.parametrize("runtime", ["gpu122_python", "cpu_python", None])
def test_cuda_that_was_asked_for_and_cannot_work_exits_1_with_no_timing(runtime, request, tmp_path):
    target = f"python:{request.getfixturevalue(runtime)}" if runtime else "local"
    flags = ["--provider", "cuda", "--provider", "cpu", "--batch", "1", "--target", target]
    outcome = command.run(suite_of(tmp_path, a=DOUBLE), *flags, CUDA_VISIBLE_DEVICES="")
    seen = {each["provider"]: (each["status"], each["p50_ms"] is None) for each in outcome.results}
    assert (outcome.code, seen) == (1, {"cuda": ("failed", True), "cpu": ("ok", False)})
    assert all(finding["fix"] for finding in outcome.findings("error"))


def test_the_ztf_models_give_the_published_score_for_every_alert(ztf, tmp_path):
    for name in ("models", "alerts"):
        (tmp_path / name).symlink_to(ztf / name)
    suite = write_suite(tmp_path / "quick.toml", (ztf / "alerts.toml").read_text())
    run = measure(suite, providers=("cpu",))
    assert [result.outputs for result in run.results] == ["match"] * 18
    assert max(result.max_abs_error for result in run.results) < 1e-5
    assert run.exit_code == 0


@pytest.mark.parametrize(
    ("entry", "code", "said"),
    [
        ('path = "pointer.onnx"', "model-file-invalid", "pointer.onnx is a Git LFS pointer"),
        ('path = "a.onnx"\ninputs = { x = "narrow.npy" }', "input-shape-mismatch", "narrow.npy has the shape (39, 3)"),
        ('path = "a.onnx"\n[[models]]\npath = "a.onnx"\nname = "b"\ninputs.X = 1', "input-name-mismatch", "line 9"),
        ('path = "a.onnx"\ndims = { length = 2 }', "bad-suite", "line 6: no model has a free dimension"),
    ],
)
def test_bad_input_exits_2_with_one_finding_whether_found_before_or_after_the_target_starts(
    tmp_path, entry, code, said
):
    write_model(tmp_path / "a.onnx")
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    np.save(tmp_path / "narrow.npy", ROWS[:, :3])
    (scratch := tmp_path / "tmp").mkdir()
    outcome = command.run(write_suite(tmp_path / "suite.toml", f"[[models]]\n{entry}"), TMPDIR=scratch)
    (finding,) = outcome.findings()
    assert (outcome.code, finding["code"]) == (2, code)
    assert said in finding["message"]
    assert not list(scratch.iterdir())
