"""Define the records that describe a target: its build, software and hardware."""

from dataclasses import dataclass, field

VERSIONS = ("onnxruntime", "cuda", "cudnn", "tensorrt", "driver")
"""The fields of an environment that get a column of their own in tables."""


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str | None = None
    capability: str | None = None
    memory_mb: int | None = None
    exclusive: bool = False
    """Whether it takes one process at a time."""


@dataclass(frozen=True)
class Environment:
    """The software and hardware that the probe found in a target. An unknown field is None."""

    onnxruntime: str | None = None
    cuda: str | None = None
    """Like `cudnn` and `tensorrt`, the version that was really loaded, not the one installed."""
    cudnn: str | None = None
    tensorrt: str | None = None
    driver: str | None = None
    onnxruntime_build: str | None = None
    onnxruntime_path: str | None = None
    providers: tuple[str, ...] = ()
    """What ONNX Runtime was built with, which doesn't prove that any of them works."""
    python: str | None = None
    os: str | None = None
    libc: str | None = None
    kernel: str | None = None
    machine: str | None = None
    emulated: bool = False
    cpu: str | None = None
    cpus: tuple[int, ...] = ()
    """The CPUs that the target may run on."""
    cpu_quota: float | None = None
    """The cgroup's limit, in CPUs."""
    gpus: tuple[Gpu, ...] = ()
    """The NVIDIA GPUs that CUDA can use, in CUDA's order."""
    no_gpu_reason: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    """The NVIDIA libraries that were really loaded: name to path."""
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """A short hash of each native library and Python package that the measuring process loaded, by name."""
    sessions: dict[str, dict[str, str]] = field(default_factory=dict)
    """With `--app`, the settings that the application opened each model with, as texts."""
    app_note: str | None = None
    """The name of the host's own note of those settings."""
    app_stopped: bool = False
    """Whether the application's command had to be stopped."""


@dataclass(frozen=True)
class Image:
    name: str
    id: str
    digest: str | None = None
    """`REPOSITORY@sha256:…`, once the image has been in a registry."""
    created: str | None = None
    revision: str | None = None
    source: str | None = None
    version: str | None = None
    entry_point: str | None = None
    """Whether the image's entry point was kept or overridden, and why."""


@dataclass(frozen=True)
class Build:
    id: str | None = None
    label: str | None = None
    image: Image | None = None
    place: str | None = None
    """For a local environment, the name of its host's note on how to start it."""


@dataclass(frozen=True)
class Change:
    component: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class GpuState:
    """How a GPU runs at one moment. What NVML won't say is None."""

    throttled_by: tuple[str, ...] = ()
    mhz: int | None = None
    max_mhz: int | None = None
    watts: float | None = None
    celsius: int | None = None


@dataclass(frozen=True)
class GpuUse:
    """The processes and memory in use on a GPU at one moment."""

    uuid: str
    pids: tuple[int, ...]
    used_mb: int
