"""Describe the NVIDIA driver and the GPUs that CUDA can use, and read their state and this process's memory on them.

CUDA decides which GPUs count and in what order. NVML ignores CUDA_VISIBLE_DEVICES and has an order of its own.
"""

from __future__ import annotations

import os
import re
from functools import lru_cache, partial
from typing import Any, Callable, Iterable

from . import procfs
from .libcuda import NO_DEVICE, Cuda, CudaError
from .nvml import Nvml


def describe() -> dict[str, Any]:
    """Return the driver and the GPUs. This initialises CUDA for good, so call it in a process that is discarded."""
    nvml = Nvml()
    try:
        gpus, reason = Cuda().gpus(), None
        known = nvml.devices()
        for gpu in gpus:
            gpu["uuid"] = _match(gpu["uuid"], known) or gpu["uuid"]
    except CudaError as error:
        gpus, reason = _without_cuda(error, nvml)
    return {"driver": nvml.driver() or kernel_module_version(), "gpus": gpus, "no_gpu_reason": reason}


def _without_cuda(error: CudaError, nvml: Nvml) -> tuple[list[dict[str, Any]], str | None]:
    """Return the GPUs to list when CUDA has failed, or else the reason why there are none."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    hidden = visible in ("", "-1")
    # A GPU that CUDA fails on is still listed, so that it is tried and the run fails instead of skipping it.
    gpus = [] if hidden or error.code == NO_DEVICE else [nvml.describe(gpu) for gpu in nvml.gpus()]
    if gpus:
        return gpus, None
    if hidden and (error.code == NO_DEVICE or nvml.gpus()):
        return [], f"CUDA_VISIBLE_DEVICES is {visible or 'empty'}"
    if visible and error.code == NO_DEVICE and nvml.gpus():
        return [], "CUDA_VISIBLE_DEVICES matches no GPU"
    return [], str(error)


def _match(uuid: str | None, known: Iterable[str]) -> str | None:
    """Return NVML's UUID for a CUDA device. CUDA gives only the digits, and NVML puts "GPU-" or "MIG-" before them."""
    return next((name for name in known if uuid and name[4:] == uuid[4:]), None)


def use() -> list[dict[str, Any]]:
    """Return the processes and used memory of each GPU. Only NVML is asked, so this process isn't among them."""
    nvml = Nvml()
    return [
        {"uuid": uuid, "pids": nvml.pids(device), "used_mb": (nvml.used_bytes(device) or 0) // 2**20}
        for uuid, device in nvml.devices().items()
    ]


def kernel_module_version() -> str | None:
    match = re.search(r"^NVRM version:.*?\s(\d+(\.\d+)+)\s", procfs.read("/proc/driver/nvidia/version"))
    return match[1] if match else None


def _uuid_of(device_id: int, known: Iterable[str]) -> str | None:
    """Return NVML's UUID for the GPU that CUDA calls `device_id`. This initialises CUDA."""
    try:
        return _match(Cuda().gpu(device_id)["uuid"], known) if known else None
    except CudaError:
        return None


@lru_cache(maxsize=None)
def state_reader(device_id: int) -> Callable[[], dict[str, Any]] | None:
    """Return a function that gives `Nvml.state` of a GPU, or None if NVML doesn't know that GPU."""
    nvml = Nvml()
    devices = nvml.devices()
    uuid = _uuid_of(device_id, devices)
    return partial(nvml.state, devices[uuid]) if uuid else None


class GpuMemory:
    """Measures this process's memory on the GPUs that CUDA calls `device_ids`. Create it before any session."""

    def __init__(self, device_id: int) -> None:
        self.device_ids = {device_id}
        self._nvml = Nvml()
        self._devices = self._nvml.devices()
        # Only CUDA knows which device is meant, and starting it here would take its cost out of the first load's time.
        self._before = {uuid: self._nvml.used_bytes(device) for uuid, device in self._devices.items()}

    def used_mb(self) -> float | None:
        """Return the sum over the GPUs, or None if any of them is unknown."""
        sizes = [self._used_bytes(device_id) for device_id in self.device_ids]
        return None if None in sizes else sum(filter(None, sizes)) / 2**20

    def _used_bytes(self, device_id: int) -> int | None:
        uuid = _uuid_of(device_id, self._devices)
        if uuid is None:
            return None
        used = self._nvml.process_bytes(self._devices[uuid], os.getpid())
        return self._growth(uuid) if used is None else used  # In a container, NVML lists the host's ids or none.

    def _growth(self, uuid: str) -> int | None:
        before, now = self._before[uuid], self._nvml.used_bytes(self._devices[uuid])
        # Less than before means that another process freed memory, which hides ours.
        return None if before is None or now is None or now < before else now - before
