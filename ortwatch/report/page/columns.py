"""Columns of numbers as bytes that compress well. script/unpack.js reads them."""

import numpy as np
from numpy.typing import NDArray

_DECADES = 20
"""On each side of 1."""


def quantised(values: NDArray[np.float64], digits: int) -> NDArray[np.int64]:
    """Each value's rank among the numbers of so many significant digits, or 0 if it is unknown or not positive."""
    known = (values > 10.0**-_DECADES) & (values < 10.0**_DECADES)
    values = np.where(known, values, 1)
    decade, least = np.floor(np.log10(values)), 10 ** (digits - 1)
    ranks = (decade + _DECADES) * 9 * least + np.rint(values / 10**decade * least) - least + 1
    return np.where(known, ranks, 0).astype(np.int64)


def packed(column: NDArray[np.int64]) -> bytes:
    """Steps between neighbours, with the sign in the lowest bit; all first bytes, then all second bytes, and so on."""
    steps = np.diff(column, prepend=0)
    unsigned = ((steps << 1) ^ (steps >> 63)).astype("<u4")
    return unsigned.view(np.uint8).reshape(-1, 4).T.tobytes()
