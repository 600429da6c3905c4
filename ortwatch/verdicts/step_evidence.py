"""How much better a step explains two adjoining stretches of log values than noise, drift or spikes do."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ortwatch.verdicts.noise import LEAST_NOISE, Floats, jitter, median, running_median

FEWEST_RUNS = 3
"""At one level. Two in a row are spikes."""
_SPIKE = 4.0
"""In jitters from the running median."""
_OWN_NOISE_RUNS = 10
_INDEPENDENT = 0.5
"""The prior weight of independent noise. The other kinds share the rest."""


@dataclass(frozen=True)
class Evidence:
    strength: float
    """Twice the log of a likelihood ratio, which is comparable to a squared z-score."""
    size: float
    """The log of the ratio, without the drift."""


def weigh(before: Floats, after: Floats) -> Evidence:
    """The step is as strong as the best other explanation leaves it."""
    shared = jitter(np.concatenate((before, after)))
    old, new = _without_spikes(before, shared), _without_spikes(after, shared)
    if min(len(old), len(new)) < FEWEST_RUNS:
        return Evidence(0, 0)
    fit = _against_wandering(old, new)
    others = _against_unequal_noise(old, new, fit.size), _against_bursts(before, after, old, new, fit.size)
    return Evidence(min(fit.strength, *others), fit.size)


def _without_spikes(side: Floats, shared: float) -> Floats:
    noise = jitter(side) if len(side) >= _OWN_NOISE_RUNS else shared
    return side[np.abs(side - running_median(side, 9)) <= _SPIKE * noise]


def _against_wandering(old: Floats, new: Floats) -> Evidence:
    """Generalised least squares with and without the step, each averaged over the kinds of noise.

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
    """For each kind, the inverse of its spectrum and its cost; and what turns a padded FFT into a cosine transform."""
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
    return 1 / np.transpose(spectra), costs, np.exp(-1j * angles) * math.sqrt(2 / count)


def _against_unequal_noise(old: Floats, new: Floats, size: float) -> float:
    """Welch's statistic, squared: a long quiet stretch mustn't vouch for a short noisy one."""
    variance = 0.0
    for side in (old, new):
        moves = side[1:] - side[:-1]
        variance += (float(moves @ moves) / (2 * len(moves)) + LEAST_NOISE**2) / len(side)
    return size**2 / variance


def _against_bursts(before: Floats, after: Floats, old: Floats, new: Floats, size: float) -> float:
    """Where the longer side often strays to the shorter one's level, the shorter must last longer to be believed."""
    if len(before) < len(after):
        before, after, old, new, size = after[::-1], before[::-1], new[::-1], old[::-1], -size
    middle = (median(old[-30:]) + median(new[:30])) / 2
    lead = 2 * np.count_nonzero((new - middle) * size > 0) - len(new)
    if lead < FEWEST_RUNS:
        return 0
    strays = (before - middle) * size > 0
    if not (total := np.count_nonzero(strays)):
        return math.inf
    bursts = total - np.count_nonzero(strays[1:] & strays[:-1])
    return float(-2 * math.log(bursts / len(before)) * lead * bursts / total)
