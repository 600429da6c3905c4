"""Another provider's outputs against the CPU's, on the real WebGPU provider."""

import numpy as np
import onnx
import onnx.parser

from tests.support.builds import patched_python
from tests.support.chain import measure
from tests.support.models import write_suite

QUANTISED = """<ir_version: 10, opset_import: ["" : 21]> g (float[N, 64] x) => (float[N, 16] y) {
    weights = DequantizeLinear <axis = 0, block_size = 32> (packed, scales)  y = MatMul(x, weights) }"""
WRONG_ON_WEBGPU = """
def _run(self, *arguments, _real=InferenceSession.run):
    is_wrong = "wrong" in self._model_path and "WebGpuExecutionProvider" in self.get_providers()
    return [output + is_wrong for output in _real(self, *arguments)]
InferenceSession.run = _run
"""


def test_a_quantised_model_may_match_the_unoptimised_graph_but_must_match_one_of_the_two(webgpu_python, tmp_path):
    # The CPU's optimiser fuses the two nodes into one that also rounds the input to 8 bits, which is 1% off.
    model, values = onnx.parser.parse_model(QUANTISED), np.random.default_rng(0).integers(-8, 8, 64 * 16)
    model.graph.initializer.append(onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [64, 16], values))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2, 16), np.float32), "scales"))
    for name in ("right", "wrong"):
        model.doc_string = name
        onnx.save(model, tmp_path / f"{name}.onnx")
    settings = 'providers = "webgpu"\nbatches = 8\ncauses.budget = 0\ntolerance = { atol = 1e-3, rtol = 0 }\n'
    suite = write_suite(tmp_path / "suite.toml", f'{settings}[[models]]\npath = "."')
    run = measure(suite, python=patched_python(webgpu_python, tmp_path / "build", WRONG_ON_WEBGPU))
    assert [(result.case.model, result.outputs) for result in run.results] == [("right", "match"), ("wrong", "differ")]
