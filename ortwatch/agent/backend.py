"""Define the interface that the worker uses to reach ONNX Runtime, through either Python or the C API."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Protocol, Sequence

from .frames import Message
from .tensors import Tensors

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"
PLUGINS = {WEBGPU: "onnxruntime_ep_webgpu", CUDA: "onnxruntime_ep_cuda"}
"""The module that brings a provider to a Python package which was built without it."""
DISABLING_OPTIMISERS = "optimization.disable_specified_optimizers"
LOG_INFO = 1


class Settings(NamedTuple):
    path: str
    provider: str
    """ONNX Runtime's own name for the provider."""
    options: dict[str, str]
    threads: int | None
    optimisation: int
    """A value of ONNX Runtime's GraphOptimizationLevel."""
    mode: str
    outputs: dict[str, int]
    """The outputs to return, with their element types (0 where the model doesn't say)."""
    profile: str | None
    """The prefix of the profile's file name, or None for no profiling."""
    containers: Sequence[str] = ()
    """The outputs that are sequences, maps or optionals. They are returned as `tensors.flatten` gives them."""
    has_optional: bool = False
    inter_op_threads: int | None = None
    execution_mode: str = "sequential"
    cpu_mem_arena: bool = True
    mem_pattern: bool = True
    config: Mapping[str, str] = {}
    run_config: Mapping[str, str] = {}
    disabled_optimizers: Sequence[str] = ()
    custom_ops: Sequence[str] = ()
    """The paths of their libraries."""
    free_dims: Mapping[str, int] = {}
    attributes: Mapping[str, object] = {}
    """Like `free_dims`, further settings of the Python package's SessionOptions, which only a recording has."""
    log: str | None = None
    """A file for ONNX Runtime's detailed log of the load, which names the optimisers that ran."""
    engines: str | None = None
    """The folder in which TensorRT caches this session's engines."""
    shipped: bool = False
    """Whether that folder starts with the engines in the target's own cache."""
    rebuild: bool = False
    """Whether that folder is emptied first."""

    @property
    def device_id(self) -> int:
        """Return the index of the GPU that CUDA, TensorRT or a plugin uses."""
        return int(self.options.get("device_id", 0))


def usual_name(provider: str) -> str:
    """Return a provider's name as the built-in one has it. Some releases of CUDA's plugin have a name of their own."""
    return CUDA if provider == "CudaPluginExecutionProvider" else provider


@contextlib.contextmanager
def logging_to(path: str | None) -> Iterator[None]:
    """Send stderr to a file, if one is named. Unlike captured output, a file is kept whole however long it gets."""
    if path is None:
        yield
        return
    before = os.dup(2)
    try:
        with open(path, "wb") as file:
            os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(before, 2)
        os.close(before)


class Call(NamedTuple):
    """An inference whose inputs are ready, so that it can be repeated and timed."""

    run: Callable[[], Any]
    """Runs one inference, and waits for it to finish. This alone is timed."""
    outputs: Callable[[Any], Tensors]
    """Converts what `run` has just returned to tensors."""


class Session(Protocol):
    def providers(self) -> list[str]:
        """Return the providers that the session has now, which may be fewer than were asked for."""

    def prepare(self, feed: Tensors) -> Call: ...

    def end_profile(self) -> str: ...

    def close(self) -> None: ...


class Backend(Protocol):
    def describe(self) -> Message:
        """Return the fields of an environment that describe ONNX Runtime."""

    def open(self, settings: Settings) -> Session: ...
