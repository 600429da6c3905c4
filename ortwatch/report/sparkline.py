"""A series as one line of characters."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

BLOCKS, ASCII = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_LEAST_RANGE = math.log(1.2)
"""So that noise of a percent or two doesn't look like a mountain range."""


def sparkline(values: NDArray[np.float64], width: int, glyphs: str, levels: Iterable[float] = ()) -> str:
    """On a log scale that has room for `levels` and clips spikes. Where points share a column it is their median."""
    columns = _columns(len(values), width)
    known = values > 0
    if not known.any():
        return ""
    heights = {at: np.median(np.log(values[known & (columns == at)])) for at in np.unique(columns[known]).tolist()}
    usual = [*np.percentile(list(heights.values()), [10, 90]), *map(math.log, levels)]
    span = max(max(usual) - min(usual), _LEAST_RANGE)
    low = (max(usual) + min(usual) - span) / 2
    steps = {at: round(float((height - low) / span) * (len(glyphs) - 1)) for at, height in heights.items()}
    return "".join(
        glyphs[min(max(steps[at], 0), len(glyphs) - 1)] if at in steps else " " for at in range(columns[-1] + 1)
    )


def marks(indexes: Iterable[int], points: int, width: int) -> str:
    """The line that goes under a sparkline, with a caret at each of these points."""
    marked = set(_columns(points, width)[list(indexes)].tolist())
    return "".join("^" if at in marked else " " for at in range(min(points, width)))


def _columns(points: int, width: int) -> NDArray[np.int64]:
    return np.arange(points, dtype=np.int64) * min(points, width) // points
