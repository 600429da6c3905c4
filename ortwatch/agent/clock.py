"""Time a call by three clocks: the wall's, the CPU's, and a steady one that other work on the host can't move.

Most of a busy host's noise is time that a thread spends waiting for a CPU, which Linux counts. The steady clock leaves
that out, but only as far as the build can't have caused the wait itself. Without the count, it is the wall's clock.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from functools import lru_cache
from typing import Callable

from . import machine

_thread_time = getattr(time, "thread_time", time.process_time)  # Some Pythons for macOS lack it.
_HIGHEST_PRIORITY = -20
_SHARED_SECONDS = 0.001
_NAP_SECONDS, _MOST_NAPS = 0.012, 40
"""A nap spans a tick of the kernel's, when it counts a running thread's time."""


class Clock:
    def __init__(self, on_cpu: bool) -> None:
        """Make a clock for this thread. A device works on while the thread waits, so its calls aren't `on_cpu`."""
        self._statistics = None
        if on_cpu and not (_can_be_throttled() or _has_children()):  # Else the waits may be its own doing.
            with contextlib.suppress(OSError):
                self._statistics = os.open("/proc/thread-self/schedstat", os.O_RDONLY)

    @property
    def sees_waits(self) -> bool:
        return self._statistics is not None

    def close(self) -> None:
        if self._statistics is not None:
            os.close(self._statistics)

    def time(self, call: Callable[[], object], most: int = 1) -> list[tuple[float, float, float]]:
        """Return each call's milliseconds by the wall's clock, by the steady one, and of CPU time in all threads.

        Reading the clocks slows the next call by a few microseconds, so up to `most` short calls share a reading.
        The longest of them is taken to be the one that waited.
        """
        walls: list[float] = []
        before = self._read()
        while True:
            started = time.perf_counter()
            call()
            ended = time.perf_counter()
            walls.append(ended - started)
            if len(walls) >= most or ended - before[0] > _SHARED_SECONDS:
                break
        elapsed, waited, own_cpu, cpu = (now - then for now, then in zip(self._read(), before))
        # For as long as the process's other threads ran, they may have been what this one waited for.
        foreign = waited - max(cpu - own_cpu, 0)
        steady = list(walls)
        if foreign > 0:
            *others, longest = sorted(walls)
            own = max(max(elapsed - foreign, own_cpu) - sum(others), min(others, default=0))
            steady[walls.index(longest)] = min(longest, own or longest)
        return [(wall * 1000, ms * 1000, cpu * 1000 / len(walls)) for wall, ms in zip(walls, steady)]

    def _read(self) -> tuple[float, float, float, float]:
        """Read all the clocks at one moment. A system call is a likely place to lose the CPU, so it may take two."""
        waited = self._waited()
        while True:
            reading = time.perf_counter(), waited, _thread_time(), time.process_time()
            waited = self._waited()
            if waited == reading[1]:
                return reading

    def _waited(self) -> float:
        return 0 if self._statistics is None else int(os.pread(self._statistics, 128, 0).split()[1]) / 1e9


@lru_cache(maxsize=1)
def _can_be_throttled() -> bool:
    return (machine.cpu_quota() or math.inf) < len(machine.allowed_cpus())


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # macOS has no waitid, and no count of waits either.
        return False
    return True


def wait_for_idle_threads() -> None:
    """Wait until this process's other threads stop spinning, which a session's do for some 50 ms after its work."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return


@lru_cache(maxsize=1)
def raise_priority() -> None:
    """Put all of this process's threads ahead of other work, where that is allowed.

    Linux shares the CPUs among sessions first, and the worker has one of its own, so that is raised too.
    """
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PGRP, 0, _HIGHEST_PRIORITY)
        with open("/proc/self/autogroup", "w") as group:
            group.write(str(_HIGHEST_PRIORITY))
