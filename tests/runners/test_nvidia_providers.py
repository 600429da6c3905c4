"""Whole runs on a stand-in driver and stand-in providers. tests/gpu/test_faults.py asks the same of real ones."""

import shutil

import pytest

from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.request import Request
from tests.support.builds import patched_python, with_each_session
from tests.support.chain import errors_of, findings_of, measure, results_of, suite_of
from tests.support.command import ortwatch
from tests.support.driver import StandInGpu, build_driver
from tests.support.models import DOUBLE
from tests.support.stand_in_providers import as_plugin, noted, with_stand_in_providers

ON_CUDA = 'providers = "cuda"\nthreads = 1\nbatches = 1\n'
ON_TENSORRT = ON_CUDA.replace("cuda", "tensorrt")
BRIEF_PAIRS = "speed = { budget = 0.01, gate = [] }\ncauses.budget = 0\n"
SLOW_CALLS = "time.sleep(0.05)"
"""Few of these fill a round, and two builds agree on them at once."""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), [StandInGpu("Stand-in 0"), StandInGpu("Stand-in 1")])


@pytest.fixture
def notes(tmp_path):
    return tmp_path / "notes.jsonl"


@pytest.fixture
def build(cpu_python, driver, notes, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def build(name, after_each_call="pass", code=""):
        return patched_python(cpu_python, tmp_path / name, code + with_stand_in_providers(notes, name, after_each_call))

    return build


def test_each_case_starts_cuda_in_a_process_of_its_own_and_has_only_its_own_memory(build, notes, tmp_path):
    python = build("new", "nvml.stand_in_use(int(session.name == 'b'), {'a': 900, 'b': 40}[session.name], 0, 0)")
    run = measure(suite_of(tmp_path, ON_CUDA, a=DOUBLE, b=(DOUBLE, "options.cuda.device_id = 1")), python=python)
    assert [(result.hardware, result.gpu_mb) for result in run.results] == [("Stand-in 0", 900), ("Stand-in 1", 40)]
    assert len({note["pid"] for note in noted(notes) if not note["profiled"]}) == 2


def test_models_that_are_loaded_together_have_the_memory_of_all_their_gpus(build, tmp_path):
    python = build("new", "nvml.stand_in_use(0, 900, 0, 0); nvml.stand_in_use(1, 40, 0, 0)")
    suite = suite_of(tmp_path, ON_CUDA + "together = true", a=DOUBLE, b=(DOUBLE, "options.cuda.device_id = 1"))
    assert [result.gpu_mb for result in measure(suite, python=python).results] == [940, 940]


def test_cuda_as_a_plugin_runs_on_the_device_that_was_named_and_doctor_finds_nothing_missing(build, tmp_path):
    python = build("new", "nvml.stand_in_use(session.device_id, 40, 0, 0)")
    as_plugin(python.parent)
    run = measure(suite_of(tmp_path, ON_CUDA, a=DOUBLE, b=(DOUBLE, "options.cuda.device_id = 1")), python=python)
    assert [(result.device_share, result.outputs, result.gpu_mb) for result in run.results] == [(1, "match", 40)] * 2
    doctor = ortwatch("doctor", f"--target=python:{python}", "--provider=cuda", "--json")
    assert doctor.code == 0 and not {"provider-not-in-build", "provider-library-missing"} & set(doctor.codes())


def test_a_run_says_for_which_cases_the_gpu_was_throttled_and_still_passes(build, tmp_path):
    python = build("new", "nvml.stand_in_throttle(0, 4 * (session.name == 'hungry'), 1200)")
    run = measure(suite_of(tmp_path, ON_CUDA, hungry=DOUBLE, modest=DOUBLE), python=python)
    (finding,) = [finding for finding in run.findings if finding.code == "gpu-throttled"]
    assert (run.exit_code, finding.cases) == (0, ("cuda hungry batch 1",))
    assert finding.evidence == "power cap, 1,200 of 1,980 MHz, 70 W, 83 C"


def test_an_engine_may_take_longer_than_the_timeout_to_build_and_that_time_is_reported(build, tmp_path):
    python = build("new", "time.sleep(2.1 * (session.calls == 1 and not session.profiled))")
    (result,) = measure(suite_of(tmp_path, ON_TENSORRT + "timeout = 2", a=DOUBLE), python=python).results
    assert result.status == "ok" and result.first_ms > 2000


def test_an_engine_that_ships_in_the_build_must_load_and_its_cache_is_left_alone(build, tmp_path, monkeypatch):
    (cache := tmp_path / "cache").mkdir()
    (cache / "stale.engine").write_text("from another TensorRT")
    monkeypatch.setenv("ORT_TENSORRT_ENGINE_CACHE_ENABLE", "1")
    monkeypatch.setenv("ORT_TENSORRT_CACHE_PATH", str(cache))
    run = measure(suite_of(tmp_path, ON_TENSORRT + "causes.budget = 0", stale=DOUBLE, new=DOUBLE), python=build("new"))
    assert (run.exit_code, [result.status for result in run.results]) == (1, ["failed", "ok"])
    assert [path.name for path in cache.iterdir()] == ["stale.engine"]


@pytest.mark.slow
def test_a_build_that_has_lost_its_shipped_engines_starts_slower_and_one_that_has_them_passes(build, tmp_path):
    building = "time.sleep(0.05 + 0.8 * (session.calls == 1 and session.engine['id'] != 'shipped'))"

    def shipping(name, engine):
        (cache := tmp_path / f"{name} cache").mkdir()
        (cache / f"{engine}.engine").write_text('{"id": "shipped"}')
        variables = f"ORT_TENSORRT_ENGINE_CACHE_ENABLE='1', ORT_TENSORRT_CACHE_PATH={str(cache)!r}"
        return build(name, building, f"__import__('os').environ.update({variables})\n")

    suite = suite_of(tmp_path, ON_TENSORRT + BRIEF_PAIRS, a=DOUBLE)
    against = f"python:{shipping('old', 'a')}"
    kept, lost = (measure(suite, python=shipping(name, name), against=against) for name in ("a", "other"))
    assert not errors_of(kept) and kept.results[0].first_ms < lost.results[0].first_ms
    (error,) = errors_of(lost)
    assert (lost.exit_code, error.code) == (1, "first-inference-slower") and "TensorRT engines" in error.fix


@pytest.mark.slow
def test_a_case_has_one_engine_in_each_build_though_both_were_given_one_cache(build, notes, tmp_path):
    settings = ON_TENSORRT.replace("batches = 1", "batches = [1, 2]") + "speed.threshold = 0.5\n"
    settings += f'options.tensorrt = {{ trt_engine_cache_enable = true, trt_engine_cache_path = "{tmp_path}" }}'
    old, new = build("old", SLOW_CALLS), build("new", SLOW_CALLS)
    run = measure(suite_of(tmp_path, settings, a=DOUBLE), python=new, against=f"python:{old}")
    assert [(result.speed, result.compared_by) for result in run.results] == [("same", "pairs")] * 2
    timed = [note for note in noted(notes) if not note["profiled"]]
    assert all(note["engine"][key] == note[key] for note in timed for key in ("build", "batch"))
    assert len(timed) >= 16 and len({note["engine"]["id"] for note in timed}) == 4


@pytest.mark.slow
def test_an_unlucky_engine_raises_no_alarm(build, tmp_path):
    first = tmp_path / "first engine"
    unlucky = f"""path = __import__("pathlib").Path({str(first)!r})
    session.profiled or path.exists() or path.write_text(session.engine["id"])
    time.sleep(0.15 if path.exists() and path.read_text() == session.engine["id"] else 0.05)"""
    suite = suite_of(tmp_path, ON_TENSORRT + "speed.threshold = 0.5", a=DOUBLE)
    run = measure(suite, python=build("new", unlucky), against=f"python:{build('old', SLOW_CALLS)}")
    assert (run.exit_code, run.results[0].speed) == (0, "same")


@pytest.mark.slow
def test_two_builds_on_one_gpu_may_differ_only_as_far_as_the_references_own_rounding_explains(build, notes, tmp_path):
    # Every factor is within the 2% that CUDA may differ from the CPU.
    repeated = f"""open({str(notes)!r}).read().count('"old", "model": "varies"') > 2"""
    old = f"outputs[0] *= {{'exact': 1, 'rounds': 0.995, 'varies': 1.005 if {repeated} else 1}}[session.name]"
    suite = suite_of(tmp_path, ON_CUDA + BRIEF_PAIRS, exact=DOUBLE, rounds=DOUBLE, varies=DOUBLE)
    new = build("new", f"outputs[0] *= 1.01; {SLOW_CALLS}")
    run = measure(suite, python=new, against=f"python:{build('old', f'{old}; {SLOW_CALLS}')}")
    assert [result.outputs for result in run.results] == ["differ", "match", "match"]
    assert [error.code for error in errors_of(run)] == ["outputs-differ"]


@pytest.mark.slow
def test_edge_inputs_are_held_as_close_unless_the_reference_rounds_them_as_badly(build, tmp_path):
    on_edges = "outputs[0] *= {} if (outputs[0] < 0).any() else 1; " + SLOW_CALLS
    old = build("old", on_edges.format("{'exact': 1, 'rounds': 0.995}[session.name]"))
    suite = suite_of(tmp_path, ON_CUDA + "soak = 0.1\n" + BRIEF_PAIRS, exact=DOUBLE, rounds=DOUBLE)
    run = measure(suite, python=build("new", on_edges.format(1.01)), against=f"python:{old}")
    assert [result.outputs for result in run.results] == ["differ", "match"]


@pytest.mark.slow
def test_stored_outputs_are_held_as_close_when_their_build_is_gone(build, tmp_path):
    suite = suite_of(tmp_path, ON_CUDA + BRIEF_PAIRS, exact=DOUBLE, rounds=DOUBLE, same=DOUBLE)

    def run(name, factors):
        python = build(name, f"outputs[0] *= {factors}.get(session.name, 1)")
        done = Pipeline().run(Request((str(suite),), f"python:{python}", db=str(tmp_path / "history.db"), track="app"))
        shutil.rmtree(python.parent)
        return done

    assert run("old", {"rounds": 0.995}).exit_code == 0
    rebuilt = run("new", {"exact": 1.01, "rounds": 1.01})
    assert "baseline-unavailable" in [finding.code for finding in rebuilt.findings]
    assert (rebuilt.exit_code, [result.outputs for result in rebuilt.results]) == (1, ["differ", "match", "match"])


@pytest.mark.slow
def test_a_build_that_throttles_the_gpu_by_itself_is_timed_alone_and_its_operators_are_named(build, notes, tmp_path):
    folded = """g (float[N, 4] x) => (float[N, 4] y) <int64[2] size = {600, 600}> {
        ones = ConstantOfShape <value = float[1] {0.001}> (size)
        product = MatMul(ones, ones)  mean = ReduceMean(product)  y = Add(x, mean) }"""
    unoptimised = with_each_session("options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL")
    new = build("new", "nvml.stand_in_throttle(0, 4, 1200)", unoptimised)
    suite = suite_of(tmp_path, ON_CUDA + "causes.budget = 0", a=folded)
    run = measure(suite, python=new, against=f"python:{build('old')}")
    findings, (result,) = findings_of(run, "a"), results_of(run, "a")
    assert (run.exit_code, result.speed, result.operators[0].op) == (1, "slower", "MatMul")
    assert "throttles the GPU" in findings["timed-apart"].message and "untried" in findings["slower"].message
    sessions = [(note["profiled"], note["blocking"]) for note in noted(notes)]
    assert sessions.count((True, "1")) == 2 and (False, "1") not in sessions
