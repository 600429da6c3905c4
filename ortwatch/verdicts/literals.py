"""Works out which literal text a regular expression can't match without."""

from itertools import product
from re import _parser  # type: ignore[attr-defined]
from typing import Any

Choice = frozenset[bytes]
"""Texts of which every match holds at least one."""
_ANYTHING: Choice = frozenset({b""})
_MOST_SPELLINGS = 32


def required_literals(pattern: str) -> list[Choice]:
    """Conditions that every match meets, the most telling first. Syntax that isn't understood adds none."""
    return _choices(_parser.parse(pattern))


def _choices(items: Any) -> list[Choice]:
    choices, run = [], _ANYTHING
    for operator, argument in items:
        spellings = _spellings(operator.name, argument)
        if spellings and len(run) * len(spellings) <= _MOST_SPELLINGS:
            run = frozenset(map(b"".join, product(run, spellings)))
            continue
        choices.append(run)
        run = spellings or _ANYTHING
        if operator.name == "SUBPATTERN":
            choices += _choices(argument[-1])
        elif operator.name == "BRANCH":
            choices.append(frozenset().union(*(_choices(branch)[0] for branch in argument[1])))
    return sorted([*choices, run], key=lambda choice: (-min(map(len, choice)), len(choice)))


def _spellings(operator: str, argument: Any) -> Choice | None:
    """Every text that one item matches, if they can be listed."""
    if operator == "LITERAL":
        return frozenset({bytes([argument])})
    if operator == "SUBPATTERN":
        return _either([argument[-1]])
    if operator == "BRANCH":
        return _either(argument[1])
    if operator == "MAX_REPEAT" and argument[:2] == (0, 1):
        return _either([[], argument[2]])
    return None


def _either(branches: Any) -> Choice | None:
    texts: set[bytes] = set()
    for branch in branches:
        parts = []
        for operator, argument in branch:
            if not (spellings := _spellings(operator.name, argument)):
                return None
            parts.append(spellings)
        texts.update(map(b"".join, product(*parts)))
    return frozenset(texts)
