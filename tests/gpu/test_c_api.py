"""The C API on a real GPU, through the library in this environment's onnxruntime-gpu wheel."""

import sys

import numpy as np
import pytest

from ortwatch.agent.backend import CPU, CUDA, TENSORRT
from ortwatch.targets.transport.agent import ChildFailed
from tests.support.models import write_model
from tests.support.runtimes import make_environment
from tests.support.worker import Worker, library_beside

pytestmark = pytest.mark.gpu

SQUARE = "square (float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }"
X = np.arange(16, dtype=np.float32).reshape(4, 4)
MODES = ["host", "device", "cuda-graph"]


@pytest.fixture
def worker():
    with Worker(sys.executable, library_beside(sys.executable)) as worker:
        worker.start()
        yield worker


@pytest.fixture
def square(tmp_path):
    return write_model(tmp_path / "square.onnx", SQUARE)


def providers_that_ran(worker):
    return {event["args"].get("provider") for event in worker.events()} - {None}


@pytest.mark.parametrize("mode", MODES)
def test_cuda_answers_for_each_new_feed_and_takes_the_nodes(worker, square, mode):
    options = {"enable_cuda_graph": "1"} if mode == "cuda-graph" else {}
    assert worker.open(square, CUDA, options, mode=mode, profile=True) == [CUDA, CPU]
    for feed in (X, X + 1, -X, X.T):
        np.testing.assert_array_equal(worker.run(x=feed)["y"], feed @ feed)
    assert providers_that_ran(worker) == {CUDA}


@pytest.mark.downloads
@pytest.mark.parametrize("mode", MODES)
def test_tensorrt_answers_for_each_new_feed_and_takes_the_nodes(tmp_path, mode):
    python = make_environment("onnxruntime-gpu[cuda,cudnn]==1.22.0", "tensorrt-cu12-libs==10.9.*")
    model = write_model(tmp_path / "square.onnx", SQUARE.replace("N", "4"))
    options = {"trt_cuda_graph_enable": "True"} if mode == "cuda-graph" else {}
    with Worker(python, library_beside(python)) as worker:
        worker.start()
        assert worker.open(model, TENSORRT, options, mode=mode, profile=True) == [TENSORRT, CUDA, CPU]
        for feed in (X, X + 1, -X, X.T):
            np.testing.assert_array_equal(worker.run(x=feed)["y"], feed @ feed)
        assert providers_that_ran(worker) == {TENSORRT}


@pytest.mark.parametrize("order", [1, -1])
def test_an_option_holds_whichever_others_come_with_it(worker, square, order):
    options = [("gpu_mem_limit", str(8 << 20)), ("use_tf32", "0")]
    worker.open(square, CUDA, dict(options[::order]))
    with pytest.raises(ChildFailed, match=r"(?i)memory"):
        worker.run(x=np.ones((2048, 2048), np.float32))


@pytest.mark.parametrize("options", [{"device_id": "99"}, {"no_such_option": "1"}])
def test_an_option_that_cuda_cant_honour_is_an_error(worker, square, options):
    with pytest.raises(ChildFailed, match=next(iter(options))):
        worker.open(square, CUDA, options)


def test_a_large_input_has_arrived_before_its_cuda_graph_is_replayed(worker, square):
    worker.open(square, CUDA, {"enable_cuda_graph": "1"}, mode="cuda-graph")
    for value in range(1, 6):
        assert (worker.run(x=np.full((4096, 4096), value, np.float32))["y"] == 4096 * value**2).all()


def test_an_output_that_the_cpu_makes_comes_back_in_the_mode_device(worker, tmp_path):
    graph = "g (float[N, N] x) => (float[N, N] y, int64[2] shape) { y = MatMul(x, x)  shape = Shape(y) }"
    worker.open(write_model(tmp_path / "m.onnx", graph), CUDA, mode="device")
    outputs = worker.run(x=X)
    assert (outputs["y"].tolist(), outputs["shape"].tolist()) == ((X @ X).tolist(), [4, 4])
