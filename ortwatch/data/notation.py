"""Read numbers and times as people write them.

A cell is parsed in every convention that it could follow. The conventions that fit all the file's cells decide, and
where those disagree the cell is refused.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TypeVar

from babel import Locale
from babel.numbers import parse_decimal
from dateutil import parser

T = TypeVar("T")

_MARKS = {".": (",", Locale("en")), ",": (".", Locale("de"))}
"""For each decimal mark, the thousands separator that goes with it and a locale that uses both."""
_ORDERS = ("day", "month", "year")
"""What may come first in a date."""
_FIRST_YEAR = 2016
"""ONNX is younger than this, which is why 13/01/25 can't be in 2013."""
_DATE_WORDS = parser.parserinfo()
_AS_ISO = "Write the year first, as in 2025-12-31 or 2025-12-31 14:30. Add an offset such as +02:00 unless it is local."


class BadCell(Exception):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem, fix)
        self.problem, self.fix = problem, fix


class Notation:
    """The decimal mark and the date order of one file. Call `learn` on every row before reading any."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._marks, self._orders = set(_MARKS), set(_ORDERS)

    def learn(self, number: str, moment: str) -> None:
        self._marks.intersection_update(_readings(_number, number, self._marks, _MARKS) or _MARKS)
        self._orders.intersection_update(_readings(_time, moment, self._orders, _ORDERS) or _ORDERS)

    def number(self, text: str) -> float:
        return _only_number(text, self._values(text))

    def whole(self, text: str) -> int:
        if not (values := {value for value in self._values(text) if value.is_integer()}):
            raise BadCell("isn't a whole number", "Correct it, or delete the row.")
        return int(_only_number(text, values))

    def time(self, text: str) -> datetime:
        """Return a cell's time in UTC, or a naive time if the cell names no zone."""
        if not (times := sorted(set(_readings(_time, text, self._orders, _ORDERS).values()))):
            if re.fullmatch(r"\d{5}([.,]\d+)?", text.strip()):  # Counted from 1900 or from 1904, by the workbook.
                raise BadCell("is a spreadsheet's count of days", "Format the column as dates, and save it again.")
            raise BadCell("isn't a date that can be read", _AS_ISO)
        if len(times) > 1:
            either = " or ".join(f"{time.day} {time:%B %Y}" for time in times)
            raise BadCell(f"may be {either}, and the other dates don't settle which", _AS_ISO)
        return times[0].astimezone(UTC) if times[0].tzinfo else times[0]

    def _values(self, text: str) -> set[float]:
        # Commas separate the cells only where points mark the decimals.
        by_default = self._separator == "," and len(self._marks) > 1 and "," not in text
        if not (readings := _readings(_number, text, {"."} if by_default else self._marks, _MARKS)):
            raise BadCell("isn't a number", "Correct it, or delete the row.")
        return set(readings.values())


def _only_number(text: str, values: set[float]) -> float:
    if len(values) > 1:
        small, large = sorted(values, key=abs)
        problem = f"may be {small:g} or {large:g}, and the other numbers don't settle which"
        raise BadCell(problem, f"Write it as {text.strip()}0 for the first, or {large:g} for the second.")
    return next(iter(values))


def _readings(read: Callable[[str, str], T | None], text: str, *choices: Collection[str]) -> dict[str, T]:
    """Return a cell's value in each convention, from the first choice of conventions in which it has one."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").upper().split())
    for conventions in choices:
        if readings := {name: value for name in conventions if (value := read(text, name)) is not None}:
            return readings
    return {}


@lru_cache(1024)
def _number(text: str, mark: str) -> float | None:
    separator, locale = _MARKS[mark]
    grouped = text if separator in text else re.sub("[ '\u2019]", separator, text)
    with suppress(ValueError, ArithmeticError):
        if "_" not in text and math.isfinite(
            value := float(parse_decimal(re.sub(r"^\+(?=\d)", "", grouped), locale, strict=True))
        ):
            return value
    return None


@lru_cache(1024)
def _time(text: str, first: str) -> datetime | None:
    """Parse a time whose date starts with the day, the month or the year, unless its own form settles the order."""
    if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", text, re.ASCII):
        return datetime.fromtimestamp(int(text) / 1000 if len(text) == 13 and text.isdigit() else float(text), UTC)
    if len(text) > 100 or not (leading := re.search(r"\d+", re.sub(r"\d\d?(:[\d:.]+| ?[AP]\.?M)", "", text))):
        return None
    if re.fullmatch(r"[12]\d{3}(\d{4,})?", leading[0]) or any(map(_DATE_WORDS.month, re.findall("[A-Z]+", text))):
        return _parse_time(text, "month")
    if re.search(r"\d\. ?\d+\. ?\d", text):  # With points between the numbers, the day comes first.
        first = "day"
    # dateutil takes the order as a hint, and quietly uses another where the date doesn't fit it.
    time = _parse_time(text, first)
    fits = time and getattr(time, first) % 100 == int(leading[0]) and (first != "year" or time.year >= _FIRST_YEAR)
    return time if fits else None


@lru_cache(1024)
def _parse_time(text: str, first: str) -> datetime | None:
    # dateutil would read GMT+3 as POSIX does, as three hours behind, and the M of P.M. as a time zone.
    text = re.sub(r"(GMT|UTC)(?=[+-])", "", text).replace(".M.", "M")
    parse = partial(parser.parse, text, dayfirst=first == "day", yearfirst=first == "year", tzinfos=_offset)
    with suppress(ValueError, ArithmeticError):
        # A date that lacks its day, month or year would take it from the default.
        if (time := parse(default=datetime(2000, 1, 1))) == parse(default=datetime(2004, 3, 15)):
            time.utcoffset()  # This refuses an offset of a day or more.
            return time if 1 < time.year < 9999 else None
    return None


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name not in (None, "UTC", "GMT", "Z"):
        raise ValueError(f"{name} may stand for several time zones")
    return seconds
