"""Define what is recorded of an application's own command."""

from dataclasses import dataclass, field
from typing import Any

from ortwatch.records.suite import Preload


@dataclass(frozen=True)
class AppSession:
    """A session as the application opened it. `agent.recorder` writes these fields."""

    path: str | None
    """None for a model that came from memory, or from a temporary file that is gone."""
    copy: str | None
    runtime: str
    """The folder of the onnxruntime package that opened it."""
    threads: int
    level: int
    session: dict[str, Any]
    asked: dict[str, dict[str, str]]
    """The providers that it asked for, in order, with their options."""
    got: tuple[str, ...]
    preload: Preload | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """Those that the command set for itself."""
    calls: tuple[str, ...] = ()
    """The files in the target that hold a sample of its inputs."""
    called: bool = False
    raised: bool = False
    """Whether any of its calls raised an error, which the application may have caught."""
    opened_as: str | None = None
    """The path that it was opened by, even if that is gone. A random name from `tempfile` is replaced with `tmp`."""
    overwritten: bool = False
    """Whether its file holds another model by now."""


@dataclass(frozen=True)
class Recording:
    sessions: dict[str, AppSession]
    """By the name of their model."""
    stopped: bool = False
    """Whether the command didn't end by itself."""
    output: str = ""
    """The lines that ONNX Runtime logged, without the application's own or the errors of calls."""
