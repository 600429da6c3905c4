"""One set of promises, kept by the Python package and by the C API of the oldest and the newest library."""

import re
from itertools import pairwise

import numpy as np
import onnx
import pytest

from ortwatch.agent.backend import CPU, CUDA, TENSORRT, WEBGPU
from ortwatch.agent.c_api_table import FUNCTIONS
from ortwatch.agent.tensors import ELEMENTS, FOUR_BITS, STRING
from ortwatch.data.arrays import dtype_of
from ortwatch.targets.transport.agent import ChildFailed
from tests.support.models import write_model
from tests.support.runtimes import NEWEST, OLDEST_LIBRARY, cpu_python, portable_python, python38
from tests.support.worker import Worker, library_beside

BFLOAT16 = 16
MODES = ["host", "device", "cuda-graph", "alternating"]
X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture(scope="module", params=["package", "old_library", "new_library"])
def backend(request):
    if request.param == "package":
        worker = Worker(cpu_python())
    else:  # The oldest Python for one, and one with no NumPy for the other.
        python = python38() if request.param == "old_library" else portable_python() / "bin" / "python3"
        worker = Worker(python, request.getfixturevalue(request.param))
    with worker:
        yield worker


@pytest.fixture
def worker(backend):
    backend.start()
    return backend


def identity(path, element):
    x, y = (onnx.helper.make_tensor_value_info(name, element, None) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "same", [x], [y])
    opset = onnx.helper.make_opsetid("", 19 if element > BFLOAT16 else 17)
    onnx.save(onnx.helper.make_model(graph, ir_version=9, opset_imports=[opset]), path)
    return path


def test_a_runtime_describes_itself(worker):
    described = worker.environment
    assert described["onnxruntime"] == (OLDEST_LIBRARY if OLDEST_LIBRARY in str(worker.library) else NEWEST)
    assert CPU in described["providers"] and CUDA not in described["providers"]
    assert "build type=Release" in described["onnxruntime_build"]


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_answers_for_the_feed_that_it_was_last_given(worker, tmp_path, mode):
    assert worker.open(write_model(tmp_path / "m.onnx"), mode=mode) == [CPU]
    for feed in (X, X + 1, -X):
        np.testing.assert_array_equal(worker.run(x=feed)["y"], 2 * feed)


@pytest.mark.parametrize("mode", ["host", "device"])
def test_every_numeric_type_arrives_unchanged_in_any_shape(worker, tmp_path, mode):
    for element in set(ELEMENTS) - {STRING, *FOUR_BITS}:
        if element > BFLOAT16 and OLDEST_LIBRARY in str(worker.library):
            continue  # 8-bit floats came with 1.16.
        if element >= BFLOAT16 and mode == "device" and not worker.library:
            continue  # The package copies bound outputs back only as NumPy's own types.
        worker.open(identity(tmp_path / "m.onnx", element), mode=mode)
        for shape in [(2, 3), (), (0, 3)]:
            sent = (np.arange(np.prod(shape, dtype=int)) + 1).astype(dtype_of(element)).reshape(shape)
            got = worker.run(x=sent)["y"]
            assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, shape, sent.tobytes())


@pytest.mark.parametrize(("element", "name", "lowest"), [(21, "uint4", 0), (22, "int4", -8)])
def test_four_bit_integers_are_packed_as_the_runtime_packs_them(worker, tmp_path, element, name, lowest):
    if OLDEST_LIBRARY in str(worker.library):
        return  # They came later.
    graph = f"""g ({name}[3, 5] x, float[3, 5] f) => (float[3, 5] y, {name}[3, 5] z) <float one = {{1}}> {{
        y = DequantizeLinear(x, one)  z = QuantizeLinear<output_dtype = {element}>(f, one) }}"""
    worker.open(write_model(tmp_path / "m.onnx", graph, '<ir_version: 10, opset_import: ["" : 21]>'))
    values = np.arange(lowest, lowest + 15).reshape(3, 5)
    got = worker.run(x=values.astype(dtype_of(element)), f=values.astype(np.float32))
    assert got["y"].tolist() == got["z"].tolist() == values.tolist()


def test_strings_arrive_unchanged(worker, tmp_path):
    worker.open(identity(tmp_path / "m.onnx", STRING))
    strings = [["", "plain"], ["żółć 🙂", "a\0b" + "long" * 1000]]
    assert worker.run(x=np.array(strings, dtype=object))["y"].tolist() == strings


@pytest.mark.parametrize("mode", ["host", "device"])
def test_inputs_and_outputs_are_matched_by_name_and_an_output_that_is_not_asked_for_is_passed_over(
    worker, tmp_path, mode
):
    graph = """g (float[2, 4] a, float[2, 4] b) => (seq(float[2, 4]) both, float[2, 4] less, int64[2] shape) {
        both = SequenceConstruct(a, b)  less = Sub(a, b)  shape = Shape(a) }"""
    worker.open(write_model(tmp_path / "m.onnx", graph), mode=mode, outputs={"shape": 7, "less": 1}, containers=[])
    outputs = worker.run(b=X, a=3 * X)
    assert {name: array.tolist() for name, array in outputs.items()} == {"shape": [2, 4], "less": (2 * X).tolist()}


CONTAINERS = """g (float[2, 4] x) => (
    seq(float[2, 4]) same, seq(float) ragged, seq(int64) empty, seq(string) words, optional(float[2, 4]) some,
    optional(seq(float[2, 4])) many, seq(map(int64, float)) by_id, seq(map(string, float)) by_name, float[2, 4] y
) <int64[2] cut = {1, 3}, string[2] two = {"a", "b"}> {
    y = Neg(x)
    same = SequenceConstruct(x, y)
    ragged = SplitToSequence<axis = 1>(x, cut)
    empty = SequenceEmpty<dtype = 7>()
    words = SequenceConstruct(two, two)
    some = Optional(y)
    many = Optional(same)
    by_id = ai.onnx.ml.ZipMap<classlabels_int64s = [30, 2, -1, 4]>(x)
    by_name = ai.onnx.ml.ZipMap<classlabels_strings = ["é", "b", "a", "c"]>(x)
}"""
WITH_ML = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>'


@pytest.mark.parametrize("mode", MODES)
def test_sequences_maps_and_optionals_are_read_alike_however_often_they_are_run(worker, tmp_path, mode):
    worker.open(write_model(tmp_path / "m.onnx", CONTAINERS, WITH_ML), mode=mode, optimisation=0)
    worker.prepare(x=X + 1)
    worker.time(3)
    got = worker.run(x=X)
    assert {name: values.tolist() for name, values in got.items()} == {
        "y": (-X).tolist(),
        "same": [X.tolist(), (-X).tolist()],
        "same (layout)": ["shape [2, 4]"] * 2,
        "ragged": [0, 4, 1, 2, 3, 5, 6, 7],
        "ragged (layout)": ["shape [2, 1]", "shape [2, 3]"],
        "empty": [],
        "empty (layout)": [],
        "words": [["a", "b"]] * 2,
        "words (layout)": ["shape [2]"] * 2,
        "some": (-X).tolist(),
        "some (layout)": ["shape [2, 4]"],
        "many": [X.tolist(), (-X).tolist()],
        "many (layout)": ["shape [2, 4]"] * 2,
        "by_id": X[:, [2, 1, 3, 0]].tolist(),
        "by_id (layout)": ["keys [-1, 2, 4, 30]"] * 2,
        "by_name": X[:, [2, 1, 3, 0]].tolist(),
        "by_name (layout)": ['keys ["a", "b", "c", "é"]'] * 2,
    }
    assert (got["by_id"].dtype, got["empty"].dtype) == (np.float32, np.int64)


@pytest.mark.parametrize("mode", ["host", "device"])
def test_an_optional_may_hold_nothing(worker, tmp_path, mode):
    graph = "g (float[2, 4] x) => (optional(float[2]) none) { none = Optional<type = float[2]>() }"
    worker.open(write_model(tmp_path / "m.onnx", graph), mode=mode, has_optional=True)
    assert {name: values.tolist() for name, values in worker.run(x=X).items()} == {
        "none": [],
        "none (layout)": ["nothing"],
    }


def test_a_sequence_is_read_beside_a_type_that_numpy_lacks(worker, tmp_path):
    graph = "g (bfloat16[2, 4] x) => (seq(float[2, 4]) s) { f = Cast<to = 1>(x) s = SequenceConstruct(f) }"
    worker.open(write_model(tmp_path / "m.onnx", graph))
    assert worker.run(x=X.astype(dtype_of(BFLOAT16)))["s"].tolist() == [X.tolist()]


def test_feeds_of_different_shapes_take_turns_and_only_the_last_is_timed(worker, tmp_path):
    worker.open(write_model(tmp_path / "m.onnx"), mode="alternating", profile=True)
    worker.prepare(x=X[:1])
    worker.prepare(x=X)
    assert len(worker.time(5)) == 5
    assert [event["name"] for event in worker.events()].count("model_run") == 10


@pytest.mark.parametrize(("level", "operators"), [(0, ["Identity", "Relu"]), (99, ["Relu"])])
def test_the_profile_shows_what_the_optimisation_level_left_and_where_it_ran(worker, tmp_path, level, operators):
    graph = "g (float[N, 4] x) => (float[N, 4] y) { t = Identity(x)  y = Relu(t) }"
    worker.open(write_model(tmp_path / "m.onnx", graph), optimisation=level, profile=True)
    worker.run(x=X)
    ran = [event["args"] for event in worker.events() if event["name"].endswith("_kernel_time")]
    assert [(node["op_name"], node["provider"]) for node in ran] == [(op, CPU) for op in operators]


def test_a_session_has_the_threads_that_it_was_given_until_it_is_closed(worker, tmp_path):
    model = write_model(tmp_path / "m.onnx")
    worker.open(model, threads=1)
    alone = worker.status("Threads")
    worker.open(model, threads=5)
    worker.prepare(x=X)
    assert worker.status("Threads") == alone + 4
    worker.open(model, threads=3)
    assert worker.status("Threads") == alone + 2


@pytest.mark.parametrize("mode", ["host", "device", "cuda-graph"])
def test_memory_stays_level_over_many_runs_and_feeds(worker, tmp_path, mode):
    worker.open(write_model(tmp_path / "m.onnx"), mode=mode, threads=1)
    feed = X if mode == "cuda-graph" else np.ones((16_384, 4), np.float32)
    worker.prepare(x=X)

    def resident_after_work():
        for _ in range(40):
            worker.run(x=feed)
        worker.time(1, skip=50_000)
        return worker.status("VmRSS")

    # A leak takes 5 MB or more in every round. The heap also grows by itself, now and then and only so far, since
    # the pieces in which a feed arrives differ from run to run.
    growths = (after - before for before, after in pairwise(resident_after_work() for _ in range(8)))
    assert any(growth < 2_000 for growth in growths)  # kB


def test_a_model_that_is_refused_and_a_run_that_fails_raise_the_runtimes_own_words(worker, tmp_path):
    unknown = write_model(tmp_path / "bad.onnx", "g (float[1] x) => (float[1] y) { y = Nonesuch(x) }")
    with pytest.raises(ChildFailed, match=r"\[ONNXRuntimeError\] : 10 : INVALID_GRAPH : .*Nonesuch"):
        worker.open(unknown)
    worker.start()
    worker.open(write_model(tmp_path / "m.onnx"))
    with pytest.raises(ChildFailed, match=r"\[ONNXRuntimeError\] : 2 : INVALID_ARGUMENT : .*invalid dimensions"):
        worker.run(x=X.T)


@pytest.mark.parametrize("provider", [CUDA, TENSORRT, "NonesuchExecutionProvider"])
def test_a_provider_that_the_build_lacks_is_never_claimed(worker, tmp_path, provider):
    try:
        providers = worker.open(write_model(tmp_path / "m.onnx"), provider=provider)
    except ChildFailed as error:
        assert error.failure.kind == "raised"
    else:
        assert providers == [CPU]


@pytest.mark.parametrize(("provider", "library"), [(CUDA, "cuda"), (TENSORRT, "tensorrt")])
@pytest.mark.parametrize("options", [{}, {"device_id": "0"}])
def test_a_gpu_library_that_cant_use_its_provider_raises(gpu122_python, tmp_path, provider, library, options):
    with Worker(gpu122_python, library_beside(gpu122_python), CUDA_VISIBLE_DEVICES="") as worker:
        worker.start()
        assert provider in worker.environment["providers"]
        with pytest.raises(ChildFailed, match=f"(?i){library}"):
            worker.open(write_model(tmp_path / "m.onnx"), provider=provider, options=options)


def test_a_plugins_device_is_chosen_by_device_id(webgpu_python, tmp_path):
    with Worker(webgpu_python) as worker:
        worker.start()
        assert worker.open(write_model(tmp_path / "m.onnx"), WEBGPU, {"device_id": "0"})[0] == WEBGPU
        with pytest.raises(ChildFailed, match="has no device_id 9, only 0"):
            worker.open(tmp_path / "m.onnx", WEBGPU, {"device_id": "9"})


def test_a_library_takes_another_provider_by_name_with_its_options(openvino_python, tmp_path):
    provider, model = "OpenVINOExecutionProvider", write_model(tmp_path / "m.onnx")
    with Worker(openvino_python, library_beside(openvino_python)) as worker:
        worker.start()
        assert worker.open(model, provider, {"device_type": "CPU"}, mode="device", profile=True) == [provider, CPU]
        np.testing.assert_array_equal(worker.run(x=X)["y"], 2 * X)
        assert {event["args"].get("provider") for event in worker.events()} - {None} == {provider}
        with pytest.raises(ChildFailed, match="Failed to load provider OpenVINO"):
            worker.open(model, provider, {"num_of_threads": "many"})


@pytest.mark.parametrize(
    ("library", "preload", "words"),
    [
        ("libm.so.6", None, "not ONNX Runtime's library"),
        ("/nowhere/libonnxruntime.so", None, "No such file"),
        ("libonnxruntime.so", "torch", "is for ONNX Runtime's Python package"),
    ],
)
def test_a_library_that_cant_be_used_says_why(cpu_python, library, preload, words):
    with Worker(cpu_python, library) as worker, pytest.raises(ChildFailed, match=words):
        worker.start(preload)


def test_each_function_has_the_place_and_arguments_that_the_real_header_gives_it(old_library):
    (header,) = old_library.parents[1].glob("include/**/onnxruntime_c_api.h")
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(), flags=re.DOTALL)
    members = text.partition("struct OrtApi {")[2].partition("\n};")[0].split(";")[:-1]
    declared = {}
    for slot, member in enumerate(members):
        if found := re.search(r"ORT_CLASS_RELEASE\((\w+)\)", member):
            declared[f"Release{found[1]}"] = slot, 1
        elif found := re.search(r"ORT_API2_STATUS\((\w+)", member):
            declared[found[1]] = slot, member.count(",")
        else:
            name = re.search(r"ORT_API_CALL\* (\w+)", member)[1]
            declared[name] = slot, 0 if "(void)" in member else member.count(",") + 1
    assert {name: declared[name] for name in FUNCTIONS} == FUNCTIONS
