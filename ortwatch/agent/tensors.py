"""Tensors as they travel: an ONNX element type, a shape and raw bytes."""

from __future__ import annotations

import json
import math
from typing import Dict, NamedTuple, Sequence

from .frames import Blob, Message

FLOAT, STRING = 1, 8
# ONNX's TensorProto.DataType: the name that NumPy or ml_dtypes gives it, and the bytes of one element.
ELEMENTS = {
    FLOAT: ("float32", 4),
    2: ("uint8", 1),
    3: ("int8", 1),
    4: ("uint16", 2),
    5: ("int16", 2),
    6: ("int32", 4),
    7: ("int64", 8),
    STRING: ("object", 8),
    9: ("bool", 1),
    10: ("float16", 2),
    11: ("float64", 8),
    12: ("uint32", 4),
    13: ("uint64", 8),
    16: ("bfloat16", 2),
    17: ("float8_e4m3fn", 1),
    18: ("float8_e4m3fnuz", 1),
    19: ("float8_e5m2", 1),
    20: ("float8_e5m2fnuz", 1),
    21: ("uint4", 1),
    22: ("int4", 1),
}
NOT_IN_NUMPY = (16, 17, 18, 19, 20, 21, 22)
FOUR_BITS = (21, 22)
"""An array gives each a byte. A tensor holds two in a byte, the first in its low half."""
ELEMENT_BY_NAME = {name: element for element, (name, _) in ELEMENTS.items()}


def byte_size(element: int, shape: Sequence[int]) -> int:
    count = math.prod(shape)
    return (count + 1) // 2 if element in FOUR_BITS else count * ELEMENTS[element][1]


class Tensor(NamedTuple):
    element: int
    shape: Sequence[int]
    data: Blob
    """Row-major elements, or for strings a JSON list."""

    @classmethod
    def of_strings(cls, shape: Sequence[int], strings: list[str]) -> Tensor:
        return cls(STRING, shape, json.dumps(strings).encode())

    def strings(self) -> list[str]:
        return list(json.loads(bytes(self.data)))


Tensors = Dict[str, Tensor]


def pack(tensors: Tensors) -> tuple[list[Message], bytes]:
    index = [
        {"name": name, "element": tensor.element, "shape": list(tensor.shape), "size": len(tensor.data)}
        for name, tensor in tensors.items()
    ]
    return index, b"".join(tensor.data for tensor in tensors.values())


def unpack(index: list[Message], blob: Blob) -> Tensors:
    tensors, rest = {}, memoryview(blob)
    for entry in index:
        tensors[entry["name"]] = Tensor(entry["element"], entry["shape"], rest[: entry["size"]])
        rest = rest[entry["size"] :]
    return tensors
