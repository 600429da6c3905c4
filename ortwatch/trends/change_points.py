"""Find where a series steps to a new level.

A generous scan proposes places, and the weakest are dropped until the rest hold.
"""

import math
from functools import cache

import numpy as np

from ortwatch.trends.records import Step
from ortwatch.trends.step_evidence import (
    FEWEST_RUNS,
    NEAR,
    Evidence,
    Floats,
    against_bursts,
    jitter,
    least_noise,
    median,
    running_median,
    weigh,
)

SMALLEST_STEP = 0.03
_REACH = 100
"""The runs on each side that a step is judged by. Further off, drift outweighs what more runs would add."""
_WIDTHS = (FEWEST_RUNS, 6, 12, 25, 50, _REACH)
_PROPOSE_AT = 3.2
"""In deviations."""
_NEEDED = 8.0
"""Of evidence. This and the other constants were set on benchmarks/simulated_series.py."""


def find_steps(values: Floats) -> list[Step]:
    """Find the steps in positive, finite values, oldest first."""
    if len(values) < 2 * FEWEST_RUNS:
        return []
    logs = np.log(values)
    noise = _local_noise(logs)
    found = _prune(logs, noise, _propose(logs, noise))
    cuts = [0, *found, len(logs)]
    steps = []
    for number, evidence in enumerate(found.values(), 1):
        step = _step(values, cuts, number, evidence.size)
        if min(abs(evidence.size), abs(math.log(step.ratio))) >= math.log1p(SMALLEST_STEP):
            steps.append(step)
    return steps


def _propose(logs: Floats, noise: Floats) -> list[int]:
    """Propose the places where the means of two adjoining windows differ most, from narrow windows to wide ones."""
    count, smooth = len(logs), running_median(logs, 2 * FEWEST_RUNS - 1)
    sums = np.concatenate(([0], np.cumsum(np.where(np.abs(logs - smooth) > 3 * noise, smooth, logs))))
    places = np.arange(FEWEST_RUNS, count - FEWEST_RUNS + 1)
    cuts: list[int] = []
    inflation = 1.0
    for width in _WIDTHS:
        left, right = np.minimum(places, width), np.minimum(count - places, width)
        change = np.abs((sums[places + right] - sums[places]) / right - (sums[places] - sums[places - left]) / left)
        scores = change / (noise[places] * np.sqrt(1 / left + 1 / right))
        if count >= 16 * width:  # Most windows then hold no step, and show what correlated noise does at this width.
            inflation = max(1, median(scores) / 0.6745)
        scores[change < SMALLEST_STEP / 2] = 0
        taken = np.zeros(count, dtype=bool)
        for cut in cuts:
            taken[max(cut - width + 1, 0) : cut + width] = True
        high = np.flatnonzero((scores > _PROPOSE_AT * inflation) & ~taken[places])
        for cut in places[high[np.argsort(-scores[high], kind="stable")]].tolist():
            if not taken[cut]:
                cuts.append(cut)
                taken[max(cut - width + 1, 0) : cut + width] = True
    return sorted(cuts)


def _local_noise(logs: Floats) -> Floats:
    """Estimate a deviation for each run, from the differences of neighbours in its block of runs."""
    moves = np.abs(np.diff(logs))
    width = min(len(moves), 2 * NEAR)
    starts = np.linspace(0, len(moves) - width, math.ceil(len(moves) / width)).astype(int)
    middle, upper = np.sort(moves[starts[:, None] + np.arange(width)])[:, [width // 2, width * 3 // 4]].T
    blocks = np.where(middle > 0, middle, upper / 2)  # Rounded values mostly repeat.
    noise: Floats = np.interp(np.arange(len(logs)), starts + width / 2, blocks)
    return noise.clip(least_noise(logs))


def _prune(logs: Floats, noise: Floats, cuts: list[int]) -> dict[int, Evidence]:
    """Drop the cuts that fail, a round at a time. One waits for its weaker neighbours, whose runs may save it."""
    needed = _NEEDED + 2 * math.log(len(logs))  # A longer series has more places where chance can make a step.
    off = logs - running_median(logs, 9)
    spikes = (np.sign(off) * (np.abs(off) > 3 * noise)).astype(np.int8)

    @cache
    def locate(start: int, cut: int, stop: int) -> int:
        return start + _locate(logs[start:cut], logs[cut:stop])

    @cache
    def judge(start: int, cut: int, stop: int) -> Evidence:
        strength = against_bursts(logs, spikes, start, cut, stop)
        return weigh(logs[start:cut], logs[cut:stop]) if strength >= needed else Evidence(strength, 0)

    cuts = [0, *cuts, len(logs)]
    while True:
        inner = range(1, len(cuts) - 1)
        for number in inner:
            cuts[number] = locate(*_around(cuts, number, NEAR))
        found = {cuts[number]: judge(*_around(cuts, number, _REACH)) for number in inner}
        strengths = [math.inf, *(evidence.strength for evidence in found.values()), math.inf]
        failed = {cuts[at] for at in inner if min(needed, strengths[at - 1]) > strengths[at] <= strengths[at + 1]}
        if not failed:
            return found
        cuts = [cut for cut in cuts if cut not in failed]


def _around(cuts: list[int], number: int, reach: int) -> tuple[int, int, int]:
    start, cut, stop = cuts[number - 1 : number + 2]
    return max(start, cut - reach), cut, min(stop, cut + reach)


def _locate(before: Floats, after: Floats) -> int:
    """Find the best place for a step between the two levels. The loss is capped, so that a spike has no pull."""
    both, old, new = np.concatenate((before, after)), median(before), median(after)
    cap = max(3 * jitter(both), abs(new - old)) ** 2
    losses = (np.minimum((both - old) ** 2, cap) - np.minimum((both - new) ** 2, cap)).cumsum()
    # Of equal places the last, since a spike just before a step isn't yet at the new level.
    return len(both) - FEWEST_RUNS - int(losses[FEWEST_RUNS - 1 : -FEWEST_RUNS][::-1].argmin())


def _step(values: Floats, cuts: list[int], number: int, size: float) -> Step:
    """Measure the levels on each side of a cut.

    Drift would add to the difference of distant medians, so the reach that agrees best with the fitted size is used.
    """
    spans = (_around(cuts, number, reach) for reach in (_REACH, NEAR, 9))
    steps = (Step(cut, median(values[start:cut]), median(values[cut:stop])) for start, cut, stop in spans)
    return min(steps, key=lambda step: abs(math.log(step.ratio) - size))
