"""Build the model that `doctor` ships. After changing it, run this file with Python to write the model again."""

import numpy as np
import onnx
import onnx.parser

from ortwatch.doctor.examination import convolution_model

TEXT = """
<ir_version: 7, opset_import: ["" : 13]>
convolution (float[1, 3, 16, 16] x, float[1, 3, 16, 16] flat) => (float[1, 4, 14, 2] y, float[1, 4, 14, 2] level) {
    features = Conv(x, kernel)
    y = MatMul(features, weights)
    flat_features = Conv(flat, kernel)
    level = MatMul(flat_features, weights)
}
"""


def build():
    """Every filter and column sums to 1, so a constant goes through unchanged."""
    model = onnx.parser.parse_model(TEXT)
    for name, shape, summed in [("kernel", (4, 3, 3, 3), (1, 2, 3)), ("weights", (14, 2), (0,))]:
        drawn = np.random.RandomState(0).rand(*shape)
        values = (drawn / drawn.sum(summed, keepdims=True)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def test_the_shipped_trial_model_is_valid_and_up_to_date():
    model = onnx.load_model_from_string(convolution_model())
    onnx.checker.check_model(model, full_check=True)
    assert model == build()


if __name__ == "__main__":
    onnx.save(build(), "ortwatch/data/convolution.onnx")
