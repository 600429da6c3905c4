"""Time several callers that share one session, each in a thread of its own."""

from __future__ import annotations

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Sequence

FEWEST_CALLS = 4
"""For each caller. With fewer, too much of a block passes while the callers start and finish."""


def time_callers(cycles: Sequence[Sequence[Callable[[], object]]], seconds: float, most: int) -> list[float]:
    """Let each caller repeat its cycle until `seconds` pass or each has had about `most`, and time its last calls.

    Return three clocks a call, as `Clock.time` does. The callers make one another wait, so no wait is left out.
    """
    fewest, most = FEWEST_CALLS * len(cycles), most * len(cycles)
    start = threading.Barrier(len(cycles))
    walls: list[float] = []

    def call(cycle: Sequence[Callable[[], object]]) -> None:
        *others, run = cycle
        start.wait()
        deadline = time.perf_counter() + seconds
        while len(walls) < fewest or (len(walls) < most and time.perf_counter() < deadline):
            for other in others:
                other()
            started = time.perf_counter()
            run()
            walls.append((time.perf_counter() - started) * 1000)

    cpu_before = time.process_time()
    with ThreadPoolExecutor(len(cycles)) as pool:
        list(pool.map(call, cycles))
    cpu = (time.process_time() - cpu_before) * 1000 / len(walls)
    return [clock for wall in walls for clock in (wall, wall, cpu)]
