"""The thresholds and last activations that the agent reads from a model's file."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ortwatch.agent.boundaries import expose_logits, thresholds
from tests.support.models import write_model


def saved(path, *nodes):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 2]) for name in "xy")
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y])), path)
    return str(path)


def test_only_constants_that_an_input_is_compared_with_are_thresholds(tmp_path):
    graph = """g (float[N] x, int64[N] i) => (bool[N] a, bool[N] b, bool[N] c) <float low = {-2.5}, int64 k = {-7}> {
        same = Identity(x)
        a = Less(same, low)
        b = Equal(i, k)
        sine = Sin(x)
        half = Constant <value = float {0.5}> ()
        c = Greater(sine, half)
    }"""
    assert thresholds(str(write_model(tmp_path / "m.onnx", graph)))["numbers"] == [-7, -2.5]


def test_a_tree_has_thresholds_for_each_feature_and_an_encoder_has_its_keys(tmp_path):
    splits = numpy_helper.from_array(np.array([1.5, np.inf, 9]))
    old = helper.make_node("TreeEnsembleRegressor", ["x"], ["a"], nodes_featureids=[0, 1], nodes_values=[3.0, 4.0])
    new = helper.make_node("TreeEnsemble", ["x"], ["b"], nodes_featureids=[1, 1, 0], nodes_splits=splits)
    words = helper.make_node("LabelEncoder", ["s"], ["y"], keys_strings=["cat", "dog"])
    assert thresholds(saved(tmp_path / "m.onnx", old, new, words)) == {
        "numbers": [1.5, 3, 4, 9],
        "by_feature": {0: [3, 9], 1: [1.5, 4]},
        "strings": ["cat", "dog"],
    }


def test_the_copy_with_logits_differs_only_in_that_output_and_has_its_weights(tmp_path):
    path = write_model(
        tmp_path / "m.onnx", "g (float[N, 4] x) => (float[N, 4] y) { a = Add(x, w)\n b = Softmax(a)\n y = Identity(b) }"
    )
    model = onnx.load(path)
    model.graph.initializer.append(numpy_helper.from_array(np.arange(4, dtype="f"), "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    reply = expose_logits(str(path), str(tmp_path / "copy"))
    wanted = onnx.load(path)
    wanted.graph.output.add(name="a")
    assert (onnx.load(reply["path"]), reply["logits"]) == (wanted, {"a": "(y before its Softmax)"})


def test_a_model_with_no_last_activation_is_not_copied(tmp_path):
    assert expose_logits(str(write_model(tmp_path / "m.onnx")), str(tmp_path / "copy"))["logits"] == {}
    assert not (tmp_path / "copy").exists()
