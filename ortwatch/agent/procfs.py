"""Ask the operating system about this process: its files in /proc, its C libraries and its peak memory.

Any of these files, libraries or functions may be missing, which is never an error here.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import sys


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


def reset_peak() -> None:
    """Reset the peak memory to what is in use now. Where that can't be done, the old peak stays."""
    # glibc keeps what an earlier case freed, and it would count against the next.
    call(load(None), "malloc_trim", ctypes.c_size_t(0))
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # resets VmHWM, says proc(5)


def peak_mb() -> float | None:
    """Return this process's peak resident memory, in units of 2**20 bytes."""
    for value in values(read("/proc/self/status"), "VmHWM"):
        if value.split()[0].isdecimal():
            return int(value.split()[0]) / 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 1024) or None
