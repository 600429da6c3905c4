"""How long `doctor` takes on this Python."""

import json
import statistics
import subprocess
import time

from benchmarks.figures import Figure
from tests.support.command import ORTWATCH

ROUNDS = 5


def measure() -> list[Figure]:
    seconds = []
    for _ in range(ROUNDS + 1):
        started = time.perf_counter()
        done = subprocess.run([*ORTWATCH, "doctor", "--json"], check=True, capture_output=True)
        seconds.append(time.perf_counter() - started)
    last = json.loads(done.stdout)["links"][-1]["detail"]
    detail = f"median of {ROUNDS} after a first of {seconds[0]:.1f} s; the convolution {last}"
    return [Figure("doctor on the local target", statistics.median(seconds[1:]), 5, "s", detail)]
