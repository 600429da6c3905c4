"""TensorRT's releases, and what one start of trtexec gave."""

from dataclasses import dataclass

from ortwatch.records.environment import Gpu

Version = tuple[int, ...]
FLAGS_OPTION = "trtexec"
"""The key, in a case's options, that marks it as trtexec's and holds its flags."""


@dataclass(frozen=True)
class Release:
    tag: str
    jetpack: tuple[str, ...]


@dataclass(frozen=True)
class FlagSpan:
    """Flags that only some releases have."""

    names: tuple[str, ...]
    instead: str
    first: str | None = None
    gone: str | None = None


@dataclass(frozen=True)
class Releases:
    """data/trtexec.toml."""

    repository: str
    defaults: tuple[str, ...]
    releases: dict[str, Release]
    flags: tuple[FlagSpan, ...]


@dataclass(frozen=True)
class Trial:
    log: str
    """Both of trtexec's streams."""
    status: int | None
    """As a shell gives it. None when it was ended for taking too long."""
    times: str = ""
    """The end of the file that `--exportTimes` wrote."""


@dataclass(frozen=True)
class Survey:
    """What an image showed before any model was tried."""

    usage: str
    """What `trtexec --help` printed."""
    gpus: tuple[Gpu, ...]
    driver: str | None
    """Like `gpus`, from nvidia-smi, which a Jetson may lack."""
    no_gpu_reason: str | None
