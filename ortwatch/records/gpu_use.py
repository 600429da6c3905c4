"""Who is using a GPU at one moment."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GpuUse:
    uuid: str
    pids: tuple[int, ...]
    used_mb: int
