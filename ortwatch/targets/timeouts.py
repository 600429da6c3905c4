"""Read the time limits that variables set."""

import os
from contextlib import suppress

from ortwatch.records.finding import InputError

LOCK_SECONDS = 6 * 3600
"""A night's queue of runs fits in it, and a stuck host is still reported before the next night."""


def lock_timeout() -> float:
    """Return how long a run waits for its host or node."""
    return seconds_in("ORTWATCH_LOCK_TIMEOUT", LOCK_SECONDS)


def seconds_in(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    with suppress(ValueError):
        if (seconds := float(text)) >= 0:
            return seconds
    message = f"{variable} is {text!r}, which is not a number of seconds."
    raise InputError("bad-flag", message, "Set it to a number such as 3600, or to inf for no limit.")
