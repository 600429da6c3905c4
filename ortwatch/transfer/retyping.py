"""Recognise names that a spreadsheet took for numbers or dates, and saved in its own way."""

import math
import re
from decimal import Decimal

_NUMBER = re.compile(r"\d+(\.\d+)?([eE]\d{1,3})?")
_SAVED_NUMBER = re.compile(r"(0|[1-9]\d*)([.,]\d*[1-9])?|\d([.,]\d+)?E\+\d+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SAVED_DATE = re.compile(r"\d+([./])\d\d?\1\d+")


def may_be_retyped(name: str) -> bool:
    """Return whether a spreadsheet may take a name for a number, a date or a truth value."""
    return bool(re.fullmatch(r"true|false|\W*\d[\W\de]*", name, re.IGNORECASE))


def is_retyped(name: str, cell: str) -> bool:
    """Return whether a cell is a name as a spreadsheet saves it, such as 1.2 for 1.20 or 3/14/25 for 2025-03-14."""
    if _NUMBER.fullmatch(name) and _SAVED_NUMBER.fullmatch(cell):
        if "E" in cell:  # As few as three digits are left.
            return math.isclose(float(name), float(cell.replace(",", ".")), rel_tol=0.005)
        return Decimal(name) == Decimal(cell.replace(",", "."))
    return bool(_DATE.fullmatch(name) and _SAVED_DATE.fullmatch(cell)) and _date_parts(name) == _date_parts(cell)


def _date_parts(date: str) -> list[int]:
    return sorted(int(part[-2:]) for part in re.findall(r"\d+", date))
