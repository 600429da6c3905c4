"""Bursty CPU hogs. Each burst lands on a random CPU, so it also hits the one that a pair is pinned to."""

import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager


@contextmanager
def hogs(count: int):
    """Each has a session of its own, since Linux shares the CPUs among sessions first."""
    processes = [subprocess.Popen([sys.executable, __file__], start_new_session=True) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


if __name__ == "__main__":
    parent, cpus = os.getppid(), sorted(os.sched_getaffinity(0))
    while os.getppid() == parent:
        os.sched_setaffinity(0, [random.choice(cpus)])
        until = time.monotonic() + random.uniform(0.02, 0.6)
        while time.monotonic() < until:
            pass
        time.sleep(random.uniform(0.02, 0.6))
