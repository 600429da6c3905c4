"""The flags that a user passes on to an engine. They may hold secrets, so no message shows them."""

import re
from collections.abc import Sequence

from ortwatch.records.finding import InputError

_TAKEN = ("--name", "--detach", "-d", "--tty", "-t", "-it", "-ti", "-dit", "-itd", "--")


def read(given: Sequence[str]) -> list[str]:
    """A flag and its value may come as one argument, with a space between them."""
    flags = [word for each in given for word in (each.split(None, 1) if re.match(r"-[\w-]+\s", each) else [each])]
    for before, word in zip(["", *flags], flags, strict=False):
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            fix = "Give each flag its own, as in --engine-arg=--memory=2g."
            raise InputError("bad-target", "An --engine-arg is neither a flag nor a flag's value.", fix)
        if (flag := word.partition("=")[0]) in _TAKEN:
            message = f"--engine-arg can't be {flag}: ortwatch names the container, and talks to it over a pipe."
            raise InputError("bad-target", message, "Leave it out.")
    return flags


def value_of(flags: Sequence[str], *names: str) -> str | None:
    """The last value given to the flag with one of these names."""
    found = None
    for word, following in zip(flags, [*flags[1:], ""], strict=False):
        flag, equals, value = word.partition("=")
        if flag in names:
            found = value if equals else following
    return found
