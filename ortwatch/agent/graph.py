"""Read an ONNX file's inputs, outputs and external data, and find which nodes compute and which outputs are random.

The field numbers are those of onnx.proto.
"""

from __future__ import annotations

import mmap
import os
from typing import Iterator, NamedTuple

from .frames import Message
from .protobuf import Malformed, Proto, Truncated

GENERATORS = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Bernoulli")
_RANDOM = (*GENERATORS, "Sampling")
_TRAINING_MODE = {"Dropout": 2, "BitmaskDropout": 2, "BiasDropout": 4, "BitmaskBiasDropout": 4}
"""The index of the input that makes each of these operators random, unless it is false."""

_NOT_TENSORS = {4: "sequence", 5: "map", 8: "sparse tensor", 9: "optional"}
SHAPE_READERS = ("Shape", "Size")
_HALVES = (10, 16)
_INT64 = 7
_LISTS = {7, 8, 9}
_NO_NAMES = ("?", "None", "-1")
"""Placeholders that some exporters give to every free dimension, even to those of different sizes."""
LFS_POINTER = b"version https://git-lfs"
LFS_FIX = "Run `git lfs install && git lfs pull` in its clone."
_DOWNLOAD_AGAIN = "Copy or download the file again, and compare its size and hash with the original's."


class BadModel(Exception):
    """A model's file can't be used. `cause` completes a sentence that starts with the file's name."""

    def __init__(self, cause: str, fix: str, code: str = "model-file-invalid") -> None:
        super().__init__(cause)
        self.cause, self.fix, self.code = cause, fix, code


class Graph(NamedTuple):
    inputs: list[Message]
    outputs: list[Message]
    external: list[str]
    """The files that hold the model's weights, relative to its folder."""
    nodes: list[tuple[str, bool]]
    """Each node's name in a profile, and whether it computes on data rather than on shapes and constants."""
    half: bool
    """Whether the model computes in 16-bit floating point."""
    random_outputs: list[str]
    """The outputs that depend on a random operator."""


def read_graph(path: str) -> Graph:
    try:
        with open(path, "rb") as file:
            _refuse_other_formats(file.read(64))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                graph, sizes = _read_model(Proto(data, 0, len(data)), starts_like_onnx=data[0] == 8)
    except (OSError, ValueError) as error:
        raise BadModel(f"can't be read: {_reason(error)}", "Check the path and its permissions.") from None
    for location, size in sizes.items():
        _check_external(path, location, size)
    return graph


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _refuse_other_formats(start: bytes) -> None:
    if not start:
        raise BadModel("is empty", _DOWNLOAD_AGAIN)
    if start.startswith(LFS_POINTER):
        raise BadModel("is a Git LFS pointer, not the model", LFS_FIX)
    if start[4:8] == b"ORTM":
        raise BadModel("is in the .ort format", "Name the .onnx file that it was converted from.", "unsupported")


def _read_model(model: Proto, starts_like_onnx: bool) -> tuple[Graph, dict[str, int]]:
    """Return the graph, and the least size that each file of external data must have."""
    try:
        graph = model.message(7)
        if graph is None or not model.messages(8):
            raise Truncated
        weights = _weight_names(graph)
        inputs = [_value(value) for value in graph.messages(11) if value.text(1) not in weights]
        in_functions = [node for function in model.messages(25) for node in function.messages(7)]
        nodes = list(_with_inner_nodes(graph.messages(1) + in_functions))
        tensors = _tensors(graph, nodes)
        elements = [value["element"] for value in inputs] + [tensor.integer(2) for tensor in tensors]
        elements += [to.integer(3) for node in nodes if node.text(4) == "Cast" for to in _attributes(node)]
        sizes = _external_sizes(tensors)
        return Graph(
            inputs=inputs,
            outputs=[_value(value) for value in graph.messages(12)],
            external=sorted(sizes),
            nodes=list(_classify(graph, set())),
            half=any(element in _HALVES for element in elements),
            random_outputs=random_outputs(model, nodes),
        ), sizes
    except (Malformed, RecursionError) as error:
        if starts_like_onnx:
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
        return {"name": value.text(1), "kind": next(names, "tensor"), "element": _inner_element(kind), "shape": None}
    shape = tensor.message(2)
    dims = shape and [_dimension(dim) for dim in shape.messages(1)]
    return {"name": value.text(1), "kind": "tensor", "element": tensor.integer(1) or 0, "shape": dims}


def _inner_element(kind: Proto | None) -> int:
    """Return the type of the values inside a sequence, map or optional, or 0."""
    if kind is None:
        return 0
    for number, inner in ((4, 1), (5, 2), (9, 1)):
        for container in kind.messages(number):
            return _inner_element(container.message(inner))
    return next((tensor.integer(1) or 0 for tensor in kind.messages(1)), 0)


def _dimension(dim: Proto) -> int | str:
    size = dim.integer(1)
    if size is not None and size >= 0:
        return size
    return "" if dim.text(2) in _NO_NAMES else dim.text(2)


def _attributes(node: Proto) -> list[Proto]:
    """Return a node's attributes, without lists of numbers or strings, of which a tree ensemble has millions."""
    return [attribute for attribute in node.messages(5) if not attribute.first_fields(2) & _LISTS]


def _subgraphs(node: Proto) -> list[Proto]:
    return [subgraph for attribute in _attributes(node) for subgraph in attribute.messages(6, 11)]


def _with_inner_nodes(nodes: list[Proto]) -> Iterator[Proto]:
    for node in nodes:
        yield node
        for subgraph in _subgraphs(node):
            yield from _with_inner_nodes(subgraph.messages(1))


def _tensors(graph: Proto, nodes: list[Proto]) -> list[Proto]:
    graphs = [graph, *(subgraph for node in nodes for subgraph in _subgraphs(node))]
    attributes = [attribute for node in nodes for attribute in _attributes(node)]
    dense = [tensor for owner in graphs for tensor in owner.messages(5)]
    dense += [tensor for attribute in attributes for tensor in attribute.messages(5, 10)]
    sparse = [tensor for owner in graphs for tensor in owner.messages(15)]
    sparse += [tensor for attribute in attributes for tensor in attribute.messages(22)]
    return dense + [part for tensor in sparse for part in tensor.messages(1, 2)]


def _external_sizes(tensors: list[Proto]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor in tensors:
        if tensor.integer(14) == 1:
            entries = {entry.text(1): entry.text(2) for entry in tensor.messages(13)}
            end = sum(int(entries[key]) for key in ("offset", "length") if entries.get(key, "").isdecimal())
            location = entries.get("location", "")
            sizes[location] = max(sizes.get(location, 0), end)
    return sizes


def _makes_data(node: Proto) -> bool:
    """Return whether a node makes data from a shape alone."""
    # A ConstantOfShape of int64 doesn't count, because PyTorch's `expand` does its shape arithmetic with one.
    if node.text(4) == "ConstantOfShape":
        return not any(value.integer(2) == _INT64 for attribute in _attributes(node) for value in attribute.messages(5))
    return node.text(4) in GENERATORS


def _classify(graph: Proto, outer: set[str]) -> Iterator[tuple[str, bool]]:
    """Yield each node's name in a profile, and whether it computes on data."""
    static = outer | _weight_names(graph) | {""}
    static.update(name for node in graph.messages(1) if node.text(4) == "Constant" for name in node.texts(2))
    # ONNX Runtime turns Constant nodes into weights, then names each unnamed node by its index.
    for index, node in enumerate(node for node in graph.messages(1) if node.text(4) != "Constant"):
        op, subgraphs = node.text(4), _subgraphs(node)
        computes = op not in SHAPE_READERS and (
            _makes_data(node) or bool(subgraphs) or not static.issuperset(node.texts(1))
        )
        if not computes:
            static.update(node.texts(2))
        yield node.text(3) or f"{op}_{index}", computes
        for subgraph in subgraphs:
            yield from _classify(subgraph, static)


def _check_external(model: str, location: str, size: int) -> None:
    folder = os.path.dirname(os.path.abspath(model))
    # In a Hugging Face cache, the model and its weights are both links into one folder of blobs.
    allowed = [os.path.realpath(folder), os.path.dirname(os.path.realpath(model))]
    spelt_inside = not os.path.isabs(location) and ".." not in location.split("/") and "\0" not in location
    real = os.path.realpath(os.path.join(folder, location)) if spelt_inside else ""
    if not any(real.startswith(os.path.join(root, "")) for root in allowed):
        cause, fix = "which is outside its folder", "Save the model again with its weights beside it."
    elif not os.path.isfile(real):
        cause, fix = "which is missing", f"Copy that file into {folder}."
    elif flaw := _weights_fault(real, size):
        cause, fix = flaw
    else:
        return
    raise BadModel(f"keeps its weights in {location!r}, {cause}", fix, "external-data-unavailable")


def _weights_fault(path: str, size: int) -> tuple[str, str] | None:
    try:
        with open(path, "rb") as file:
            start, length = file.read(64), file.seek(0, os.SEEK_END)
    except OSError as error:
        return f"which can't be read: {_reason(error)}", "Check its permissions."
    if start.startswith(LFS_POINTER):
        return "which is a Git LFS pointer", LFS_FIX
    return (f"which is truncated: it has {length:,} bytes of {size:,}", _DOWNLOAD_AGAIN) if length < size else None


def random_outputs(model: Proto, nodes: list[Proto]) -> list[str]:
    """Return the outputs that depend on a random operator. `nodes` includes those of subgraphs and functions."""
    if not any(node.text(4) in _RANDOM or _training_mode(node) for node in nodes):
        return []
    graph = model.messages(7)[-1]
    flags = _Tracer(model.messages(25)).graph(graph, set(), set())
    return [value.text(1) for value, is_random in zip(graph.messages(12), flags) if is_random]


def _training_mode(node: Proto) -> str:
    place = _TRAINING_MODE.get(node.text(4))
    return "" if place is None else "".join(node.texts(1)[place : place + 1])


class _Tracer:
    """Follows random values through a graph. `false` holds the names in scope that are the constant false."""

    def __init__(self, functions: list[Proto]) -> None:
        self._functions = {(function.text(10), function.text(1), function.text(13)): function for function in functions}

    def graph(self, graph: Proto, random: set[str], false: set[str]) -> list[bool]:
        """Return whether each of the graph's outputs is random."""
        false = false | {tensor.text(8) for tensor in graph.messages(5) if _is_false(tensor)}
        random = self._spread(graph.messages(1), random, false)
        return [value.text(1) in random for value in graph.messages(12)]

    def _spread(self, nodes: list[Proto], random: set[str], false: set[str]) -> set[str]:
        """Return the names that are random once the nodes have run."""
        constants = [node for node in nodes if node.text(4) == "Constant"]
        false = false | {
            node.text(2)
            for node in constants
            for attribute in _attributes(node)
            if any(map(_is_false, attribute.messages(5)))
        }
        random, known = set(random), -1
        while len(random) > known:  # ONNX Runtime also takes nodes that aren't in order.
            known = len(random)
            for node in nodes:
                flags = self._node(node, random, false)
                random.update(name for name, is_random in zip(node.texts(2), flags) if name and is_random)
        return random

    def _node(self, node: Proto, random: set[str], false: set[str]) -> list[bool]:
        op, inputs = node.text(4), node.texts(1)
        function = self._functions.get((node.text(7), op, node.text(8)))
        subgraphs = _subgraphs(node)
        if function and not subgraphs:
            arguments = list(zip(function.texts(4), inputs))
            inside = self._spread(
                function.messages(7),
                {parameter for parameter, name in arguments if name in random},
                {parameter for parameter, name in arguments if name in false},
            )
            return [name in inside for name in function.texts(5)]
        draws = op in _RANDOM or _training_mode(node) not in ("", *false)
        all_random = draws or not random.isdisjoint(inputs)
        branches = [self.graph(subgraph, random, false) for subgraph in subgraphs]
        if op == "If" and not all_random:
            return [any(flags) for flags in zip(*branches)]
        # A loop can pass a random value from any of its outputs to any other in its next iteration.
        return [all_random or any(map(any, branches))] * len(node.texts(2))


def _is_false(tensor: Proto) -> bool:
    return tensor.integer(2) == 9 and not tensor.integer(1) and (tensor.text(9) or tensor.text(5)) == "\0"
