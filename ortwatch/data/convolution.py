"""The small model with which a provider is tried. A convolution needs cuDNN, and a matrix product cuBLAS."""

import numpy as np

_TEXT = """
<ir_version: 7, opset_import: ["" : 13]>
convolution (float[1, 3, 16, 16] x) => (float[1, 4, 14, 2] y) {
    features = Conv(x, kernel)
    y = MatMul(features, weights)
}
"""


def convolution_model() -> bytes:
    import onnx.parser

    model, random = onnx.parser.parse_model(_TEXT), np.random.RandomState(0)
    for name, shape in {"kernel": (4, 3, 3, 3), "weights": (14, 2)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.rand(*shape).astype(np.float32), name))
    return bytes(model.SerializeToString())
