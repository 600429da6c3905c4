"""Statistics of the blocks of a large output, gathered a piece at a time.

No statistic can move further than the worst value of its block does, so one that moves too far proves a wrong value.
"""

import numpy as np

from ortwatch.verdicts.outputs import Array

STATISTICS = ("first value", "least value", "greatest value", "mean", "greatest magnitude", *["weighted mean"] * 4)
"""Sketches of ortwatch 0.1 have the first four. The rest leave out NaN and infinity."""
FIRST, LEAST, GREATEST, MEAN, MAGNITUDE, WEIGHTED = range(6)
_SIGMAS = 7


class Blocks:
    """Cuts `size` values into `count` blocks.

    Each weighted mean gives every position a fixed pseudo-random weight from -1 to 1, so it changes when values swap.
    """

    def __init__(self, size: int, count: int) -> None:
        self._edges = np.linspace(0, size, count + 1).astype(np.int64)
        self._rows = np.zeros((len(STATISTICS), count))
        self._rows[:MEAN] = np.nan
        self._seen = 0
        self._weights = np.random.RandomState(0)  # Only this generator gives the same numbers in every NumPy.

    def add(self, values: Array) -> None:
        """Take the next values, of which there must be at least one."""
        start, self._seen = self._seen, self._seen + values.size
        first, last = np.searchsorted(self._edges, [start, self._seen - 1], "right") - 1
        rows, offsets = self._rows[:, first : last + 1], self._edges[first : last + 1] - start
        begun, starts = offsets >= 0, np.maximum(offsets, 0)
        weights = self._weights.randint(0, 1 << 32, values.size, np.uint32).astype("<u4").view(np.int8).reshape(-1, 4)
        finite = np.where(np.isfinite(values), values, 0).astype(np.float64)
        rows[FIRST, begun] = values[starts[begun]]
        with np.errstate(invalid="ignore", over="ignore"):
            # fmin and fmax step over NaN, which shows in the mean, and would otherwise hide the rest of its block.
            rows[LEAST] = np.fmin(rows[LEAST], np.fmin.reduceat(values, starts))
            rows[GREATEST] = np.fmax(rows[GREATEST], np.fmax.reduceat(values, starts))
            rows[MEAN] += np.add.reduceat(values, starts, dtype=np.float64)
            rows[MAGNITUDE] = np.maximum(rows[MAGNITUDE], np.maximum.reduceat(np.abs(finite), starts))
            for row, column in enumerate(weights.T, WEIGHTED):
                rows[row] += np.add.reduceat(finite * ((column + 0.5) / 128), starts)

    def rows(self) -> Array:
        """Return a row for each of `STATISTICS`, with a column for each block."""
        rows = self._rows.copy()
        rows[MEAN] /= np.diff(self._edges)
        rows[WEIGHTED:] /= np.diff(self._edges)
        return rows


def weighted_share(length: int) -> float:
    """Return how far a weighted mean of `length` values may move, as a share of how far each value may.

    Errors don't follow the weights, so they mostly cancel. By Hoeffding's inequality, errors that are all at their
    limit pass this share in under one block of 10 billion.
    """
    return min(1, _SIGMAS / float(np.sqrt(3 * length)))
