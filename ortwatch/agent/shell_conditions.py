"""Evaluate the expressions of `test`, `[` and `[[`. The result is None where it can't be known."""

from __future__ import annotations

import operator
import os
import re
from fnmatch import fnmatchcase
from typing import Callable

from .shell_state import UNKNOWN, State

_FILE_TESTS: dict[str, Callable[[str], bool]] = {
    "-e": os.path.exists,
    "-f": os.path.isfile,
    "-d": os.path.isdir,
    "-h": os.path.islink,
    "-L": os.path.islink,
    "-r": lambda path: os.access(path, os.R_OK),
    "-x": lambda path: os.access(path, os.X_OK),
    "-s": lambda path: os.path.exists(path) and os.path.getsize(path) > 0,
}
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_BINARY = ("=", "==", "!=", "=~", *_COMPARISONS)


def negated(result: bool | None) -> bool | None:
    return None if result is None else not result


def evaluate(words: list[str], state: State, patterns: bool = False) -> bool | None:
    """With `patterns`, the right side of `==` is a pattern, as it is in `[[`."""
    if len(words) == 3 and words[1] in _BINARY:
        return _binary(words[0], words[1], words[2], patterns)
    for connectives, decisive in ((("-o", "||"), True), (("-a", "&&"), False)):
        for index in range(1, len(words) - 1):
            if words[index] in connectives and words[:index].count("(") == words[:index].count(")"):
                sides = [evaluate(side, state, patterns) for side in (words[:index], words[index + 1 :])]
                return decisive if decisive in sides else None if None in sides else not decisive
    if len(words) < 2:
        return _unary("-n", "".join(words), state)
    if words[0] == "!":
        return negated(evaluate(words[1:], state, patterns))
    if (words[0], words[-1]) == ("(", ")"):
        return evaluate(words[1:-1], state, patterns)
    return _unary(words[0], words[1], state) if len(words) == 2 else None


def matches(text: str, pattern: str) -> bool | None:
    if pattern == "*":
        return True
    return None if UNKNOWN in text + pattern else fnmatchcase(text, pattern)


def _unary(test: str, operand: str, state: State) -> bool | None:
    if test in ("-n", "-z"):
        return None if set(operand) == {UNKNOWN} else bool(operand) == (test == "-n")
    if test == "-v" and UNKNOWN not in operand:
        return operand in state.variables
    if test not in _FILE_TESTS or state.path(operand) == UNKNOWN:
        return None
    return bool(operand) and _FILE_TESTS[test](state.path(operand))


def _binary(left: str, test: str, right: str, patterns: bool) -> bool | None:
    if UNKNOWN in left + right:
        return None
    try:
        if test in _COMPARISONS:
            return bool(getattr(operator, test[1:])(int(left), int(right)))
        if test == "=~":
            return None if "[:" in right else bool(re.search(right, left))
    except (ValueError, re.error):
        return None
    return (fnmatchcase(left, right) if patterns else left == right) == (test != "!=")
