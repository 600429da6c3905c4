"""Reads what we need of an ONNX file: its signature, its external data and which of its nodes compute.

The numbers are those of the fields in onnx.proto.
"""

from __future__ import annotations

import mmap
import os
from typing import Iterator, NamedTuple

from .frames import Message
from .protobuf import Malformed, Proto, Truncated

_NOT_TENSORS = {4: "sequence", 5: "map", 8: "sparse tensor", 9: "optional"}
SHAPE_READERS = ("Shape", "Size")
_RANDOM = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Bernoulli")
_DATA_MAKERS = ("ConstantOfShape", *_RANDOM)
_HALVES = (10, 16)
_DOWNLOAD_AGAIN = "Copy or download the file again, and compare its size and hash with the original's."


class BadModel(Exception):
    def __init__(self, cause: str, fix: str, code: str = "model-file-invalid") -> None:
        super().__init__(cause)
        self.cause, self.fix, self.code = cause, fix, code


class Graph(NamedTuple):
    inputs: list[Message]
    outputs: list[Message]
    external: list[str]
    """The files that hold its weights, relative to its folder."""
    nodes: list[tuple[str, bool]]
    """Each node's name in a profile, and whether it computes on data rather than on shapes and constants."""
    half: bool
    """Whether it has 16-bit floating-point weights."""
    random: bool
    """Whether it draws random numbers."""


def read_graph(path: str) -> Graph:
    try:
        with open(path, "rb") as file:
            _refuse_lookalikes(file.read(64))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                graph = _read_model(Proto(data, 0, len(data)), starts_well=data[0] == 8)
    except OSError as error:
        raise BadModel(f"can't be read: {error.strerror}", "Check the path and its permissions.") from None
    for location in graph.external:
        _check_external(path, location)
    return graph


def _refuse_lookalikes(start: bytes) -> None:
    if not start:
        raise BadModel("is empty", _DOWNLOAD_AGAIN)
    if start.startswith(b"version https://git-lfs"):
        raise BadModel("is a Git LFS pointer, not the model", "Run `git lfs install && git lfs pull` in its clone.")
    if start[4:8] == b"ORTM":
        raise BadModel("is in the .ort format", "Name the .onnx file that it was converted from.", "unsupported")


def _read_model(model: Proto, starts_well: bool) -> Graph:
    try:
        graph = model.message(7)
        if graph is None or not model.messages(8):
            raise Truncated
        weights = _weight_names(graph)
        holders = [graph, *model.messages(25)]
        return Graph(
            inputs=[_value(value) for value in graph.messages(11) if value.text(1) not in weights],
            outputs=[_value(value) for value in graph.messages(12)],
            external=sorted({at for holder in holders for at in _locations(holder, 1 if holder is graph else 7)}),
            nodes=list(_classify(graph, set())),
            half=any(tensor.integer(2) in _HALVES for tensor in graph.messages(5)),
            random=any(node.text(4) in _RANDOM for node in graph.messages(1)),
        )
    except (Malformed, RecursionError) as error:
        if starts_well:
            cause = "is truncated: it ends" if isinstance(error, Truncated) else "is damaged: it stops making sense"
            raise BadModel(f"{cause} in the middle of the model", _DOWNLOAD_AGAIN) from None
        raise BadModel("is not an ONNX model", "Name an .onnx file, a folder of them, or a .toml suite.") from None


def _weight_names(graph: Proto) -> set[str]:
    sparse = [values for tensor in graph.messages(15) for values in tensor.messages(1)]
    return {tensor.text(8) for tensor in graph.messages(5) + sparse}


def _value(value: Proto) -> Message:
    kind = value.message(2)
    tensor = kind and kind.message(1)
    if tensor is None:
        names = (name for number, name in _NOT_TENSORS.items() if kind and kind.message(number))
        return {"name": value.text(1), "kind": next(names, "tensor"), "element": 0, "shape": None}
    shape = tensor.message(2)
    dims = shape and [_dimension(dim) for dim in shape.messages(1)]
    return {"name": value.text(1), "kind": "tensor", "element": tensor.integer(1) or 0, "shape": dims}


def _dimension(dim: Proto) -> int | str:
    size = dim.integer(1)
    return dim.text(2) if size is None or size < 0 else size


def _locations(holder: Proto, node_field: int) -> Iterator[str]:
    attributes = [attribute for node in holder.messages(node_field) for attribute in node.messages(5)]
    tensors = [tensor for attribute in attributes for tensor in attribute.messages(5, 10)]
    sparse = [tensor for attribute in attributes for tensor in attribute.messages(22)]
    if node_field == 1:
        tensors += holder.messages(5)
        sparse += holder.messages(15)
    for tensor in tensors + [part for each in sparse for part in each.messages(1, 2)]:
        if tensor.integer(14) == 1:
            yield from (entry.text(2) for entry in tensor.messages(13) if entry.text(1) == "location")
    for attribute in attributes:
        for subgraph in attribute.messages(6, 11):
            yield from _locations(subgraph, 1)


def _classify(graph: Proto, outer: set[str]) -> Iterator[tuple[str, bool]]:
    static = outer | _weight_names(graph) | {""}
    static.update(name for node in graph.messages(1) if node.text(4) == "Constant" for name in node.texts(2))
    # ONNX Runtime turns Constant nodes into weights, then names each unnamed node by its index.
    for index, node in enumerate(node for node in graph.messages(1) if node.text(4) != "Constant"):
        op = node.text(4)
        subgraphs = [subgraph for attribute in node.messages(5) for subgraph in attribute.messages(6, 11)]
        computes = op not in SHAPE_READERS and (
            op in _DATA_MAKERS or bool(subgraphs) or not static.issuperset(node.texts(1))
        )
        if not computes:
            static.update(node.texts(2))
        yield node.text(3) or f"{op}_{index}", computes
        for subgraph in subgraphs:
            yield from _classify(subgraph, static)


def _check_external(model: str, location: str) -> None:
    folder = os.path.dirname(os.path.abspath(model))
    # In a Hugging Face cache, the model and its weights are both links into one folder of blobs.
    allowed = [os.path.realpath(folder), os.path.dirname(os.path.realpath(model))]
    spelt_inside = not os.path.isabs(location) and ".." not in location.split("/") and "\0" not in location
    real = os.path.realpath(os.path.join(folder, location)) if spelt_inside else ""
    if not any(real.startswith(os.path.join(root, "")) for root in allowed):
        cause, fix = "which is outside its folder", "Save the model again with its weights beside it."
    elif not os.path.isfile(real):
        cause, fix = "which is missing", f"Copy that file into {folder}."
    else:
        with open(real, "rb") as file:
            if not file.read(64).startswith(b"version https://git-lfs"):
                return
        cause, fix = "which is a Git LFS pointer", "Run `git lfs install && git lfs pull` in its clone."
    raise BadModel(f"keeps its weights in {location!r}, {cause}", fix, "external-data-unavailable")
