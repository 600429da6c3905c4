"""`[session]`, `concurrency`, `[limits]` and lists in `dims`, through the Python package and the C API alike."""

import json

import onnx
import pytest

from tests.support.builds import patched_python
from tests.support.chain import suite_of
from tests.support.command import run
from tests.support.models import DOUBLE, write_model, write_suite
from tests.support.runtimes import cpu_python, extensions_python, new_library, old_library, python38

BRIEF = 'batches = 2\nthreads = 1\nproviders = "cpu"\n'
TOKENS = "g (float[N, length] x) => (float[N, length] y) { y = Relu(x) }"
FOLDED = "g (float[N, 4] x) => (float[N, 4] y) <float[1] a = {1}> { b = Neg(a) y = Add(x, b) }"
BACKENDS = {"python": lambda: f"python:{cpu_python()}", "c": lambda: f"lib:{new_library()}"}
_NOTING = """
def _init(self, path, options, *arguments, _real=InferenceSession.__init__, **keywords):
    seen = [options.inter_op_num_threads, options.execution_mode.name, options.enable_cpu_mem_arena]
    seen += [options.enable_mem_pattern, sorted(keywords["disabled_optimizers"])]
    if options.inter_op_num_threads:
        open(__file__ + ".json", "w").write(__import__("json").dumps(seen))
    _real(self, path, options, *arguments, **keywords)
InferenceSession.__init__ = _init
"""
_ONE_AT_A_TIME = """
import threading as _threading, time as _time
def _run(self, *arguments, _real=InferenceSession.run, _lock=_threading.Lock()):
    with {lock}:
        _time.sleep(0.004)
    return _real(self, *arguments)
InferenceSession.run = _run
"""


@pytest.fixture(params=BACKENDS)
def target(request):
    return f"--target={BACKENDS[request.param]()}"


def test_each_setting_reaches_the_session(tmp_path):
    table = 'inter_op_threads = 2\nexecution_mode = "parallel"\ncpu_mem_arena = false\nmem_pattern = false'
    own = 'session = { mem_pattern = true, disabled_optimizers = "ConstantFolding" }'
    suite = suite_of(tmp_path, f"{BRIEF}[session]\n{table}", double=(DOUBLE, own))
    outcome = run(suite, f"--target=python:{patched_python(cpu_python(), tmp_path / 'ort', _NOTING)}")
    assert outcome.code == 0
    seen = json.loads((tmp_path / "ort/onnxruntime/__init__.py.json").read_text())
    assert seen == [2, "ORT_PARALLEL", False, True, ["ConstantFolding"]]
    assert "mem_pattern" not in outcome.results[0]["session"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('config = { "session.load_model_format" = "ORT" }', "ORT model"),
        ('run_config = { "memory.enable_memory_arena_shrinkage" = "tape:0" }', "tape"),
        ('custom_ops = "target:/nowhere/libops.so"', "libops.so"),
    ],
)
def test_the_runtime_itself_sees_a_setting_and_refuses_a_wrong_one(tmp_path, target, setting, words):
    outcome = run(suite_of(tmp_path, f"{BRIEF}[session]\n{setting}", double=DOUBLE), target)
    assert (outcome.code, outcome.results[0]["status"]) == (1, "failed")
    assert words in json.dumps(outcome.findings("error"))


def test_every_setting_works_at_once_and_the_cpu_is_no_fallback_of_its_own(tmp_path, target):
    table = """inter_op_threads = 2
    execution_mode = "parallel"
    mem_pattern = false
    config = { "session.disable_cpu_ep_fallback" = true }
    run_config = { "memory.enable_memory_arena_shrinkage" = "cpu:0" }
    disabled_optimizers = ["ConstantFolding", "Pad_Fusion"]"""
    outcome = run(suite_of(tmp_path, f'{BRIEF}modes = ["host", "device"]\n[session]\n{table}', folded=FOLDED), target)
    assert (outcome.code, [result["status"] for result in outcome.results]) == (0, ["ok", "ok"])


@pytest.mark.parametrize("setting", ['config = { "session.disable_prepaking" = 1 }', 'disabled_optimizers = "PadFuse"'])
def test_a_name_that_the_runtime_would_ignore_is_refused(tmp_path, target, setting):
    outcome = run(suite_of(tmp_path, f"{BRIEF}[session]\n{setting}", double=DOUBLE), target)
    assert (outcome.code, outcome.codes("error")) == (1, ["setting-unknown"])


def test_a_release_without_the_layout_level_refuses_it(tmp_path):
    suite = suite_of(tmp_path, f'{BRIEF}optimisation = "layout"', double=DOUBLE)
    outcome = run(suite, f"--target=python:{python38()}")
    assert (outcome.code, "needs ONNX Runtime 1.23" in json.dumps(outcome.findings("error"))) == (1, True)


def test_a_c_api_that_cannot_disable_an_optimiser_says_so(tmp_path):
    suite = suite_of(tmp_path, f'{BRIEF}session.disabled_optimizers = "ConstantFolding"', double=DOUBLE)
    assert "disable_specified_optimizers" in run(suite, f"--target=lib:{old_library()}").said("setting-unknown")


def test_a_model_with_custom_operators_runs(tmp_path):
    (library,) = extensions_python().parents[1].glob("lib/*/site-packages/onnxruntime_extensions/_extensions*.so")
    header = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.contrib" : 1]>'
    write_model(tmp_path / "m.onnx", "g (string[N] x) => (string[N] y) { y = ai.onnx.contrib.StringUpper(x) }", header)
    text = f'{BRIEF}session.custom_ops = "target:{library}"\n[[models]]\npath = "m.onnx"'
    outcome = run(write_suite(tmp_path / "suite.toml", text), f"--target=python:{extensions_python()}")
    assert outcome.code == 0 and outcome.results[0]["first_values"]["y"].startswith("WORD")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cpu_mem_arena = false", "Move it under [session]"),
        ('session.custom_ops = "libops.so"', "inside the target"),
        ('session.config = "a=1"', "be a table, like config ="),
        ("limits.p95_ms = 3", "Did you mean"),
        ('concurrency = 2\nmodes = "cuda-graph"', "several callers"),
    ],
)
def test_a_wrong_key_names_its_line_and_the_fix(tmp_path, text, words):
    outcome = run(suite_of(tmp_path, text, double=DOUBLE))
    (finding,) = outcome.findings()
    assert outcome.code == 2 and ", line " in finding["message"] and words in finding["message"] + finding["fix"]


def test_a_list_in_dims_gives_a_case_for_each_size_of_the_models_that_have_it(tmp_path):
    outcome = run(suite_of(tmp_path, f"{BRIEF}together = true\ndims.length = [3, 5]", tokens=TOKENS, double=DOUBLE))
    cases = sorted((result["model"], result["dims"].get("length", 0)) for result in outcome.results)
    assert (outcome.code, cases) == (0, [("double", 0), ("tokens", 3), ("tokens", 5)])


def test_callers_share_a_session(tmp_path, target):
    outcome = run(suite_of(tmp_path, f"{BRIEF}concurrency = [1, 3]", double=DOUBLE), target)
    assert (outcome.code, [result["concurrency"] for result in outcome.results]) == (0, [1, 3])


@pytest.mark.slow
def test_a_build_that_serves_its_callers_one_at_a_time_is_slower_with_several(tmp_path):
    old, new = (
        patched_python(cpu_python(), tmp_path / name, _ONE_AT_A_TIME.format(lock=lock))
        for name, lock in {"old": "_threading.Lock()", "new": "_lock"}.items()
    )
    suite = suite_of(tmp_path, f"{BRIEF}concurrency = 4\nspeed = {{ threshold = 0.5 }}", double=DOUBLE)
    outcome = run(suite, f"--target=python:{new}", f"--against=python:{old}")
    assert (outcome.code, outcome.results[0]["speed"]) == (1, "slower")
    assert outcome.results[0]["items_per_s"] < 2 * 1000 / 4 * 1.5, "One call of two items ends every 4 ms at best."


def test_limits_hold_on_a_first_run(tmp_path):
    limits = "[limits]\np99_ms = 60_000\nhost_mb = 1\ngpu_mb = 1"
    suite = suite_of(tmp_path, BRIEF + limits, double=(DOUBLE, "limits = { items_per_s = 1e12 }"))
    outcome = run(suite)
    assert (outcome.code, outcome.codes("error")) == (1, ["over-limit", "over-limit"])
    said = outcome.said("over-limit")
    assert "host_mb of double is over" in said and "items_per_s of double is under" in said
    assert outcome.results[0]["p99_ms"]


def test_a_quote_in_a_nodes_name_fails_no_case(tmp_path):
    model = onnx.load(write_model(tmp_path / "m.onnx"))
    model.graph.node[0].name = 'say "twice"'
    onnx.save(model, tmp_path / "m.onnx")
    suite = write_suite(tmp_path / "suite.toml", f'{BRIEF}[[models]]\npath = "m.onnx"')
    assert run(suite, f"--target=python:{python38()}").code == 0
