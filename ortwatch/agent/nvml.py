"""Query GPUs through NVML. Signatures and structures are those of nvml.h.

Any query may be refused, as many are under MIG. The answer is then unknown, which is not an error.
"""

from __future__ import annotations

import ctypes
from typing import Any

from . import procfs

INSUFFICIENT_SIZE = 7
EXCLUSIVE_PROCESS = 3
NOT_AVAILABLE = 2**64 - 1
TEXT_SIZE = 96
SM_CLOCK, GPU_SENSOR = 1, 0
THROTTLE_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20 | 0x40: "heat", 0x80: "power brake"}
"""The other reasons for a lower clock, such as being idle or a clock that was set by hand, are no throttling."""
REASON_CALLS = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")


class Memory(ctypes.Structure):
    _fields_ = (("total", ctypes.c_ulonglong), ("free", ctypes.c_ulonglong), ("used", ctypes.c_ulonglong))


class MemoryV2(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint),
        *((name, ctypes.c_ulonglong) for name in ("total", "reserved", "free", "used")),
    )


class ProcessV1(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("used", ctypes.c_ulonglong))


class ProcessV2(ctypes.Structure):
    _fields_ = (*ProcessV1._fields_, ("gpu_instance", ctypes.c_uint), ("compute_instance", ctypes.c_uint))


# The third version comes last because one release of nvml.h gave its record a fifth field.
PROCESS_CALLS = (
    ("nvmlDeviceGetComputeRunningProcesses_v2", ProcessV2),
    ("nvmlDeviceGetComputeRunningProcesses", ProcessV1),
    ("nvmlDeviceGetComputeRunningProcesses_v3", ProcessV2),
)


class Nvml:
    """A connection to NVML. If NVML is missing or fails to start, it reports no driver and no device."""

    def __init__(self) -> None:
        library = procfs.load("libnvidia-ml.so.1")
        self.error = procfs.call(library, "nvmlInit_v2")
        self._library = library if self.error == 0 else None

    def driver(self) -> str | None:
        return self._text("nvmlSystemGetDriverVersion")

    def gpus(self) -> list[ctypes.c_void_p]:
        return self._handles("nvmlDeviceGetCount_v2", "nvmlDeviceGetHandleByIndex_v2")

    def devices(self) -> dict[str, ctypes.c_void_p]:
        """Return every GPU and MIG instance, by its UUID."""
        handles = self.gpus()
        for gpu in list(handles):
            handles += self._handles("nvmlDeviceGetMaxMigDeviceCount", "nvmlDeviceGetMigDeviceHandleByIndex", gpu)
        named = ((self._text("nvmlDeviceGetUUID", handle), handle) for handle in handles)
        return {uuid: handle for uuid, handle in named if uuid}

    def describe(self, device: ctypes.c_void_p) -> dict[str, Any]:
        major, minor, mode = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._ask("nvmlDeviceGetCudaComputeCapability", device, ctypes.byref(major), ctypes.byref(minor))
        self._ask("nvmlDeviceGetComputeMode", device, ctypes.byref(mode))
        memory = self._memory(device)
        return {
            "name": self._text("nvmlDeviceGetName", device) or "NVIDIA GPU",
            "uuid": self._text("nvmlDeviceGetUUID", device),
            "capability": f"{major.value}.{minor.value}" if major.value else None,
            "memory_mb": memory.total // 2**20 if memory else None,
            "exclusive": mode.value == EXCLUSIVE_PROCESS,
        }

    def used_bytes(self, device: ctypes.c_void_p) -> int | None:
        """Return the memory in use, without the driver's reserve where the driver is new enough to tell it apart."""
        parts = MemoryV2(ctypes.sizeof(MemoryV2) | 2 << 24)
        if self._ask("nvmlDeviceGetMemoryInfo_v2", device, ctypes.byref(parts)):
            return max(int(parts.total - parts.reserved - parts.free), 0)  # nvml.h is unclear on what `used` holds.
        memory = self._memory(device)
        return memory.used if memory else None

    def state(self, device: ctypes.c_void_p) -> dict[str, Any]:
        """Return a GPU's clock, power and temperature, and why it is throttled."""
        reasons = ctypes.c_ulonglong()
        any(self._ask(function, device, ctypes.byref(reasons)) for function in REASON_CALLS)
        milliwatts = self._number("nvmlDeviceGetPowerUsage", device)
        return {
            "throttled_by": [name for bits, name in THROTTLE_REASONS.items() if reasons.value & bits],
            "mhz": self._number("nvmlDeviceGetClockInfo", device, SM_CLOCK),
            "max_mhz": self._number("nvmlDeviceGetMaxClockInfo", device, SM_CLOCK),
            "watts": milliwatts and milliwatts / 1000,
            "celsius": self._number("nvmlDeviceGetTemperature", device, GPU_SENSOR),
        }

    def process_bytes(self, device: ctypes.c_void_p, pid: int) -> int | None:
        sizes = [size for owner, size in self._processes(device) if owner == pid and size != NOT_AVAILABLE]
        return sum(sizes) if sizes else None

    def pids(self, device: ctypes.c_void_p) -> list[int]:
        """Return the processes that compute on a device. In a container the ids may be the host's, or missing."""
        return sorted({pid for pid, _ in self._processes(device)})

    def _processes(self, device: ctypes.c_void_p) -> list[tuple[int, int]]:
        for function, record in PROCESS_CALLS:
            count = ctypes.c_uint(0)
            if procfs.call(self._library, function, device, ctypes.byref(count), None) != INSUFFICIENT_SIZE:
                continue
            count.value += 16  # for processes that start meanwhile
            records = (record * (2 * count.value))()  # twice the room, in case a driver's records are larger
            if self._ask(function, device, ctypes.byref(count), records):
                return [(process.pid, process.used) for process in records[: count.value]]
        return []

    def _memory(self, device: ctypes.c_void_p) -> Memory | None:
        memory = Memory()
        return memory if self._ask("nvmlDeviceGetMemoryInfo", device, ctypes.byref(memory)) else None

    def _handles(self, count_with: str, get_with: str, *parent: ctypes.c_void_p) -> list[ctypes.c_void_p]:
        count = ctypes.c_uint()
        self._ask(count_with, *parent, ctypes.byref(count))
        handles = [ctypes.c_void_p() for _ in range(count.value)]
        return [handle for at, handle in enumerate(handles) if self._ask(get_with, *parent, at, ctypes.byref(handle))]

    def _number(self, function: str, *arguments: object) -> int | None:
        number = ctypes.c_uint()
        return number.value if self._ask(function, *arguments, ctypes.byref(number)) else None

    def _text(self, function: str, *device: ctypes.c_void_p) -> str | None:
        text = ctypes.create_string_buffer(TEXT_SIZE + 1)
        return text.value.decode(errors="replace") if self._ask(function, *device, text, TEXT_SIZE) else None

    def _ask(self, function: str, *arguments: object) -> bool:
        return procfs.call(self._library, function, *arguments) == 0
