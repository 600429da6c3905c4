"""A bursty CPU hog. Each burst lands on a random CPU, so it also hits the one that a pair is pinned to."""

import os
import random
import time

if __name__ == "__main__":
    parent, cpus = os.getppid(), sorted(os.sched_getaffinity(0))
    while os.getppid() == parent:
        os.sched_setaffinity(0, [random.choice(cpus)])
        until = time.monotonic() + random.uniform(0.02, 0.6)
        while time.monotonic() < until:
            pass
        time.sleep(random.uniform(0.02, 0.6))
