"""This process's peak memory on the host. A megabyte is 2**20 bytes."""

from __future__ import annotations

import contextlib
import ctypes
import resource
import sys

from . import native, procfs


def reset_peak() -> None:
    """Start a new peak from what is in use now. Where that can't be done, the peak stays that of the whole process."""
    # glibc keeps what an earlier case freed, and it would count against the next.
    native.call(native.load(None), "malloc_trim", ctypes.c_size_t(0))
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # resets VmHWM, says proc(5)


def peak_mb() -> float | None:
    for value in procfs.values(procfs.read("/proc/self/status"), "VmHWM"):
        if value.split()[0].isdecimal():
            return int(value.split()[0]) / 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 1024) or None
