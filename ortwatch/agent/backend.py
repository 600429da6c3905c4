"""What the worker needs of a way to reach ONNX Runtime."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Protocol, Sequence

from .frames import Message
from .tensors import Tensors

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"


class Settings(NamedTuple):
    path: str
    provider: str
    """ONNX Runtime's own name for it."""
    options: dict[str, str]
    threads: int | None
    optimisation: int
    """A value of ONNX Runtime's GraphOptimizationLevel."""
    mode: str
    outputs: dict[str, int]
    """The outputs to return, with their element types (0 where the model doesn't say)."""
    profile: str | None
    """Where the name of the profile's file starts, if there is to be one."""
    containers: Sequence[str] = ()
    """The outputs that are sequences, maps or optionals. They are returned as `containers.flatten` gives them."""
    has_optional: bool = False

    @property
    def device_id(self) -> int:
        """Which GPU, for CUDA and TensorRT."""
        return int(self.options.get("device_id", 0))


class Call(NamedTuple):
    run: Callable[[], Any]
    """One whole inference, finished when it returns. This alone is timed."""
    outputs: Callable[[Any], Tensors]
    """Takes what `run` has just returned."""


class Session(Protocol):
    def providers(self) -> list[str]:
        """The providers that the session really has, now."""

    def prepare(self, feed: Tensors) -> Call: ...

    def end_profile(self) -> str: ...

    def close(self) -> None: ...


class Backend(Protocol):
    def describe(self) -> Message:
        """The fields of an environment that are about ONNX Runtime."""

    def open(self, settings: Settings) -> Session: ...
