"""Recognise names that a spreadsheet took for numbers or dates, and saved in its own way."""

import math
import re
from collections import Counter
from decimal import Decimal

_NUMBER = re.compile(r"\d+(\.\d+)?([eE]\d{1,3})?")
_SAVED_NUMBER = re.compile(r"(0|[1-9]\d*)([.,]\d*[1-9])?|\d([.,]\d+)?E\+\d+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SAVED_DATE = re.compile(r"\d+([./])\d\d?\1\d+")
_VERSION = re.compile(r"\d\d?([-.])\d\d?(\1\d\d?)?")
_SAVED_VERSION = re.compile(r"\d\d?/\d\d?/\d+|\d\d([-.])\d\d\1\d{4}|\d{4}-\d\d-\d\d")
"""A date that no version looks like. A version of two numbers gains the year of the save."""
_WITH_MONTH = re.compile(r"\d\d?\W+[^\W\d]{3,4}\.?|[^\W\d]{3,4}\W+\d\d")


def may_be_retyped(name: str) -> bool:
    """Return whether a spreadsheet may take a name for a number, a date or a truth value."""
    return bool(re.fullmatch(r"true|false|\W*\d[\W\de]*", name, re.IGNORECASE))


def is_retyped(name: str, cell: str) -> bool:
    """Return whether a cell is a name as a spreadsheet saves it, such as 1.2 for 1.20 or 3/14/25 for 2025-03-14."""
    if _NUMBER.fullmatch(name) and _SAVED_NUMBER.fullmatch(cell):
        if "E" in cell:  # As few as three digits are left.
            return math.isclose(float(name), float(cell.replace(",", ".")), rel_tol=0.005)
        return Decimal(name) == Decimal(cell.replace(",", "."))
    parts, saved = _date_parts(name), _date_parts(cell)
    if _VERSION.fullmatch(name) and _WITH_MONTH.fullmatch(cell):  # In any language, as 01. Feb for 1.2.
        return parts.total() == 2 and saved <= parts
    if _VERSION.fullmatch(name) and _SAVED_VERSION.fullmatch(cell):
        return parts <= saved
    return bool(_DATE.fullmatch(name) and _SAVED_DATE.fullmatch(cell)) and parts == saved


def _date_parts(date: str) -> Counter[int]:
    return Counter(int(part[-2:]) for part in re.findall(r"\d+", date))
