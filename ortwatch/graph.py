"""Run one model on any target, through an API like wasi-nn's: load a graph, set inputs, compute and get outputs."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Literal, Self

import numpy as np

from ortwatch.agent.tensors import STRING
from ortwatch.data.arrays import MAX_BYTES, Array, element_of, is_tensor, type_name
from ortwatch.data.toml_file import suggest
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.model_file import Value
from ortwatch.runners.onnxruntime.resident import Resident


class GraphError(Exception):
    """A graph couldn't be loaded or run, or was used wrongly. The message says why."""


def load_graph(
    source: bytes | str | os.PathLike[str], execution_target: Literal["cpu", "gpu"] = "cpu", *, target: str = "local"
) -> "Graph":
    """Load a model into a process of its own.

    Args:
        source: The model's bytes, its file, a folder that holds `model.onnx`, or `target:/PATH` inside the target.
        execution_target: With "gpu", a model that wouldn't run on the GPU is refused.
        target: Where to run it, as for `ortwatch run --target`.
    """
    if execution_target not in ("cpu", "gpu"):
        raise GraphError(f"The execution target is {execution_target!r}, and must be 'cpu' or 'gpu'.")
    if not isinstance(source, bytes | bytearray | memoryview | str | os.PathLike):
        raise GraphError(f"A graph is loaded from bytes or a path, not from {type(source).__name__}.")
    model = os.fspath(source) if isinstance(source, str | os.PathLike) else bytes(source)
    with _as_graph_error():
        return Graph(Resident(model, target, on_gpu=execution_target == "gpu"))


class Graph:
    """A loaded model, from `load_graph`. Threads may share it; their computations take turns."""

    def __init__(self, resident: Resident) -> None:
        self._resident, self._lock, self._pid = resident, threading.Lock(), os.getpid()
        self._close = weakref.finalize(self, resident.close)

    def init_execution_context(self) -> "ExecutionContext":
        self._check_usable()
        return ExecutionContext(self)

    def close(self) -> None:
        """End the graph's process. That also happens when the graph and its contexts are dropped, or at exit."""
        with self._lock:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _compute(self, inputs: dict[str, Array]) -> dict[str, Array]:
        self._check_usable()  # A fork may have copied the lock while it was held.
        with self._lock, _as_graph_error():
            self._check_usable()
            return self._resident.run(inputs)

    def _check_usable(self) -> None:
        if os.getpid() != self._pid:
            raise GraphError("A graph can't be used across a fork. Load one in each process.")
        if not self._close.alive:
            raise GraphError("The graph is closed.")


class ExecutionContext:
    """One caller's inputs and outputs. Give each thread its own."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._file = graph, graph._resident.file
        self._inputs: dict[str, Array] = {}
        self._outputs: dict[str, Array] | None = None

    def set_input(self, key: int | str, tensor: Array) -> None:
        """Keep a copy of an input, by its index or name, for every later `compute`."""
        value = _find("input", self._file.inputs, key)
        if not isinstance(tensor, np.ndarray | np.generic):
            raise GraphError(f"The input {value.name!r} must be a NumPy array, not {type(tensor).__name__}.")
        array = np.array(tensor)
        _check_fit(value, array)
        self._inputs[value.name] = array

    def compute(self) -> None:
        self._outputs = None
        if missing := [repr(value.name) for value in self._file.inputs if value.name not in self._inputs]:
            raise GraphError(f"An input is missing: call set_input for {', '.join(missing)}.")
        if sum(array.nbytes for array in self._inputs.values()) > MAX_BYTES:
            raise GraphError(f"The inputs take more than the limit of {MAX_BYTES >> 30} GB. Lower the batch.")
        self._outputs = self._graph._compute(self._inputs)

    def get_output(self, key: int | str) -> Array:
        """Return a copy of an output of the last `compute`, by its index or name."""
        value = _find("output", self._file.outputs, key)
        if self._outputs is None:
            raise GraphError("There is no output until `compute` has succeeded.")
        return self._outputs[value.name].copy()


def _find(role: str, values: Sequence[Value], key: object) -> Value:
    names = [value.name for value in values]
    if isinstance(key, str):
        if key not in names:
            raise GraphError(f"The graph has no {role} {key!r}. {suggest(key, names)}")
        value = values[names.index(key)]
    elif isinstance(key, Integral) and 0 <= int(key) < len(values):
        value = values[int(key)]
    else:
        listed = ", ".join(f"{index} ({name})" for index, name in enumerate(names)) or "none"
        raise GraphError(f"The graph has no {role} at index {key}. It has {listed}.")
    if not is_tensor(value):
        kind = f"tensor of ONNX's element type {value.element}" if value.kind == "tensor" else value.kind
        raise GraphError(f"The {role} {value.name!r} is a {kind}, which is unsupported.")
    return value


def _check_fit(value: Value, array: Array) -> None:
    if element_of(array) != value.element:
        wanted = type_name(value.element)
        fix = f"Pass array.astype({'str' if value.element == STRING else repr(wanted)})."
        raise GraphError(f"The input {value.name!r} is {wanted}, and the array is {array.dtype.name}. {fix}")
    if value.shape is not None and (
        array.ndim != len(value.shape)
        or any(isinstance(dim, int) and dim != size for dim, size in zip(value.shape, array.shape, strict=True))
    ):
        raise GraphError(f"The input {value.name!r} has the shape {value.shape_text}, and the array {array.shape}.")


@contextmanager
def _as_graph_error() -> Iterator[None]:
    try:
        yield
    except OrtwatchError as error:
        raise GraphError("\n".join(filter(None, [str(error), error.finding.evidence]))) from None
