"""Change points against asv's `detect_steps`, on the same simulated series, and the time that they take."""

import json
import statistics
import subprocess
import time
from itertools import pairwise

import numpy as np

from benchmarks import simulated_series as shapes
from benchmarks.figures import Figure
from ortwatch.trends.change_points import SMALLEST_STEP, find_steps
from tests.support.runtimes import make_environment

SEED = 7
"""Tune on another."""
# The shape, the runs in a series, the step, how many series with it and without, and the most % flagged and missed.
# The first row's limits are the target. The others' only keep it from getting worse.
ROWS = [
    (shapes.spiky, 120, 1.06, 2000, 1, 5),
    (shapes.spiky, 8, 1.25, 500, 3, 20),
    (shapes.spiky, 20, 1.15, 500, 3, 10),
    (shapes.spiky, 500, 1.06, 200, 3, 10),
    (shapes.spiky, 2000, 1.06, 100, 5, 10),
    (shapes.noisy, 120, 1.5, 300, 3, 20),
    (shapes.heavy_tailed, 120, 1.15, 300, 3, 20),
    (shapes.growing_noise, 120, 1.3, 300, 3, 20),
    (shapes.rounded, 120, 1.1, 300, 3, 10),
    (shapes.bursty, 40, 1.3, 300, 15, 55),
    (shapes.bursty, 120, 1.3, 300, 7, 30),
    (shapes.correlated, 120, 1.2, 300, 5, 20),
    (shapes.correlated, 500, 1.2, 200, 5, 20),
    (shapes.wandering, 120, 1.15, 300, 5, 10),
    (shapes.drifting, 120, 1.1, 300, 3, 10),
    (shapes.seasonal, 120, 1.15, 300, 3, 10),
]
_ASV = """
import json, sys
from asv import step_detect
assert step_detect._rangemedian, "asv came without its compiled part"
fits = map(step_detect.detect_steps, json.load(sys.stdin))
json.dump([[(part[0], part[2]) for part in fit] for fit in fits], sys.stdout)
"""


def measure() -> list[Figure]:
    figures = []
    for number, (shape, runs, ratio, count, most_flagged, most_missed) in enumerate(ROWS):
        random = np.random.default_rng([SEED, number])
        flat = [shapes.simulate(shape, random, runs)[0] for _ in range(count)]
        stepped, truths = zip(*(shapes.simulate(shape, random, runs, ratio) for _ in range(count)), strict=True)
        name = f"{shape.__name__.replace('_', ' ')} series of {runs} runs"
        mine, theirs = (flagged(detect(flat)) for detect in (ours, asv))
        figures.append(
            Figure(f"flagged with no step, {name}", mine, most_flagged, "%", f"asv {theirs:.3g}%, of {count}")
        )
        mine, theirs = (missed(detect(stepped), truths) for detect in (ours, asv))
        detail = f"asv {theirs:.3g}%, of {count}"
        figures.append(Figure(f"{ratio - 1:.0%} steps missed, {name}", mine, most_missed, "%", detail))
    return [*figures, _time(2000, 12), _time(20_000, 120)]


def ours(series) -> list[list[int]]:
    return [[step.index for step in find_steps(values)] for values in series]


def asv(series) -> list[list[int]]:
    command = [make_environment("asv==0.6.6"), "-c", _ASV]
    text = json.dumps([values.tolist() for values in series])
    printed = subprocess.run(command, input=text, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [
        [index for (_, old), (index, new) in pairwise(parts) if max(new / old, old / new) >= 1 + SMALLEST_STEP]
        for parts in json.loads(printed)
    ]


def flagged(found: list[list[int]]) -> float:
    return 100 * statistics.fmean(bool(indexes) for indexes in found)


def missed(found: list[list[int]], truths) -> float:
    """A step is found when it is reported alone, and within 2 runs."""
    pairs = zip(found, truths, strict=True)
    return 100 * statistics.fmean(len(indexes) != 1 or abs(indexes[0] - truth) > 2 for indexes, truth in pairs)


def _time(runs: int, limit: float) -> Figure:
    random, times = np.random.default_rng(SEED), {}
    for shape in dict.fromkeys(row[0] for row in ROWS):
        levels = 1.3 ** (np.arange(runs) // 200 % 2)
        series = [shapes.simulate(shape, random, runs)[0] * levels for _ in range(10)]
        started = time.process_time()
        ours(series)
        times[shape.__name__] = (time.process_time() - started) / len(series) * 1000
    slowest = max(times, key=times.get)
    detail = (
        f"CPU time, with a step every 200 runs; the mean of the shapes, of which {slowest} took {times[slowest]:.3g}"
    )
    return Figure(f"change points of {runs} runs", statistics.fmean(times.values()), limit, "ms", detail)
