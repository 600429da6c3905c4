"""Define what a user asks for, by flags or by a flow's parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

KUBERNETES = "k8s"
Pull = Literal["always", "missing", "never"]
Progress = Callable[[str, int, int], None]
"""Takes what is about to happen, and how many of how many parts are done. It is never called during timing."""


@dataclass(frozen=True)
class TargetOptions:
    """The options for starting an image."""

    pull: Pull | None = None
    gpus: str | None = None
    python: str | None = None
    keep_entry_point: bool = False
    engine_args: tuple[str, ...] = ()
    namespace: str | None = None
    pod_template: str | None = None


@dataclass(frozen=True)
class Request:
    """A request for a run. The suite decides any field that is None or empty."""

    suites: tuple[str, ...] = ()
    target: str = "local"
    providers: tuple[str, ...] = ()
    batches: tuple[int, ...] = ()
    threads: int | None = None
    label: str | None = None
    track: str | None = None
    candidate: bool = False
    against: str | None = None
    strict: bool = False
    db: str | None = None
    options: TargetOptions = TargetOptions()
    trtexec_args: tuple[str, ...] = ()
    """What followed `--`."""
    app: str | None = None
    """A command of the application's, whose sessions are recorded and measured."""
    reproduce: str | None = None
    """The folder in which to write reproducers."""


def is_pod(target: str) -> bool:
    return target.partition(":")[0] == KUBERNETES


def silent(text: str, done: int, total: int) -> None:
    """Discard a progress report."""


@dataclass(frozen=True)
class Selection:
    """A filter on the history. An empty field selects everything, and several values of a field are alternatives."""

    models: tuple[str, ...] = ()
    """Whole names, or else parts of names in any letter case. `hardware` is always matched by part."""
    providers: tuple[str, ...] = ()
    batches: tuple[int, ...] = ()
    hardware: tuple[str, ...] = ()
    tracks: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    builds: tuple[str, ...] = ()
    """Labels, or the starts of ids."""
    since: datetime | None = None
    until: datetime | None = None

    @property
    def narrows_results(self) -> bool:
        return bool(self.models or self.providers or self.batches or self.hardware)


EVERYTHING = Selection()


@dataclass(frozen=True)
class Recipe:
    """The instructions for building an image, without its build arguments."""

    dockerfile: str
    context: str
    engine: str | None = None
    flags: tuple[str, ...] = ()
