"""Ties a step in a series to the run on which something changed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.environment import Change
from ortwatch.records.trend import Step

REACH = 2
"""Noise can put a step this many points from where it really is."""
_ODDS = 20
"""A place stays possible until the values favour another by more than this."""
_NEIGHBOURS = 20
_NAMES_ONLY = {"revision", "version", "build", "host"}
"""These may change with every run, and so say little about where a step is."""


def possible_places(values: NDArray[np.float64], steps: Sequence[Step], which: int) -> list[int]:
    """Where that step may be, likeliest first. A step far above the noise has one place."""
    step = steps[which]
    start = steps[which - 1].index if which else 0
    end = steps[which + 1].index if which + 1 < len(steps) else len(values)
    first = max(start, step.index - _NEIGHBOURS)
    logs = np.log(values[first : min(end, step.index + _NEIGHBOURS)])
    cut = step.index - first
    old, new = logs - math.log(step.before), logs - math.log(step.after)
    variance = (1.4826 * np.median(np.abs(np.concatenate([old[:cut], new[cut:]])))) ** 2
    gain = np.minimum(old**2, 9 * variance) - np.minimum(new**2, 9 * variance)  # A spike speaks for neither level.
    # Never past half way to another step, so that two can't meet.
    near = range(cut - min(REACH, (cut - 1) // 2), cut + min(REACH, (len(logs) - cut - 1) // 2) + 1)
    costs = {place: gain[cut:place].sum() - gain[place:cut].sum() for place in near if place != cut}
    others = [place for place in sorted(costs, key=costs.__getitem__) if costs[place] < 2 * math.log(_ODDS) * variance]
    return [first + place for place in [cut, *others]]


def settle(step: Step, changes: Mapping[int, Sequence[Change]]) -> Step:
    """`changes` has each possible place, likeliest first. One where something changed beats one where nothing did."""

    def weight(index: int) -> tuple[bool, bool]:
        return any(change.component not in _NAMES_ONLY for change in changes[index]), bool(changes[index])

    return replace(step, index=max(changes, key=weight))
