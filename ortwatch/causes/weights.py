"""Fetch a model from a target, and keep its large tensors in one file, so that its pieces are quick to send."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from ortwatch.agent.files import pieces_of
from ortwatch.agent.frames import Blob
from ortwatch.causes.sides import Side
from ortwatch.targets.transport.agent import Agent

LARGEST_MODEL = 512 << 20
"""The most bytes that are read into memory. External data stays on disk, and doesn't count."""
_LARGE_TENSOR = 1 << 16
_ALIGNMENT = 4096
_NAME = "weights.bin"


class TooLarge(Exception):
    def __str__(self) -> str:
        return f"it needs over {LARGEST_MODEL >> 20} MB of the model in memory"


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def nodes_in(model: ModelProto) -> list[NodeProto]:
    """Return all of a model's nodes, with those of its subgraphs and functions."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:  # The list grows as it is read.
        nodes += [inner for graph in subgraphs_of(node) for inner in graph.node]
    return nodes


def tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    nodes = nodes_in(model)
    attributes = [attribute for node in nodes for attribute in node.attribute]
    sparse = [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs_of(node))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


class Weights:
    """The file of a model's large tensors, here and in each target that has needed it."""

    def __init__(self, folder: Path) -> None:
        self._folder = f"causes/{uuid4().hex}"
        self._path = folder / uuid4().hex
        self._sent_to: set[Agent] = set()
        self.took_inline = False
        """Whether any of them was in the model's own file."""

    def fetch(self, side: Side) -> ModelProto:
        """Return a side's model, whose large tensors are now in this file."""
        data = bytearray()
        for piece in _in_time(side, side.agent.download(side.job.file.path)):
            data += piece
            if len(data) > LARGEST_MODEL:
                raise TooLarge
        model = ModelProto.FromString(data)
        del data
        with self._path.open("w+b") as file:
            self._take_external(side, model, file)
            for tensor in model.graph.initializer:
                if len(raw := tensor.raw_data) >= _LARGE_TENSOR:
                    _point_at(tensor, *_append(file, [raw]))
                    self.took_inline = True
        return onnx.load_model_from_string(model.SerializeToString())  # A parsed message never frees what it held.

    def _take_external(self, side: Side, model: ModelProto, file: BinaryIO) -> None:
        _, *external = side.job.file.files.items()
        spans = {name: _append(file, _in_time(side, side.agent.download(path))) for name, path in external}
        for tensor in filter(_is_external, tensors_in(model)):
            entries = _entries(tensor)
            (start, size), offset = spans[os.path.normpath(entries["location"])], int(entries.get("offset", 0))
            length = int(entries.get("length", 0)) or size - offset
            _point_at(tensor, start + offset, length)
            if length < _LARGE_TENSOR:  # Shape inference reads no external data.
                _read_in(tensor, file)

    def place(self, side: Side, model: ModelProto) -> Side:
        """Send a piece of the model to a side's target, and return the side that runs it."""
        agent = side.agent
        if agent not in self._sent_to and any(map(_is_external, tensors_in(model))):
            agent.write(f"{self._folder}/{_NAME}", _in_time(side, pieces_of(str(self._path))))
            self._sent_to.add(agent)
        path = agent.write(f"{self._folder}/{uuid4().hex}.onnx", [model.SerializeToString()])
        return side.with_file(agent.examine(path, hash_weights=False))

    def inlined(self, model: ModelProto) -> ModelProto:
        """Return a copy of a piece that needs no other file."""
        whole = ModelProto()
        whole.CopyFrom(model)
        external = list(filter(_is_external, tensors_in(whole)))
        if sum(int(_entries(tensor)["length"]) for tensor in external) > LARGEST_MODEL:
            raise TooLarge
        for tensor in external:
            with self._path.open("rb") as file:
                _read_in(tensor, file)
        return whole


def _in_time(side: Side, pieces: Iterable[Blob]) -> Iterator[Blob]:
    return (piece for piece in pieces if side.deadline.left())


def _append(file: BinaryIO, pieces: Iterable[Blob]) -> tuple[int, int]:
    """Add bytes to the file, and return their offset and length."""
    file.write(bytes(-file.seek(0, os.SEEK_END) % _ALIGNMENT))
    return file.tell(), sum(map(file.write, pieces))


def _is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _point_at(tensor: TensorProto, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": _NAME, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def _read_in(tensor: TensorProto, file: BinaryIO) -> None:
    entries = _entries(tensor)
    file.seek(int(entries["offset"]))
    tensor.raw_data = file.read(int(entries["length"]))
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
