"""The agent's reader of ONNX files, with the onnx package as the reference."""

import os

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnx.numpy_helper import from_array

from ortwatch.agent.graph import BadModel, read_graph
from tests.support.models import write_model

POINTER = b"version https://git-lfs.github.com/spec/v1\n"
names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=6).filter(lambda name: name not in ("?", "-1"))
shapes = st.none() | st.lists(st.none() | st.integers(0, 1 << 40) | names, max_size=4)
signatures = st.dictionaries(names, st.tuples(st.integers(1, 23), shapes), max_size=4)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("graph") / "model.onnx"


def read(path, data):
    path.write_bytes(data)
    return read_graph(str(path))


def graph_of(tmp_path, text):
    return read_graph(str(write_model(tmp_path / "model.onnx", text)))


def serialised(inputs, outputs, weights=(), nodes=()):
    ins, outs = ([helper.make_tensor_value_info(name, *each[name]) for name in each] for each in (inputs, outputs))
    return helper.make_model(helper.make_graph(nodes, "g", ins, outs, weights)).SerializeToString()


def described(signature):
    return [
        {"name": name, "kind": "tensor", "element": kind, "shape": shape and ["" if d is None else d for d in shape]}
        for name, (kind, shape) in signature.items()
    ]


@given(signatures, signatures, st.integers(0, 2))
def test_a_signature_is_read_as_onnx_wrote_it_without_the_inputs_that_are_weights(scratch, inputs, outputs, count):
    weights = [from_array(np.ones(3), name) for name in list(inputs)[:count]]
    graph = read(scratch, serialised(inputs, outputs, weights))
    assert (graph.inputs, graph.outputs) == (described(inputs)[count:], described(outputs))


@given(signatures, st.data())
def test_a_model_that_is_cut_anywhere_is_called_truncated(scratch, inputs, data):
    whole = serialised(inputs, inputs)
    with pytest.raises(BadModel, match="is truncated"):
        read(scratch, whole[: data.draw(st.integers(1, len(whole) - 1))])


@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_model_is_refused_or_read_as_onnx_reads_it(scratch, changes):
    data = bytearray(write_model(scratch).read_bytes())
    for at, byte in changes:
        data[at % len(data)] = byte
    try:
        graph = read(scratch, data)
    except BadModel as error:
        assert error.cause and error.fix
        return
    try:
        theirs = onnx.load_from_string(bytes(data)).graph
    except Exception:  # It is stricter, and so is ONNX Runtime, which will say so.
        return
    assert len(graph.outputs) == len(theirs.output)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "is empty"), (POINTER, "Git LFS"), (b"<html>", "not an ONNX model"), (b"\0\0\0\0ORTM", ".ort format")],
)
def test_what_is_no_model_is_named(scratch, data, cause):
    with pytest.raises(BadModel, match=cause):
        read(scratch, data)


@pytest.mark.parametrize("name", ["absent", "", "nul\0"])
def test_what_cannot_be_opened_is_a_bad_model(tmp_path, name):
    with pytest.raises(BadModel, match="can't be read"):
        read_graph(os.path.join(tmp_path, name))


def test_dimensions_that_an_exporter_left_as_question_marks_are_unnamed(scratch):
    assert read(scratch, serialised({"x": (1, ["?", 3, "?", -1])}, {})).inputs[0]["shape"] == ["", 3, "", ""]


def test_shape_arithmetic_is_not_compute(tmp_path):
    text = """g (float[N, 4] x) => (float[N, 4] y) {
        [shape] s = Shape(x)
        [ones] o = ConstantOfShape<value = int64[1] {1}>(s)
        [sum] t = Add(o, o)
        [zeros] z = ConstantOfShape(s)
        c = Constant<value = float {1}>()
        y = Add(z, c)
    }"""
    assert dict(graph_of(tmp_path, text).nodes) == {
        "shape": False,
        "ones": False,
        "sum": False,
        "zeros": True,
        "Add_4": True,
    }


@pytest.mark.parametrize(
    ("body", "half", "random"),
    [
        ("r = Neg(x)", False, False),
        ("h = Cast<to = 10>(x) r = Cast<to = 1>(h)", True, False),
        ("r = RandomNormalLike(x)", False, True),
        ("r = Dropout(x)", False, False),
        ("p = Constant<value = float {0.5}>() t = Constant<value = bool {0}>() r = Dropout(x, p, t)", False, False),
        ("p = Constant<value = float {0.5}>() t = Constant<value = bool {1}>() r = Dropout(x, p, t)", False, True),
        ("p = Constant<value = float {0.5}>() r = Dropout(x, p, c)", False, True),
    ],
)
def test_half_precision_and_noise_are_seen_even_in_a_branch(tmp_path, body, half, random):
    branch = f"b () => (float[4] r) {{ {body} }}"
    text = f"g (bool c, float[4] x) => (float[4] y) {{ y = If<then_branch = {branch}, else_branch = {branch}>(c) }}"
    graph = graph_of(tmp_path, text)
    assert (graph.half, bool(graph.random_outputs)) == (half, random)


BRANCH = "b () => (float[4] p, float[4] q) { p = Neg(n) q = Neg(x) }"
BODY = "b (int64 i, bool go, float[4] p) => (bool on, float[4] q) { on = Identity(go) q = Add(p, n) }"
FUNCTION = """<domain: "own", opset_import: ["" : 17]>
pair (a, b) => (c, d) { c = Neg(a) d = Neg(b) }
<domain: "own", opset_import: ["" : 17]>
draw (a) => (c, d) { c = RandomNormalLike(a) d = Neg(a) }"""


@pytest.mark.parametrize(
    ("body", "random"),
    [
        ("y = Add(x, n) z = Neg(x)", ["y"]),
        ("y = Neg(x) z = Neg(x)", []),
        ("z = Neg(m) m = Neg(n) y = Neg(x)", ["z"]),
        (f"y, z = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)", ["y"]),
        (f"k = Cast<to = 9>(n) y, z = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(k)", ["y", "z"]),
        (f'y = Loop<body = {BODY}>("", c, x) z = Neg(x)', ["y"]),
        ("y, z = own.pair(x, n)", ["z"]),
        ("y, z = own.draw(x)", ["y"]),
    ],
)
def test_only_outputs_that_depend_on_a_random_operator_may_be_random(tmp_path, body, random):
    text = f"g (bool c, float[4] x) => (float[4] y, float[4] z) {{ n = RandomUniformLike(x) {body} }}"
    assert graph_of(tmp_path, text + FUNCTION).random_outputs == random


def with_weights_in(folder, location, in_node=False):
    weight = from_array(np.ones(25, np.float32), "w")
    onnx.external_data_helper.set_external_data(weight, location, offset=20, length=100)
    weight.ClearField("raw_data")
    parts = {"nodes": [helper.make_node("Constant", [], ["w"], value=weight)]} if in_node else {"weights": [weight]}
    return read(folder / "model.onnx", serialised({}, {"w": (1, [25])}, **parts))


@pytest.mark.parametrize("in_node", [False, True])
def test_external_data_is_found(tmp_path, in_node):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "w.bin").write_bytes(bytes(120))
    assert with_weights_in(tmp_path, "sub/w.bin", in_node).external == ["sub/w.bin"]


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../outside.bin", "outside its folder"),
        ("{root}/outside.bin", "outside its folder"),
        ("link.bin", "outside its folder"),
        ("absent.bin", "missing"),
        ("pointer.bin", "Git LFS pointer"),
        ("short.bin", "truncated: it has 119 bytes of 120"),
    ],
)
def test_external_data_must_be_whole_and_inside_the_models_folder(tmp_path, location, cause):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(bytes(120))
    (folder / "link.bin").symlink_to("../outside.bin")
    (folder / "pointer.bin").write_bytes(POINTER)
    (folder / "short.bin").write_bytes(bytes(119))
    with pytest.raises(BadModel, match=cause):
        with_weights_in(folder, location.format(root=tmp_path))
