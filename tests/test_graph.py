"""The Python API for one model."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from ortwatch import GraphError, load_graph
from ortwatch.agent.frames import Channel
from ortwatch.data.arrays import dtype_of
from tests.support.models import write_model
from tests.support.worker import processes_in, worker_in

TWO = """two (float[N, 4] a, float[N, 4] b) => (float[N, 4] less, int64[2] shape, seq(float[N, 4]) both) {
    less = Sub(a, b)  shape = Shape(a)  both = SequenceConstruct(a, b) }"""
X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "double" / "model.onnx")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for the files of graphs loaded from now on. It also marks their processes."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    with load_graph(write_model(tmp_path_factory.mktemp("two") / "two.onnx", TWO).read_bytes()) as graph:
        yield graph


def answer(graph, x=X):
    context = graph.init_execution_context()
    context.set_input(0, x)
    context.compute()
    return context.get_output(0).tolist()


def test_inputs_and_outputs_go_by_index_or_by_name(two):
    context = two.init_execution_context()
    context.set_input("b", X)
    context.set_input(0, 3 * X)
    context.compute()
    assert context.get_output(0).tolist() == context.get_output("less").tolist() == (2 * X).tolist()
    assert context.get_output(np.int64(1)).tolist() == [2, 4]


def test_a_context_keeps_its_own_copies_between_computations(two):
    context, given = two.init_execution_context(), X.copy()
    context.set_input("a", given)
    given[:] = 0
    for factor in (1, 2):
        context.set_input("b", np.asfortranarray(factor * X))
        context.compute()
        context.get_output("less")[:] = 7
        assert context.get_output("less").tolist() == (X - factor * X).tolist()


def test_threads_that_share_a_graph_each_get_their_own_answers(two):
    def work(number):
        context = two.init_execution_context()
        context.set_input("a", np.full((number, 4), number, np.float32))
        context.set_input("b", np.ones((number, 4), np.float32))
        context.compute()
        return context.get_output("less").tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == [[[number - 1] * 4] * number for number in range(200)]


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda context: context.compute(), "call set_input for 'a', 'b'"),
        (lambda context: context.set_input(2, X), r"no input at index 2\. It has 0 \(a\), 1 \(b\)"),
        (lambda context: context.set_input(-1, X), "no input at index -1"),
        (lambda context: context.set_input("c", X), "no input 'c'. Use one of: a, b"),
        (lambda context: context.set_input(0, [[1.0] * 4]), "must be a NumPy array, not list"),
        (lambda context: context.set_input(0, X.astype(float)), "is float32, and the array is float64"),
        (lambda context: context.set_input(0, X.T), r"has the shape \(N, 4\), and the array \(4, 2\)"),
        (lambda context: context.get_output(0), "until `compute` has succeeded"),
        (lambda context: context.get_output(3), "no output at index 3"),
        (lambda context: context.get_output("both"), "is a sequence, which is unsupported"),
    ],
)
def test_a_mistake_is_named(two, misuse, words):
    with pytest.raises(GraphError, match=words):
        misuse(two.init_execution_context())


def test_a_failed_computation_leaves_no_old_output_and_the_next_one_works(two):
    context = two.init_execution_context()
    context.set_input("a", X)
    context.set_input("b", X)
    context.compute()
    context.set_input("b", np.ones((3, 4), np.float32))
    with pytest.raises(GraphError, match=r"The computation failed: .*Sub"):
        context.compute()
    with pytest.raises(GraphError, match="no output until"):
        context.get_output(0)
    context.set_input("b", -X)
    context.compute()
    assert context.get_output(0).tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("declared", "given"),
    [("string[2]", np.array(["é", ""])), ("bfloat16[2]", np.array([1.5, -2], dtype_of(16))), ("bool", np.True_)],
)
def test_strings_scalars_and_types_that_numpy_lacks_go_through(tmp_path, declared, given):
    text = f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"
    with load_graph(write_model(tmp_path / "m.onnx", text)) as graph:
        assert answer(graph, given) == given.tolist()


def test_a_folders_model_is_loaded_with_its_external_weights_and_without_prefect(tmp_path):
    weighted = onnx.load(write_model(tmp_path / "model.onnx", "g (float[2, 4] x) => (float[2, 4] y) { y = Add(x, w) }"))
    weighted.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(weighted, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    program = """
import sys, numpy, ortwatch
context = ortwatch.load_graph(sys.argv[1]).init_execution_context()
context.set_input("x", numpy.ones((2, 4), "float32"))
context.compute()
print(context.get_output("y").sum(), sorted({"prefect", "onnxruntime"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "36.0 []\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"source": b"no model"}, "The data is not an ONNX model"),
        ({"source": b""}, "The data is empty"),
        ({"source": "."}, r"model\.onnx can't be read"),
        ({"source": "target:/nowhere.onnx"}, "/nowhere.onnx in the target can't be read"),
        ({"source": 7}, "from bytes or a path, not from int"),
        ({"execution_target": "tpu"}, "must be 'cpu' or 'gpu'"),
        ({"target": "nonsense"}, "is not a target"),
        ({"target": "python:/nowhere/python"}, "Can't start"),
    ],
)
def test_what_cant_be_loaded_is_refused_and_leaves_no_process(model, scratch, monkeypatch, arguments, words):
    monkeypatch.chdir(scratch)
    with pytest.raises(GraphError, match=words):
        load_graph(**{"source": model, **arguments})
    assert not processes_in(scratch)


def test_a_model_that_the_runtime_rejects_fails_at_load(tmp_path):
    with pytest.raises(GraphError, match="Nonesuch"):
        load_graph(write_model(tmp_path / "m.onnx", "g (float[1] x) => (float[1] y) { y = Nonesuch(x) }"))


def test_the_gpu_is_refused_by_a_cpu_build_and_by_a_gpu_build_that_sees_none(
    model, cpu_python, gpu122_python, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(GraphError, match=r"can't be used .* has only .*CPUExecutionProvider"):
        load_graph(model, "gpu", target=f"python:{cpu_python}")
    with pytest.raises(GraphError, match=r"can't be used .*(NVIDIA driver|CUDA_VISIBLE_DEVICES)"):
        load_graph(model, "gpu", target=f"python:{gpu122_python}")


def test_the_gpu_is_granted_only_to_a_model_whose_nodes_it_takes(model, webgpu_python, tmp_path):
    with load_graph(model, "gpu", target=f"python:{webgpu_python}") as graph:
        assert answer(graph) == (2 * X).tolist()
    cpu_only = write_model(tmp_path / "m.onnx", "g (float[N, 2, 2] x) => (float[N] y) { y = Det(x) }")
    with pytest.raises(GraphError, match=r"can't be used\. .*took no node") as refusal:
        load_graph(cpu_only, "gpu", target=f"python:{webgpu_python}")
    assert "timed" not in str(refusal.value)


def test_a_model_that_fails_on_generated_inputs_is_proved_on_the_first_real_ones(webgpu_python, tmp_path):
    text = "g (string[1] x) => (double[1] y) { y = Cast<to = 11>(x) }"
    with load_graph(write_model(tmp_path / "m.onnx", text), "gpu", target=f"python:{webgpu_python}") as graph:
        for _ in range(2):
            with pytest.raises(GraphError, match="took no node"):
                answer(graph, np.array(["1.5"]))


def test_a_crash_is_an_error_and_the_graph_works_afterwards(model, scratch):
    with load_graph(model) as graph:
        os.kill(worker_in(scratch), signal.SIGSEGV)
        with pytest.raises(GraphError, match="killed by SIGSEGV while running the model"):
            answer(graph)
        assert answer(graph) == (2 * X).tolist()


def test_an_interrupted_computation_doesnt_hand_its_answer_to_the_next(model, monkeypatch):
    def interrupt(channel):
        raise KeyboardInterrupt

    with load_graph(model) as graph:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Channel, "receive", interrupt)
            answer(graph, -X)
        assert answer(graph) == (2 * X).tolist()


def test_a_graph_lives_as_long_as_its_contexts_and_leaves_nothing_when_dropped(model, scratch):
    context = load_graph(model).init_execution_context()
    context.set_input(0, X)
    context.compute()
    assert processes_in(scratch)
    del context
    assert (processes_in(scratch), list(scratch.iterdir())) == ({}, [])


def test_a_closed_graph_says_so(model, scratch):
    with load_graph(model) as graph:
        context = graph.init_execution_context()
        context.set_input(0, X)
    assert not processes_in(scratch)
    with pytest.raises(GraphError, match="closed"):
        context.compute()


def test_a_fork_cant_use_or_end_a_graph_and_the_programs_end_leaves_nothing(model, scratch):
    program = """
import os, sys, numpy, ortwatch
context = ortwatch.load_graph(sys.argv[1]).init_execution_context()
context.set_input(0, numpy.ones((1, 4), "float32"))
if os.fork():
    os.wait()
try:
    context.compute()
    print(context.get_output(0).sum())
except ortwatch.GraphError as error:
    print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", program, model], text=True).splitlines()
    assert lines == ["A graph can't be used across a fork. Load one in each process.", "8.0"]
    assert (processes_in(scratch), list(scratch.iterdir())) == ({}, [])


def test_a_graph_runs_in_a_container(model, ort_image):
    with load_graph(model.read_bytes(), target=f"podman:{ort_image}") as graph:
        assert answer(graph) == (2 * X).tolist()


def test_a_graph_runs_on_a_bare_library(model, old_library):
    with load_graph(model, target=f"lib:{old_library}") as graph:
        assert answer(graph) == (2 * X).tolist()
