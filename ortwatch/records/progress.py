"""How the steps say what they are doing."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Takes what is about to happen, and how many of how many parts are done. It is never called during timing."""


def silent(text: str, done: int, total: int) -> None:
    """The progress that nobody watches."""
