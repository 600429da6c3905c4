"""Ask the operating system about this process: its files in /proc, its C libraries and its memory.

Any of these files, libraries or functions may be missing, which is never an error here.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import sys
from functools import lru_cache


def read(path: str) -> str:
    """Return a file's text, or an empty string if it can't be read."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except (OSError, ValueError):
        return ""


def values(text: str, key: str, separator: str = ":") -> list[str]:
    """Return the value of every `key: value` line, in order."""
    lines = (line.partition(separator) for line in text.splitlines())
    return [value.strip() for name, _, value in lines if name.strip() == key and value.strip()]


def mapped_files() -> list[str]:
    """Return the real paths of the files that are mapped into this process."""
    rows = (line.split(None, 5) for line in read("/proc/self/maps").splitlines())
    return list(dict.fromkeys(row[5] for row in rows if len(row) == 6 and row[5].startswith("/")))


def load(path: str | None, mode: int = os.RTLD_LOCAL) -> ctypes.CDLL | None:
    """Load a library, or return None if that fails. A path of None gives this process's own C library."""
    try:
        return ctypes.CDLL(path, mode)
    except OSError:
        return None


def call(library: ctypes.CDLL | None, name: str, *arguments: object) -> int | None:
    """Call a function that returns an int, or return None if there is no such function."""
    function = getattr(library, name, None)
    return None if function is None else int(function(*arguments))


def thread_ids() -> set[str]:
    try:
        return set(os.listdir("/proc/self/task"))
    except OSError:
        return set()


@lru_cache(maxsize=1)
def _c_library() -> ctypes.CDLL | None:
    return load(None)


def _release_freed_memory() -> None:
    call(_c_library(), "malloc_trim", ctypes.c_size_t(0))


def reset_peak() -> None:
    """Reset the peak memory to what is in use now. Where that can't be done, the old peak stays."""
    _release_freed_memory()  # glibc keeps what an earlier case freed, and it would count against the next.
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # resets VmHWM, says proc(5)


def peak_mb() -> float | None:
    """Return this process's peak resident memory, in units of 2**20 bytes."""
    for value in values(read("/proc/self/status"), "VmHWM"):
        if value.split()[0].isdecimal():
            return int(value.split()[0]) / 1024
    return lifetime_peak_mb() or None


def lifetime_peak_mb() -> float:
    """Return the peak as the system's accounting has it, which is quick enough to ask for after every call."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


def resident_bytes() -> int:
    """Return the memory that this process has written to, in RAM or in swap. Without /proc, return its peak."""
    _release_freed_memory()  # A leak would otherwise fill what was freed before, and not show.
    # The first file counts the pages. The second has the kernel's running totals, which lag by some.
    for path, keys in (("smaps_rollup", ("Anonymous", "Swap")), ("status", ("VmRSS", "VmSwap"))):
        text = read(f"/proc/self/{path}")
        if sizes := [value.split()[0] for key in keys for value in values(text, key)]:
            return sum(int(size) for size in sizes if size.isdecimal()) * 1024
    return round(lifetime_peak_mb() * 2**20)


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


def heap_bytes() -> int:
    """Return what malloc has handed out and not got back, or 0 without glibc 2.33 or newer."""
    function = getattr(_c_library(), "mallinfo2", None)
    if function is None:
        return 0
    function.restype = _HeapFigures
    figures = function()
    return int(figures.uordblks + figures.hblkhd)
