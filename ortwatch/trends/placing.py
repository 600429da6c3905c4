"""Decide on which run a step happened, from the timings, the verdicts by pairs and what changed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ortwatch.records.environment import VERSIONS, Change
from ortwatch.trends.records import Step
from ortwatch.trends.step_evidence import Floats

_REACH = 2
"""Noise can put a step this many points from where it really is."""
_PAIRED_REACH = 4
"""Pairs can move a step this many points, since spikes may hide its first runs from the timings."""
_ODDS = 20
"""A place stays possible until the values favour another by more than this."""
_NEIGHBOURS = 20
_NAMES_ONLY = {"revision", "version", "build", "host"}
"""The components that may change with every run, and so say little about where a step is."""


class Paired(NamedTuple):
    """A run's speed against its baseline, where pairs or identity gave a verdict."""

    baseline: int
    """The number of the baseline's run."""
    ratio: float


def neighbourhood(steps: Sequence[Step], which: int, points: int, reach: int = _PAIRED_REACH) -> range:
    """Return the places that a step may be moved to. They end half way to the next step, so that two can't meet."""
    start, index, end = [0, *(step.index for step in steps), points][which : which + 3]
    return range(index - min(reach, (index - start - 1) // 2), index + min(reach, (end - index - 1) // 2) + 1)


def places_by_timings(values: Floats, steps: Sequence[Step], which: int) -> list[int]:
    """Return where that step may be, likeliest first. A step far above the noise has one place."""
    step = steps[which]
    start = steps[which - 1].index if which else 0
    end = steps[which + 1].index if which + 1 < len(steps) else len(values)
    first = max(start, step.index - _NEIGHBOURS)
    logs = np.log(values[first : min(end, step.index + _NEIGHBOURS)])
    cut = step.index - first
    old, new = logs - math.log(step.before), logs - math.log(step.after)
    variance = (1.4826 * np.median(np.abs(np.concatenate([old[:cut], new[cut:]])))) ** 2
    gain = np.minimum(old**2, 9 * variance) - np.minimum(new**2, 9 * variance)  # A spike speaks for neither level.
    near = [place - first for place in neighbourhood(steps, which, len(values), _REACH)]
    costs = {place: gain[cut:place].sum() - gain[place:cut].sum() for place in near if place != cut}
    others = [place for place in sorted(costs, key=costs.__getitem__) if costs[place] < 2 * math.log(_ODDS) * variance]
    return [first + place for place in [cut, *others]]


def narrowed_by_pairs(
    places: Sequence[int], size: float, numbers: Mapping[int, int], verdicts: Mapping[int, Paired]
) -> list[int]:
    """Return the places that the verdicts by pairs leave for a step, likeliest first.

    `size` is the log of the step's ratio of times. `numbers` has the run at each place near it, in order, and
    `verdicts` is by run. Pairs that don't show the step, as when the host caused it, leave `places` as they are.
    """
    moves = list(_paired_moves(numbers, verdicts))
    alike = [span for span, move in moves if 0.5 <= move / size <= 2]
    if not alike or sum(move for _, move in moves) / size < 0.5:  # A change that was undone made no step.
        return list(places)

    def distance(place: int) -> int:
        return abs(place - places[0])

    span = min(alike, key=lambda span: min(map(distance, span)))
    return [place for place in places if place in span] or sorted(span, key=distance)


def _paired_moves(numbers: Mapping[int, int], verdicts: Mapping[int, Paired]) -> Iterator[tuple[range, float]]:
    """Yield the log of each change from one verdict to the next with that baseline, and the places where it may be."""
    latest: dict[int, tuple[int, float]] = {}
    for place, number in numbers.items():
        if verdict := verdicts.get(number):
            if earlier := latest.get(verdict.baseline):
                yield range(earlier[0] + 1, place + 1), math.log(verdict.ratio / earlier[1])
            latest[verdict.baseline] = place, verdict.ratio
        latest[number] = place, 1.0  # It may be the baseline of later runs.


def likeliest_place(changes: Mapping[int, Sequence[Change]]) -> int:
    """Return the place whose changes best explain a step. `changes` has each possible place, likeliest first."""

    def weight(place: int) -> tuple[bool, bool, bool]:
        components = {change.component for change in changes[place]}
        return not components.isdisjoint(VERSIONS), bool(components - _NAMES_ONLY), bool(components)

    return max(changes, key=weight)
