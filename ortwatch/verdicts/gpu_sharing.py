"""Whether other work is on the GPUs that are about to be timed."""

from collections.abc import Iterator, Sequence

from ortwatch.records.case import Case
from ortwatch.records.environment import Gpu
from ortwatch.records.finding import Finding
from ortwatch.records.gpu_use import GpuUse

IDLE_MB = 2048
"""NVML counts the driver's reserve and a desktop as used. More than this gives away a process that it hides."""
_MOST_PIDS = 5


def shared_gpus(cases: Sequence[Case], gpus: Sequence[Gpu], uses: Sequence[GpuUse]) -> Iterator[Finding]:
    """`cases` are those on NVIDIA's providers, and `uses` were seen while no process of ours was on a GPU."""
    by_uuid: dict[str | None, GpuUse] = {use.uuid: use for use in uses}
    for index, gpu in enumerate(gpus):
        titles = tuple(case.title for case in cases if case.options.get("device_id", "0") == str(index))
        if titles and (use := by_uuid.get(gpu.uuid)) and (use.pids or use.used_mb > IDLE_MB):
            message = f"Another process is using GPU {index}, {gpu.name} ({_seen(use)}), so its times may be too slow."
            yield Finding("gpu-shared", "warning", message, "Find it with nvidia-smi on the host, and stop it.", titles)


def _seen(use: GpuUse) -> str:
    pids = [f"process {pid}" for pid in use.pids[:_MOST_PIDS]]
    return ", ".join([*pids, f"{use.used_mb:,} MB in use"] if use.used_mb else pids)
