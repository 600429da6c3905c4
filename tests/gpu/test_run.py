"""Whole runs on a real NVIDIA GPU."""

import numpy as np
import pytest

from tests.support.chain import measure, suite_of
from tests.support.models import DOUBLE

pytestmark = pytest.mark.gpu

PRODUCT = "g (float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, x) }"


def test_cuda_is_measured_without_being_named(tmp_path):
    run = measure(suite_of(tmp_path, "batches = 1", a=DOUBLE))
    assert [(result.case.provider, result.status) for result in run.results] == [("cpu", "ok"), ("cuda", "ok")]


def test_a_cuda_graph_takes_each_new_input(tmp_path):
    rows = np.arange(39 * 4, dtype=np.float32).reshape(39, 4)
    np.save(tmp_path / "x.npy", rows)
    np.save(tmp_path / "y.npy", 2 * rows)
    model = DOUBLE, 'inputs.x = "x.npy"\nexpected.y = "y.npy"'
    run = measure(suite_of(tmp_path, 'providers = "cuda"\nmodes = "cuda-graph"\ntogether = true', a=model, b=model))
    assert [(result.outputs, result.max_abs_error) for result in run.results] == [("match", 0)] * 6


def test_tf32_is_allowed_for_and_can_be_turned_off(tmp_path):
    run = measure(suite_of(tmp_path, 'providers = "cuda"', on=PRODUCT, off=(PRODUCT, "options.cuda.use_tf32 = false")))
    on, off = run.results
    assert (on.outputs, off.outputs) == ("match", "match")
    if int(run.environment.gpus[0].capability.split(".")[0]) >= 8:
        assert on.max_abs_error > 5 * off.max_abs_error


def test_gpu_memory_holds_a_models_tensors(tmp_path):
    graph = "g (float[N, 1048576] x) => (float[N, 1] y) <int64[1] axes = {1}> { y = ReduceMax(x, axes) }"
    small, large = measure(suite_of(tmp_path, 'providers = "cuda"\nbatches = [1, 64]', a=graph)).results
    assert small.gpu_mb > 0
    assert large.gpu_mb - small.gpu_mb > 200


def test_the_libraries_that_were_loaded_have_versions(ztf):
    environment = measure(ztf / "models" / "btsbot-v1.0.1.onnx", providers=("cuda",), batches=(1,)).environment
    assert all(
        version and version[0].isdigit() for version in (environment.cuda, environment.cudnn, environment.driver)
    )


def test_an_operator_that_cuda_lacks_is_named(tmp_path):
    graph = "g (float[N, 3, 3] x) => (float[N] y) { s = MatMul(x, x) d = Det(s) y = Tanh(d) }"
    (result,) = measure(suite_of(tmp_path, 'providers = "cuda"\nbatches = 8', a=graph)).results
    assert (result.status, result.cpu_operators) == ("ok", {"Det": 1})


def test_an_option_that_cuda_rejects_fails_with_no_timing(tmp_path):
    rejected = DOUBLE, "options.cuda.no_such_option = 1"
    bad, good = measure(suite_of(tmp_path, 'providers = "cuda"\nbatches = 1', a=rejected, b=DOUBLE)).results
    assert (bad.status, bad.p50_ms, good.status) == ("failed", None, "ok")
