"""A second opinion on ONNX's operator tests, which shares no code with ortwatch.

`python bare_ort.py FOLDER` prints a verdict for each test in the folder, as JSON. Its tolerance is the default of
ONNX's own test runner, for every type.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

RTOL, ATOL = 1e-3, 1e-7
FOUR_BITS = (TensorProto.UINT4, TensorProto.INT4)


def is_exotic(element):
    """NumPy has no such type, so ONNX Runtime's Python package takes and gives it only as bare memory."""
    return element >= TensorProto.BFLOAT16


def read(folder, role, values):
    tensors = [onnx.load_tensor(folder / f"{role}_{at}.pb") for at in range(len(values))]
    for tensor, value in zip(tensors, values, strict=True):
        if value.type.tensor_type.elem_type == TensorProto.BFLOAT16:  # onnx 1.17 saved these as uint16.
            tensor.data_type = TensorProto.BFLOAT16
    return {value.name: numpy_helper.to_array(tensor) for tensor, value in zip(tensors, values, strict=True)}


def to_value(array):
    tensor = numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_value(value):
    count, element = int(np.prod(value.shape())), value.element_type()
    size = (count + 1) // 2 if element in FOUR_BITS else count * helper.tensor_dtype_to_np_dtype(element).itemsize
    raw = ctypes.string_at(value.data_ptr(), size)
    return numpy_helper.to_array(TensorProto(data_type=element, dims=value.shape(), raw_data=raw))


def agrees(given, wanted):
    if given.shape != wanted.shape:
        return False
    if wanted.dtype == object:
        return given.tolist() == wanted.tolist()
    return np.allclose(given.astype(float), wanted.astype(float), rtol=RTOL, atol=ATOL, equal_nan=True)


def verdict(folder):
    graph = onnx.load(folder / "model.onnx").graph
    values = [*graph.input, *graph.output]
    if not all(value.type.HasField("tensor_type") for value in values):
        return "not tensors"
    sets = [
        (read(each, "input", graph.input), read(each, "output", graph.output))
        for each in folder.glob("test_data_set_*")
    ]
    assert sets, folder
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = ort.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
        if any(is_exotic(value.type.tensor_type.elem_type) for value in values):
            feeds = [{name: to_value(array) for name, array in inputs.items()} for inputs, _ in sets]
            answers = [list(map(from_value, session.run_with_ort_values(None, feed))) for feed in feeds]
        else:
            answers = [session.run(None, inputs) for inputs, _ in sets]
    except Exception as error:
        if "[ONNXRuntimeError]" not in str(error):  # Then it is this script that is wrong.
            raise
        return "failed"
    pairs = [
        pair
        for given, (_, wanted) in zip(answers, sets, strict=True)
        for pair in zip(given, wanted.values(), strict=True)
    ]
    return "match" if all(agrees(*pair) for pair in pairs) else "differ"


if __name__ == "__main__":
    ort.set_default_logger_severity(4)
    print(json.dumps({model.parent.name: verdict(model.parent) for model in Path(sys.argv[1]).glob("*/model.onnx")}))
