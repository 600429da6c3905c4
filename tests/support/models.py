"""Small real models and suites."""

import re

import numpy as np
import onnx
import onnx.parser

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
DOUBLE = "double_it (float[N, 4] x) => (float[N, 4] y) { y = Add(x, x) }"


def write_model(path, graph=DOUBLE, header=HEADER):
    """`graph` is in ONNX's textual syntax."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(header + graph), path)
    return path


def write_linked_model(folder, links, location="weights"):
    """A model with its weights at `location`. Each file or folder in `links` is then moved, and leaves a link."""
    model = onnx.parser.parse_model(HEADER + "g (float[N, 4] x) => (float[N, 4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(4, dtype=np.float32), "w"))
    (folder / location).parent.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=location, size_threshold=0)
    for name, destination in links.items():
        (folder / destination).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(folder / destination)
        (folder / name).symlink_to(destination)
    return folder / "model.onnx"


def write_suite(path, text):
    """A suite that is timed only briefly, and has no soak unless it asks for one."""
    soak = "" if re.search(r"(?m)^soak\b", text.partition("[[models]]")[0]) else "soak = 0\n"
    path.write_text(f"seconds = 0.005\nsamples = 3\n{soak}{text}")
    return path
