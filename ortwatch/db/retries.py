"""Tries again what a lost connection cut short."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

from ortwatch.db.database import HistoryDown

T = TypeVar("T")
PAUSES = (0.5, 1, 3)


def retried(action: Callable[[], T]) -> T:
    """`action` must be safe to repeat, since a commit may have arrived whose answer didn't."""
    for pause in PAUSES:
        try:
            return action()
        except HistoryDown:
            sleep(pause)
    return action()
