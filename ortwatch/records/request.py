"""What someone asked for, by flags or by a flow's parameters."""

from dataclasses import dataclass
from typing import Literal

Pull = Literal["always", "missing", "never"]


@dataclass(frozen=True)
class TargetOptions:
    """How to start an image."""

    pull: Pull | None = None
    gpus: str | None = None
    python: str | None = None
    keep_entry_point: bool = False
    engine_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """What is None or empty is left to the suite."""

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
