"""Calls C libraries that may be absent, or too old to have the function."""

from __future__ import annotations

import ctypes
import os


def load(path: str | None, mode: int = os.RTLD_LOCAL) -> ctypes.CDLL | None:
    """The library, or None. No path means this process, and so its C library."""
    try:
        return ctypes.CDLL(path, mode)
    except OSError:
        return None


def call(library: ctypes.CDLL | None, name: str, *arguments: object) -> int | None:
    """What a function that returns an int returned, or None if there is no such function."""
    function = getattr(library, name, None)
    return None if function is None else int(function(*arguments))
