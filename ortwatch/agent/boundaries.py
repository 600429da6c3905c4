"""Find where a model's answers turn: the values that it compares its inputs with, and its last activations.

The field numbers are those of onnx.proto.
"""

from __future__ import annotations

import math
import mmap
import os
import struct
from contextlib import contextmanager
from itertools import repeat
from typing import Iterator

from .frames import PIECE, Message
from .graph import read_graph
from .protobuf import Proto, field_header

_MOST_VALUES = 4096
"""For one attribute. A tree ensemble can have millions."""
_MOST_TENSOR_BYTES = 8 * _MOST_VALUES
_MOST_COPIED_BYTES = 512 << 20
_SPLITS = ("nodes_values", "nodes_values_as_tensor", "nodes_splits")
_KEYS = (
    *("membership_values", "threshold", "keys_floats", "keys_int64s", "keys_strings"),
    *("cats_int64s", "cats_strings", "pool_int64s", "pool_strings"),
)
_COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Clip", "Min", "Max")
_RESHAPING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_SELECTING = ("Gather", "Slice", "Split", "Concat", "ArrayFeatureExtractor")
_SATURATING = ("Sigmoid", "HardSigmoid", "Softmax", "Tanh", "Softsign")
_FORMATS = {1: ("f", 4), 11: ("d", 10), 6: ("i", 5), 7: ("q", 7), 10: ("e", 0)}
"""For each element type, its format in `raw_data`, and the field that otherwise holds its values."""


@contextmanager
def _opened(path: str) -> Iterator[tuple[mmap.mmap, Proto]]:
    """Give a model's bytes and its graph."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data, Proto(data, 0, len(data)).messages(7)[-1]


def thresholds(path: str) -> Message:
    """Return the numbers and strings that a model compares its inputs with, and a tree's numbers for each feature."""
    numbers: set[float] = set()
    strings: set[str] = set()
    by_feature: dict[int, set[float]] = {}
    with _opened(path) as (_, graph):
        constants = {tensor.text(8): tensor for tensor in graph.messages(5)}
        inputs = {value.text(1) for value in graph.messages(11)} - constants.keys()
        for node in graph.messages(1):
            op, operands = node.text(4), node.texts(1)
            attributes = {head.text(1): head for head in (each.head(_MOST_VALUES) for each in node.messages(5))}
            if op == "Constant" and "value" in attributes:
                constants.update((node.text(2), tensor) for tensor in attributes["value"].messages(5))
            elif op in (*_RESHAPING, *_SELECTING) and inputs.intersection(operands[:1]):
                inputs.update(node.texts(2))
            elif op in _COMPARING and inputs.intersection(operands):
                numbers.update(value for name in operands if name in constants for value in _in_tensor(constants[name]))
            for name in attributes.keys() & _KEYS:
                numbers.update(_in_attribute(attributes[name]))
                strings.update(attributes[name].texts(9))
            for name in attributes.keys() & _SPLITS:
                features = attributes.get("nodes_featureids")
                for feature, value in zip(
                    features.integers(8) if features else repeat(0), _in_attribute(attributes[name])
                ):
                    by_feature.setdefault(feature, set()).add(value)
    return {
        "numbers": _finite(numbers.union(*by_feature.values())),
        "by_feature": {feature: _finite(values) for feature, values in by_feature.items()},
        "strings": sorted(strings),
    }


def _finite(numbers: set[float]) -> list[float]:
    return sorted(filter(math.isfinite, numbers))


def _in_attribute(attribute: Proto) -> list[float]:
    in_tensors = [value for tensor in attribute.messages(5) for value in _in_tensor(tensor)]
    return [*_unpacked("f", attribute.raw(2) + attribute.raw(7)), *attribute.integers(8), *in_tensors]


def _in_tensor(tensor: Proto) -> list[float]:
    if (element := tensor.integer(2)) not in _FORMATS:
        return []
    code, field = _FORMATS[element]
    if raw := tensor.raw(9, _MOST_TENSOR_BYTES):
        return _unpacked(code, raw)
    return [*tensor.integers(field)] if code in "iq" else _unpacked(code, tensor.raw(field, _MOST_TENSOR_BYTES))


def _unpacked(code: str, data: bytes) -> list[float]:
    return list(struct.unpack_from(f"<{len(data) // struct.calcsize(code)}{code}", data))


def expose_logits(path: str, folder: str) -> Message:
    """Copy a model into a folder, with the tensor before each output's last activation as a further output.

    Return the copy's `path`, and for each new output which tensor it is, in words. A model that has no such tensor, or
    is very large, isn't copied.
    """
    files = [os.path.basename(path), *read_graph(path).external]
    sources = [os.path.join(os.path.dirname(path), name) for name in files]
    with _opened(path) as (data, graph):
        logits = _logits(graph)
        if not logits or sum(map(os.path.getsize, sources)) > _MOST_COPIED_BYTES:
            return {"path": None, "logits": {}}
        values = [field_header(1, len(name)) + name for name in map(str.encode, logits)]
        added = b"".join(field_header(12, len(value)) + value for value in values)
        start, end = graph.span
        before = data[: start - len(field_header(7, end - start))] + field_header(7, end - start + len(added))
        inside = (data[at : min(at + PIECE, end)] for at in range(start, end, PIECE))
        _write(os.path.join(folder, files[0]), iter([before]), inside, iter([added, data[end:]]))
    for name, source in zip(files[1:], sources[1:]):
        with open(source, "rb") as file:
            _write(os.path.join(folder, name), iter(lambda: file.read(PIECE), b""))
    return {"path": os.path.join(folder, files[0]), "logits": logits}


def _logits(graph: Proto) -> dict[str, str]:
    producers = {name: node for node in graph.messages(1) for name in node.texts(2)}
    outputs, logits = [value.text(1) for value in graph.messages(12)], {}
    for output in outputs:
        node = producers.get(output)
        while node and node.text(4) in _RESHAPING:
            node = producers.get(node.texts(1)[0])
        if node and node.text(4) in _SATURATING and (name := node.texts(1)[0]) in producers and name not in outputs:
            logits[name] = f"({output} before its {node.text(4)})"
    return logits


def _write(path: str, *parts: Iterator[bytes]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        for pieces in parts:
            file.writelines(pieces)
