"""Define how tensors are sent: as an ONNX element type, a shape and raw bytes."""

from __future__ import annotations

import json
import math
from typing import Any, Dict, NamedTuple, Sequence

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
"""Types that take a byte per element in an array. A tensor packs two into a byte, the first in its low half."""
ELEMENT_BY_NAME = {name: element for element, (name, _) in ELEMENTS.items()}

LAYOUT = " (layout)"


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


def of_array(array: Any) -> Tensor:
    """Convert one of NumPy's arrays."""
    if array.dtype.kind in "OU":
        return Tensor.of_strings(array.shape, array.ravel().tolist())
    return Tensor(ELEMENT_BY_NAME[array.dtype.name], array.shape, array.tobytes())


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


class Map(NamedTuple):
    keys: list[Any]
    """The keys, in ascending order."""
    values: Tensor


def flatten(name: str, value: Tensor | Map | list[Any] | None, element: int) -> Tensors:
    """Turn a sequence, map or optional output into two tensors, so that it can be compared like any other.

    The first has the output's name and all its values, with a map's in the order of their keys. The second has `LAYOUT`
    added to the name, and describes the keys and shapes in words. `element` is the type that the model declares for the
    values, which an empty output can't show.
    """
    items = value if isinstance(value, list) else [value]
    leaves = _leaves(value)
    element = leaves[0].element if leaves else element or FLOAT
    shapes = {tuple(leaf.shape) for leaf in leaves}
    if len(shapes) == 1:
        shape = [len(leaves), *shapes.pop()] if isinstance(value, list) else list(shapes.pop())
    else:
        shape = [sum(math.prod(leaf.shape) for leaf in leaves)]
    if element == STRING:
        values = Tensor.of_strings(shape, [string for leaf in leaves for string in leaf.strings()])
    else:
        values = Tensor(element, shape, b"".join(leaf.data for leaf in leaves))
    return {name: values, name + LAYOUT: Tensor.of_strings([len(items)], [_describe(item) for item in items])}


def _leaves(value: Tensor | Map | list[Any] | None) -> list[Tensor]:
    if isinstance(value, list):
        return [leaf for item in value for leaf in _leaves(item)]
    return [] if value is None else [value.values if isinstance(value, Map) else value]


def _describe(value: Tensor | Map | list[Any] | None) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_describe, value))}]"
    if isinstance(value, Map):
        return f"keys {json.dumps(value.keys, ensure_ascii=False)}"
    return "nothing" if value is None else f"shape {list(value.shape)}"
