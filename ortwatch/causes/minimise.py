"""Shrink a set of items while something still holds of it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
Items = tuple[T, ...]


def smallest(items: Sequence[T], holds: Callable[[Items[T]], bool]) -> Items[T]:
    """Return a subset of which no item can be spared, preferring early ones. `holds` must be true of them all.

    Each item that is needed costs a binary search, so this suits a few among many.
    """
    needed: Items[T] = ()
    rest = tuple(items)
    while rest and not (needed and holds(needed)):
        low, high = 0, len(rest)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if holds(needed + rest[:middle]) else (middle, high)
        needed, rest = (*needed, rest[high - 1]), rest[: high - 1]
    return needed


def halve(items: Items[T], score: Callable[[Items[T]], float], whole: float) -> Items[T]:
    """Go into the first, last or middle half that scores highest, until none scores. `whole` is the score of them all.

    The middle half holds together what the other two cut apart. A half with most of the score is taken at once.
    """
    while len(items) > 1:
        size = (len(items) + 1) // 2
        scores: dict[Items[T], float] = {}
        for start in dict.fromkeys([0, len(items) - size, (len(items) - size) // 2]):
            half = items[start : start + size]
            scores[half] = score(half)
            if scores[half] and scores[half] >= whole / 2:
                break
        items_before, (items, whole) = items, max(scores.items(), key=lambda scored: scored[1])
        if not whole:
            return items_before
    return items


def prune(items: Items[T], holds: Callable[[Items[T]], object]) -> Items[T]:
    """Drop ever shorter runs of items, from the end, until no single one can be spared."""
    size = max(len(items) // 4, 1)
    while True:
        before = len(items)
        for start in reversed(range(0, before, size)):
            if (rest := items[:start] + items[start + size :]) and holds(rest):
                items = rest
        if size == 1 and len(items) == before:
            return items
        size = max(size // 2, 1)
