"""Models with a real fault in them: ONNX Runtime 1.20.1 fuses a Pad into an AveragePool, and forgets its zeros."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.models import HEADER
from tests.support.runtimes import make_environment

GOOD, BAD = "1.19.2", "1.20.1"
IMAGE = "float[N, 2, 8, 8]"
PADS = "int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}"


def release(version: str) -> Path:
    return make_environment(f"onnxruntime=={version}")


def smoothing(source: str, result: str) -> str:
    return f"[border] padded = Pad({source}, pads)\n [smooth] {result} = AveragePool <kernel_shape = [3, 3]> (padded)\n"


SMOOTH = f"g ({IMAGE} x) => ({IMAGE} y) <{PADS}> {{ [act] a = Sin(x)\n {smoothing('a', 'b')} [last] y = Neg(b) }}"


def write_with_weights(path: Path, graph: str, external: bool = False, **weights: np.ndarray) -> Path:
    model = onnx.parser.parse_model(HEADER + graph)
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
    onnx.save(model, path, save_as_external_data=external, location="weights", size_threshold=64)
    return path


def write_inception(path: Path) -> Path:
    """Inception v2, from the onnx wheel, with seeded weights and one pool's padding as the nodes border and smooth."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_inception_v2.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    pools = [node for node in graph.node if node.op_type == "AveragePool"]
    nodes = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = weights.pop(node.input[0])
            is_matrix = len(shape) > 1
            values = random.normal(0, shape[1:].prod() ** -0.5, shape) if is_matrix else random.uniform(0.8, 1.2, shape)
            weights[node.output[0]] = values.astype(np.float32)
        elif node == pools[len(pools) // 2]:
            nodes.append(helper.make_node("Pad", node.input, ["padded"], "border", pads=[0, 0, 1, 1] * 2))
            nodes.append(helper.make_node("AveragePool", ["padded"], node.output, "smooth", kernel_shape=[3, 3]))
        else:
            nodes.append(node)
    (image,) = [value for value in graph.input if value.name not in {tensor.name for tensor in graph.initializer}]
    tensors = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "inception", [image], graph.output, tensors)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=model.opset_import), path)
    return path
