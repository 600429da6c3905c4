"""Where a series steps to a new level. A generous scan proposes places, and the weakest go until the rest hold."""

import math

import numpy as np

from ortwatch.records.trend import Step
from ortwatch.verdicts.noise import LEAST_NOISE, Floats, jitter, median, running_median
from ortwatch.verdicts.step_evidence import FEWEST_RUNS, Evidence, weigh

SMALLEST_STEP = 0.03
_REACH = 100
"""The runs on each side that a step is judged by. Further off, drift outweighs what more runs would add."""
_NEAR = 30
_WIDTHS = (FEWEST_RUNS, 6, 12, 25, 50, _REACH)
_PROPOSE_AT = 3.2
"""In deviations."""
_NEEDED = 8.0


def find_steps(values: Floats) -> list[Step]:
    """The steps in positive, finite values, oldest first."""
    if len(values) < 2 * FEWEST_RUNS:
        return []
    logs = np.log(values)
    cuts = [0, *_propose(logs), len(logs)]
    found = _prune(logs, cuts)
    steps = []
    for number, evidence in enumerate(found, 1):
        step = _step(values, cuts, number, evidence.size)
        if min(abs(evidence.size), abs(math.log(step.ratio))) >= math.log1p(SMALLEST_STEP):
            steps.append(step)
    return steps


def _propose(logs: Floats) -> list[int]:
    """Where the means of two adjoining windows differ most, from narrow windows to wide ones."""
    count, noise, smooth = len(logs), _local_noise(logs), running_median(logs, 2 * FEWEST_RUNS - 1)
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
    """A deviation for each run, from the differences of neighbours in its block of runs."""
    moves = np.abs(np.diff(logs))
    width = min(len(moves), 2 * _NEAR)
    starts = np.linspace(0, len(moves) - width, math.ceil(len(moves) / width)).astype(int)
    blocks = np.sort(moves[starts[:, None] + np.arange(width)])[:, width // 2]
    return np.maximum(np.interp(np.arange(len(logs)), starts + width / 2, blocks), LEAST_NOISE)


def _prune(logs: Floats, cuts: list[int]) -> list[Evidence]:
    """Moves and deletes `cuts`, whose first and last are the series' ends. Returns the evidence for those between."""
    needed = _NEEDED + 2 * math.log(len(logs))  # A longer series has more places where chance can make a step.
    found: dict[int, Evidence] = {}
    moved = range(1, len(cuts) - 1)
    while len(cuts) > 2:
        for number in moved:
            cuts[number] = _locate(logs, cuts, number)
        for number in range(max(moved.start - 1, 1), min(moved.stop + 1, len(cuts) - 1)):
            found[cuts[number]] = weigh(*_sides(logs, cuts, number, _REACH))
        weakest = min(range(1, len(cuts) - 1), key=lambda number: found[cuts[number]].strength)
        if found[cuts[weakest]].strength >= needed:
            break
        del cuts[weakest]
        moved = range(max(weakest - 1, 1), min(weakest + 1, len(cuts) - 1))
    return [found[cut] for cut in cuts[1:-1]]


def _sides(series: Floats, cuts: list[int], number: int, reach: int) -> tuple[Floats, Floats]:
    start, cut, stop = cuts[number - 1 : number + 2]
    return series[max(start, cut - reach) : cut], series[cut : min(stop, cut + reach)]


def _locate(logs: Floats, cuts: list[int], number: int) -> int:
    """The best place near a cut for a step between its two levels. The loss is capped, so that a spike has no pull."""
    before, after = _sides(logs, cuts, number, _NEAR)
    near, old, new = np.concatenate((before, after)), median(before), median(after)
    cap = max(3 * jitter(near), abs(new - old)) ** 2
    losses = np.cumsum(np.minimum((near - old) ** 2, cap) - np.minimum((near - new) ** 2, cap))
    # Of equal places the last, since a spike just before a step isn't yet at the new level.
    from_the_end = int(losses[FEWEST_RUNS - 1 : -FEWEST_RUNS][::-1].argmin())
    return cuts[number] + len(after) - FEWEST_RUNS - from_the_end


def _step(values: Floats, cuts: list[int], number: int, size: float) -> Step:
    """Drift would add to the difference of distant medians, so take the reach that agrees best with the fitted size."""
    sides = (_sides(values, cuts, number, reach) for reach in (_REACH, _NEAR, 9))
    steps = (Step(cuts[number], median(before), median(after)) for before, after in sides)
    return min(steps, key=lambda step: abs(math.log(step.ratio) - size))
