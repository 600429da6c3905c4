"""Small real models and suites."""

import onnx
import onnx.parser

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
DOUBLE = "double_it (float[N, 4] x) => (float[N, 4] y) { y = Add(x, x) }"


def write_model(path, graph=DOUBLE, header=HEADER):
    """`graph` is in ONNX's textual syntax."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(header + graph), path)
    return path


def write_suite(path, text):
    """A suite that is timed only briefly."""
    path.write_text(f"seconds = 0.005\nsamples = 3\n{text}")
    return path
