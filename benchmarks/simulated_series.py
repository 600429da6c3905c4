"""Seeded series of timings whose steps are known. A shape gives the logs of a series that has none."""

from collections.abc import Callable

import numpy as np

Shape = Callable[[np.random.Generator, int], np.ndarray]


def spiky(random, runs: int, noise: float = 0.02) -> np.ndarray:
    """Independent noise, and 4% of runs slower by 20 to 80%."""
    return random.normal(0, noise, runs) + np.log1p(random.uniform(0.2, 0.8, runs)) * (random.random(runs) < 0.04)


def noisy(random, runs: int) -> np.ndarray:
    return spiky(random, runs, 0.15)


def heavy_tailed(random, runs: int) -> np.ndarray:
    return 0.04 * random.standard_t(3, runs)


def correlated(random, runs: int) -> np.ndarray:
    return _autoregression(random, runs, 0.7, 0.04) + spiky(random, runs, 0)


def wandering(random, runs: int) -> np.ndarray:
    return np.cumsum(random.normal(0, 0.007, runs)) + spiky(random, runs)


def drifting(random, runs: int) -> np.ndarray:
    return np.linspace(0, np.log(1.25), runs) + spiky(random, runs)


def seasonal(random, runs: int) -> np.ndarray:
    return 0.05 * np.sin(2 * np.pi * (np.arange(runs) / 60 + random.random())) + spiky(random, runs)


def bursty(random, runs: int) -> np.ndarray:
    """A shared machine: spells of load, of two runs on average, slow a fifth of the runs by 10 to 90%."""
    busy = [False]
    for chance in random.random(runs):
        busy.append(chance < (0.5 if busy[-1] else 0.125))
    return random.normal(0, 0.03, runs) + np.log1p(random.uniform(0.1, 0.9, runs)) * busy[1:]


def growing_noise(random, runs: int) -> np.ndarray:
    """The noise goes from 2% to 10% somewhere, and the level stays."""
    return random.normal(0, np.where(np.arange(runs) < random.integers(runs // 4, runs), 0.02, 0.1))


def rounded(random, runs: int) -> np.ndarray:
    """Times near 0.2 ms, with two decimals."""
    return np.log(np.round(random.uniform(0.2, 0.21) * np.exp(spiky(random, runs)), 2))


def simulate(shape: Shape, random, runs: int, ratio: float = 1) -> tuple[np.ndarray, int]:
    """The values, and the first run that is multiplied by `ratio`. It is in the middle two thirds."""
    margin = max(runs // 6, 3)
    index = int(random.integers(margin, runs - margin + 1))
    return np.exp(shape(random, runs)) * np.where(np.arange(runs) < index, 1, ratio), index


def _autoregression(random, runs: int, memory: float, noise: float) -> np.ndarray:
    logs = random.normal(0, noise, runs)
    for run in range(1, runs):
        logs[run] = memory * logs[run - 1] + np.sqrt(1 - memory**2) * logs[run]
    return logs
