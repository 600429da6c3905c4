"""What only a real GPU can settle of memory, start-up, throttling, profiles, tolerances and TensorRT's settings.

None of it needs a download or a container. The tests with `tensorrt` in their names need TensorRT 10 in this Python.
"""

import subprocess
import sys

import numpy as np
import pytest

from ortwatch.agent.backend import TENSORRT
from ortwatch.agent.libraries import pip_folders
from tests.support.builds import patched_python, with_each_session, wrong_by
from tests.support.chain import errors_of, measure, suite_of
from tests.support.driver import answer
from tests.support.models import DOUBLE, write_model
from tests.support.worker import Worker, library_beside

pytestmark = pytest.mark.gpu

ON_CUDA = 'providers = "cuda"\nbatches = 1\ncauses.budget = 0\n'
PRODUCT = "g (float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, x) }"
STATE = "from ortwatch.agent import nvidia\nresult = nvidia.describe()['gpus'][0]['uuid'], nvidia.state_reader(0)()"


def smi(uuid, *fields):
    command = ["nvidia-smi", f"--id={uuid}", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return [float(value) for value in subprocess.check_output(command, text=True).split(", ")]


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(pip_folders()), prepend=":")
    return lambda name, code="": patched_python(sys.executable, tmp_path / name, code)


def test_the_clock_power_and_temperature_are_nvidia_smis():
    uuid, state = answer(STATE)
    max_mhz, limit, celsius = smi(uuid, "clocks.max.sm", "power.max_limit", "temperature.gpu")
    assert 0 < state["mhz"] <= state["max_mhz"] == max_mhz
    assert 0 < state["watts"] < limit and state["celsius"] == pytest.approx(celsius, abs=10)


def test_the_memory_in_use_leaves_out_the_drivers_reserve():
    use = answer("from ortwatch.agent import nvidia\nresult = nvidia.use()")[0]
    assert use["used_mb"] == pytest.approx(smi(use["uuid"], "memory.used")[0], abs=64)


def test_a_case_carries_no_memory_of_the_one_before_it(tmp_path):
    large = "g (float[N, 67108864] x) => (float[N, 1] y) <int64[1] axes = {1}> { y = ReduceMax(x, axes) }"
    first, large, last = measure(suite_of(tmp_path, ON_CUDA, first=DOUBLE, large=large, last=DOUBLE)).results
    assert large.gpu_mb > first.gpu_mb + 200
    assert last.gpu_mb == pytest.approx(first.gpu_mb, abs=32)


def test_a_drift_of_one_percent_between_builds_differs_and_none_does_not(build, tmp_path):
    suite = suite_of(tmp_path, ON_CUDA + "speed = { budget = 0.01, gate = [] }", a=PRODUCT)
    against = f"python:{build('old')}"
    runs = [measure(suite, python=build(str(by), wrong_by(by)), against=against) for by in (0, 0.01)]
    assert [run.results[0].outputs for run in runs] == ["match", "differ"]


def test_blocking_launches_give_a_slowdown_to_its_operator(build, tmp_path):
    folded = """g (float[N, 4] x) => (float[N, 4] y) <int64[2] size = {2048, 2048}> {
        ones = ConstantOfShape <value = float[1] {0.0009765625}> (size)
        product = MatMul(ones, ones)  most = ReduceMax(product)  y = Add(x, most) }"""
    unoptimised = with_each_session("options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL")
    suite = suite_of(tmp_path, ON_CUDA + "options.cuda.use_tf32 = false", a=folded)
    (result,) = measure(suite, python=build("new", unoptimised), against=f"python:{build('old')}").results
    assert (result.speed, result.operators[0].op) == ("slower", "MatMul")


@pytest.mark.parametrize("through", ["python", "library"])
def test_tensorrt_in_a_cuda_graph_keeps_the_images_fp16_and_caches_its_engine(tmp_path, through):
    model, engines = write_model(tmp_path / "m.onnx", PRODUCT), tmp_path / "engines"
    library, written = library_beside(sys.executable) if through == "library" else None, []
    with Worker(sys.executable, library, ORT_TENSORRT_FP16_ENABLE="1") as worker:
        for rebuild in (False, False, True):
            worker.start()
            worker.open(model, TENSORRT, mode="cuda-graph", engines=str(engines), rebuild=rebuild)
            for value in (1, 2, 3):
                assert (worker.run(x=np.full((512, 512), value, np.float32))["y"] == 512 * value**2).all()
            (engine,) = engines.glob("*.engine")
            written.append(engine.stat().st_mtime_ns)
    assert "_fp16" in engine.name  # ONNX Runtime puts the precision there.
    assert written[0] == written[1] != written[2]


def test_tensorrt_starts_from_the_engines_that_the_target_ships(tmp_path, monkeypatch):
    suite, cache = suite_of(tmp_path, ON_CUDA.replace("cuda", "tensorrt"), a=PRODUCT), tmp_path / "cache"
    with Worker(sys.executable) as worker:
        worker.start()
        worker.open(tmp_path / "a.onnx", TENSORRT, engines=str(cache))
        worker.run(x=np.ones((512, 512), np.float32))
    (building,) = measure(suite).results
    monkeypatch.setenv("ORT_TENSORRT_ENGINE_CACHE_ENABLE", "1")
    monkeypatch.setenv("ORT_TENSORRT_CACHE_PATH", str(cache))
    (shipped,) = measure(suite).results
    assert 2 * (shipped.load_ms + shipped.first_ms) < building.load_ms + building.first_ms


def test_tensorrt_gets_a_verdict_on_a_harmless_rebuild(build, tmp_path):
    suite = suite_of(tmp_path, ON_CUDA.replace("cuda", "tensorrt"), a=PRODUCT)
    run = measure(suite, python=build("new", "REBUILT = True"), against=f"python:{build('old')}")
    assert not errors_of(run)
    assert (run.results[0].outputs, run.results[0].compared_by) == ("match", "pairs")
