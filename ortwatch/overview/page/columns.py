"""Encode the results' figures as columns of integers that compress well, for script/unpack.js."""

import numpy as np
from numpy.typing import NDArray

_REACH = 20
_DECADES = np.arange(-_REACH, _REACH)
_MOST_DIGITS = 7
_UNKNOWN, _ZERO, _FIRST_RANK = range(3)


class Scale:
    """Numbers the values that a column can hold, in ascending order.

    A value keeps `digits` significant digits, or more where the terminal prints more. A share is printed in percent.
    """

    def __init__(self, digits: int, is_share: bool) -> None:
        decimals = np.full_like(_DECADES, 2) if is_share else np.clip(2 - _DECADES, 0, 4)
        printed = _DECADES + 1 + decimals
        kept = np.clip(printed, digits, _MOST_DIGITS)
        self._exponent = _DECADES - kept + 1
        self._least = 10 ** (kept - 1)
        self._first_rank = _FIRST_RANK + np.cumsum(9 * self._least) - 9 * self._least
        self._factor = self._least / 10.0**_DECADES
        self._printed_step = 10 ** np.clip(kept - printed, 0, _MOST_DIGITS + 1)

    def decades(self) -> list[tuple[int, int, int]]:
        """Return each decade's first rank, its first mantissa, and the power of ten that the mantissas count in."""
        return list(zip(self._first_rank.tolist(), self._least.tolist(), self._exponent.tolist(), strict=True))

    def ranks(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        ranks = np.where(values == 0, _ZERO, _UNKNOWN).astype(np.int64)
        known = (values > 10.0**-_REACH) & (values < 10.0 ** (_REACH - 1))
        values = values[known]
        decade = np.floor(np.log10(values)).astype(np.int64) + _REACH
        exact = values * self._factor[decade]
        mantissa = np.rint(exact).astype(np.int64)
        # The page rounds again. 1.23497 kept as 1.2350 might then be shown as 1.24, so it is kept as 1.2349.
        step = self._printed_step[decade]
        ties = np.flatnonzero(mantissa % step * 2 == step)
        mantissa[ties] += np.sign(np.round(exact[ties] - mantissa[ties], 6)).astype(np.int64)
        ranks[known] = self._first_rank[decade] + mantissa - self._least[decade]
        return ranks


def packed(column: NDArray[np.int64]) -> bytes:
    """Encode a column as bytes that compress well.

    They are the differences of neighbours, with the sign in the lowest bit: all first bytes, then all second ones.
    """
    steps = np.diff(column, prepend=0)
    unsigned = ((steps << 1) ^ (steps >> 63)).astype("<u4")
    return unsigned.view(np.uint8).reshape(-1, 4).T.tobytes()
