"""Levels and spreads of a series that spikes don't move."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LEAST_NOISE = 0.001
"""In logs. Memory can be exactly constant."""


def median(values: Floats) -> float:
    """On a few dozen values, np.median takes ten times as long."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def running_median(values: Floats, width: int) -> Floats:
    """Of an odd width. The values are mirrored at their ends."""
    return np.sort(values[_windows(len(values), width)])[:, width // 2]


@lru_cache(maxsize=256)
def _windows(count: int, width: int) -> NDArray[np.intp]:
    padded = np.pad(np.arange(count), width // 2, "symmetric")
    return np.asarray(padded[np.arange(count)[:, None] + np.arange(width)])


def jitter(logs: Floats) -> float:
    """The median move from one run to the next, which for independent normal noise is 0.95 deviations."""
    return median(np.abs(logs[1:] - logs[:-1]))


def least_noise(logs: Floats) -> float:
    """Most moves of rounded values can be zero, and then the smallest gap between two values shows the rounding."""
    ordered = np.sort(logs)
    gaps = ordered[1:] - ordered[:-1]
    gaps = gaps[gaps > 0]
    return max(float(gaps.min()) / 3 if len(gaps) else 0, LEAST_NOISE)
