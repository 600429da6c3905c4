"""The small model with which a provider is tried. A convolution needs cuDNN, and a matrix product cuBLAS.

It is written field by field, by the numbers of onnx.proto, since importing onnx would take a third of `doctor`'s time.
"""

import numpy as np

_FLOAT, _IR_VERSION, _OPSET = 1, 7, 13
FLAT, LEVEL = "flat", "level"
"""An input and its output. Every filter and column sums to 1, so a constant goes through unchanged."""


def convolution_model() -> bytes:
    """y = MatMul(Conv(x, kernel), weights), and the same from FLAT to LEVEL."""
    graph = _message(
        (1, _node("Conv", "x", "kernel", "features")),
        (1, _node("MatMul", "features", "weights", "y")),
        (1, _node("Conv", FLAT, "kernel", "flat_features")),
        (1, _node("MatMul", "flat_features", "weights", LEVEL)),
        (2, "convolution"),
        (5, _weights("kernel", (4, 3, 3, 3), summed=(1, 2, 3))),
        (5, _weights("weights", (14, 2), summed=(0,))),
        *((11, _value(name, 1, 3, 16, 16)) for name in ("x", FLAT)),
        *((12, _value(name, 1, 4, 14, 2)) for name in ("y", LEVEL)),
    )
    return _message((1, _IR_VERSION), (7, graph), (8, _message((2, _OPSET))))


def _node(operator: str, first: str, second: str, output: str) -> bytes:
    return _message((1, first), (1, second), (2, output), (4, operator))


def _weights(name: str, shape: tuple[int, ...], summed: tuple[int, ...]) -> bytes:
    drawn = np.random.RandomState(0).rand(*shape)
    values = (drawn / drawn.sum(summed, keepdims=True)).astype("<f4").tobytes()
    return _message(*((1, size) for size in shape), (2, _FLOAT), (8, name), (9, values))


def _value(name: str, *shape: int) -> bytes:
    dimensions = _message(*((1, _message((1, size))) for size in shape))
    return _message((1, name), (2, _message((1, _message((1, _FLOAT), (2, dimensions))))))


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    return b"".join(_field(number, value) for number, value in fields)


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
