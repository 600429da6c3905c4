"""Levels and spreads of a series that spikes don't move."""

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
    """The windows stop at the ends, so a spike there is outvoted like any other."""
    if len(values) <= width:
        return np.full(len(values), median(values))
    starts = np.minimum(np.maximum(np.arange(len(values)) - width // 2, 0), len(values) - width)
    return np.sort(values[starts[:, None] + np.arange(width)])[:, width // 2]


def jitter(logs: Floats) -> float:
    """The median move from one run to the next, which for independent normal noise is 0.95 deviations.

    Most moves of rounded values can be zero, so it is at least a part of the smallest other move.
    """
    moves = np.abs(logs[1:] - logs[:-1])
    real = moves[moves > 0]
    return max(median(moves), float(real.min()) / 3 if len(real) else 0, LEAST_NOISE)
