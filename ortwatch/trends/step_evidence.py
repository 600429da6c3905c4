"""Weigh how much better a step explains two adjoining stretches of log values than noise, drift or spikes do."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LEAST_NOISE = 0.001
"""The floor for the noise of log values, since memory can be exactly constant."""
FEWEST_RUNS = 3
"""The fewest runs that make a level. Two in a row count as spikes."""
NEAR = 30
"""The runs on each side that give the level at a step."""
_SPIKE = 4.0
"""A spike is further than this many times the `jitter` from the running median."""
_WIDTH = 15
_CONTEXT = 200
"""The runs on each side whose spikes count."""
_ENDED = 1.6
"""A level that has ended takes two steps to explain, so it needs this many times the evidence."""
_OWN_NOISE_RUNS = 10
_INDEPENDENT = 0.5
"""The prior weight of independent noise. The other kinds share the rest."""


def median(values: Floats) -> float:
    """Return the median. On a few dozen values, np.median takes ten times as long."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def running_median(values: Floats, width: int) -> Floats:
    """Return the running median of an odd width. The values are mirrored at their ends."""
    return np.sort(values[_windows(len(values), width)])[:, width // 2]


@lru_cache(maxsize=256)
def _windows(count: int, width: int) -> NDArray[np.intp]:
    padded = np.pad(np.arange(count), width // 2, "symmetric")
    return np.asarray(padded[np.arange(count)[:, None] + np.arange(width)])


def jitter(logs: Floats) -> float:
    """Return the median move from one run to the next, which for independent normal noise is 0.95 deviations."""
    return median(np.abs(logs[1:] - logs[:-1]))


def least_noise(logs: Floats) -> float:
    """Return a floor for the noise. Rounded values seldom move, so their smallest gap shows the rounding."""
    ordered = np.sort(logs)
    gaps = ordered[1:] - ordered[:-1]
    gaps = gaps[gaps > 0]
    return max(float(gaps.min()) / 3 if len(gaps) else 0, LEAST_NOISE)


@dataclass(frozen=True)
class Evidence:
    strength: float
    """Twice the log of a likelihood ratio, which is comparable to a squared z-score."""
    size: float
    """The log of the ratio, without the drift."""


def weigh(before: Floats, after: Floats) -> Evidence:
    """Weigh the evidence for a step that remains after drift, correlated noise and unequal noise."""
    both = np.concatenate((before, after))
    least = 1.5 * least_noise(both)  # So that a move of two units of rounding is no spike.
    old, new = _without_spikes(before, both, least), _without_spikes(after, both, least)
    if min(len(old), len(new)) < FEWEST_RUNS:
        return Evidence(0, 0)
    fit = _against_wandering(old, new)
    nearby = jitter(np.concatenate((before[-_WIDTH:], after[:_WIDTH])))
    return Evidence(min(fit.strength, _against_unequal_noise(old, new, fit.size, nearby)), fit.size)


def against_bursts(logs: Floats, spikes: NDArray[np.int8], start: int, cut: int, stop: int) -> float:
    """Return how unlikely the shorter side is as a burst of spikes, from how often nearby ones start and last.

    `spikes` is 1 at a run far above its neighbours, and -1 at one far below.
    """
    own, other = median(logs[cut : min(stop, cut + NEAR)]), median(logs[max(start, cut - NEAR) : cut])
    if cut - start < stop - cut:
        own, other, stop = other, own, cut
    else:
        start = cut
    lead = 2 * int(np.count_nonzero((logs[start:stop] - (own + other) / 2) * (own - other) > 0)) - (stop - start)
    if lead < FEWEST_RUNS:
        return 0
    around = np.concatenate((spikes[max(start - _CONTEXT, 0) : start], spikes[stop : stop + _CONTEXT]))
    alike = around == (1 if own > other else -1)
    total, again = int(np.count_nonzero(alike)), int(np.count_nonzero(alike[1:] & alike[:-1]))
    if not total:
        return math.inf
    begins = (total - again) / (len(around) + 1)
    goes_on = (again + begins) / (total + 1)
    # Spikes differ in height by about their height, and the runs of a level by the noise.
    agreement = max(abs(own - other) / (4 * max(jitter(logs[start:stop]), LEAST_NOISE)), 1)
    strength = -2 * (math.log(begins) + (lead - 1) * math.log(goes_on / agreement))
    return strength if start == 0 or stop == len(logs) else strength / _ENDED


def _without_spikes(side: Floats, both: Floats, least: float) -> Floats:
    noise = max(jitter(side if len(side) >= _OWN_NOISE_RUNS else both), least)
    return side[np.abs(side - running_median(side, _WIDTH)) <= _SPIKE * noise]


def _against_wandering(old: Floats, new: Floats) -> Evidence:
    """Fit generalised least squares with and without the step, each averaged over the kinds of noise.

    The cosine transform makes the terms of each kind nearly independent, so a fit is a weighted sum.
    """
    count = len(old) + len(new)
    weights, costs, turn = _kinds_of_noise(count)
    rows = np.zeros((2, count))
    rows[0], rows[1, len(old) :] = np.concatenate((old, new)), 1
    data, step = (np.fft.rfft(rows, 2 * count)[:, 1:count] * turn).real
    squares, shared, norm = np.array([data * data + LEAST_NOISE**2, data * step, step * step]) @ weights
    without = -((count - 1) * np.log(squares) + costs) / 2
    with_step = -((count - 1) * np.log(squares - shared**2 / norm) + costs) / 2
    strength = 2 * (np.logaddexp.reduce(with_step) - np.logaddexp.reduce(without))
    return Evidence(float(strength), float((shared / norm)[with_step.argmax()]))


@cache
def _kinds_of_noise(count: int) -> tuple[Floats, Floats, NDArray[np.complex128]]:
    """Return each kind's inverse spectrum and cost, and the factors that make a padded FFT a cosine transform."""
    angles = np.pi * np.arange(1, count) / (2 * count)
    frequency = 2 * np.sin(angles)
    spectra = [np.ones(count - 1)]
    for memory in (0.5, 0.8, 0.95):  # Independent noise plus an autoregression.
        spectra += [1 + share / ((1 - memory) ** 2 + memory * frequency**2) for share in (0.03, 0.15, 0.75, 10)]
    for power in (2, 4):  # Plus a random walk, or a smooth curve, that outweighs it beyond so many runs.
        spectra += [1 + (runs * frequency) ** -power for runs in (0.5, 1.5, 3, 6, 12, 24)]
    priors = np.full(len(spectra), (1 - _INDEPENDENT) / (len(spectra) - 1))
    priors[0] = _INDEPENDENT
    costs = np.log(spectra).sum(axis=1) - 2 * np.log(priors)
    return 1 / np.transpose(spectra), costs, np.asarray(np.exp(-1j * angles) * math.sqrt(2 / count), np.complex128)


def _against_unequal_noise(old: Floats, new: Floats, size: float, nearby: float) -> float:
    """Return Welch's statistic, squared: a long quiet stretch mustn't vouch for a short noisy one."""
    variance = 0.0
    for side in (old, new):
        moves = side[1:] - side[:-1]
        variance += max(float(moves @ moves) / (2 * len(moves)), nearby**2, LEAST_NOISE**2) / len(side)
    return size**2 / variance
