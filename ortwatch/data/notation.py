"""Numbers and times as people write them.

A cell is read in every way that it could be meant. The ways that fit all the file's cells decide, and where those
disagree the cell is refused.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

_MARKS = ".,"
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}([{other} '\u2019])\d{{3}}(?:\1\d{{3}})*|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in zip(_MARKS, reversed(_MARKS), strict=True)
}
_PLAIN = re.compile(r"\d{1,15}\.\d+", re.ASCII)

_ORDERS = {"day": ("%d %m %Y", "%d %m %y"), "month": ("%m %d %Y", "%m %d %y"), "year": ("%y %m %d",)}
_CERTAIN = (
    "%Y %m %d",
    "%Y %b %d",
    *(f"{days} {year}" for days in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")),
)
_FIRST_YEAR = 2016
"""Before ONNX. It is why 13/01/25 can't be in 2013."""
_STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>.+?)"
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>[0-5]\d)?)?)?",
    re.ASCII,
)
_AS_ISO = "Write the year first, as in 2025-12-31 or 2025-12-31 14:30. Add an offset such as +02:00 unless it is UTC."


class BadCell(Exception):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem, fix)
        self.problem, self.fix = problem, fix


class Notation:
    """Let it learn from every row before it reads any."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._marks, self._orders = set(_MARKS), set(_ORDERS)

    def learn(self, number: str, moment: str) -> None:
        self._marks.intersection_update(_numbers(number) or self._marks)
        self._orders.intersection_update(_times(moment) or self._orders)

    def number(self, text: str) -> float:
        if self._marks == {"."} and _PLAIN.fullmatch(text):
            return float(text)
        return self._only_number(text, self._values(text))

    def whole(self, text: str) -> int:
        if not (values := {value for value in self._values(text) if value.is_integer()}):
            raise BadCell("isn't a whole number", "Correct it, or delete the row.")
        return int(self._only_number(text, values))

    def time(self, text: str) -> datetime:
        """In UTC, which is also the zone of one that names none."""
        if not (times := sorted(_fitting(_times(text), self._orders))):
            if re.fullmatch(r"\d{5}([.,]\d+)?", text.strip()):  # Counted from 1900 or from 1904, by the workbook.
                raise BadCell("is a spreadsheet's count of days", "Format the column as dates, and save it again.")
            raise BadCell("isn't a date that can be read", _AS_ISO)
        if len(times) > 1:
            either = " or ".join(f"{each.day} {each:%B %Y}" for each in times)
            raise BadCell(f"may be {either}, and the other dates don't settle which", _AS_ISO)
        return times[0]

    def _values(self, text: str) -> set[float]:
        if not (readings := _numbers(text)):
            raise BadCell("isn't a number", "Correct it, or delete the row.")
        # Commas part the cells only where points mark the decimals.
        by_default = self._separator == "," and len(self._marks) > 1 and "," not in text
        return _fitting(readings, {"."} if by_default else self._marks)

    def _only_number(self, text: str, values: set[float]) -> float:
        if len(values) > 1:
            small, large = sorted(values, key=abs)
            problem = f"may be {small:g} or {large:g}, and the other numbers don't settle which"
            raise BadCell(problem, f"Write it as {text.strip()}0 for the first, or {large:g} for the second.")
        return next(iter(values))


def _fitting(readings: Mapping[str, T], ways: set[str]) -> set[T]:
    """In a file that mixes notations, no way fits every cell, and each cell must speak for itself."""
    return {value for way, value in readings.items() if way in ways} or set(readings.values())


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").lower().split())


@lru_cache(1024)
def _numbers(text: str) -> Mapping[str, float]:
    """By the decimal mark."""
    text, readings = _tidy(text), {}
    for mark, pattern in _NUMBERS.items():
        if found := pattern.fullmatch(text):
            value = float((text.replace(found[1], "") if found[1] else text).replace(mark, "."))
            if math.isfinite(value):
                readings[mark] = value
    return readings


@lru_cache(1024)
def _times(text: str) -> Mapping[str, datetime]:
    """By what comes first in a date."""
    text = _tidy(text)
    if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", text, re.ASCII):
        seconds = int(text) / 1000 if len(text) == 13 and text.isdigit() else float(text)
        return dict.fromkeys(_ORDERS, datetime.fromtimestamp(seconds, UTC))
    if len(text) < 100 and (found := _STAMP.fullmatch(text)):
        with suppress(ValueError, OverflowError):
            clock = _clock(found.groupdict("0"))
            return {way: datetime.combine(day, clock).astimezone(UTC) for way, day in _dates(found["date"]).items()}
    return {}


def _clock(parts: Mapping[str, str]) -> time:
    hour = int(parts["hour"])
    if parts["half"] != "0":
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + 12 * (parts["half"] == "p")
    offset = timedelta(hours=int(parts["hours"]), minutes=int(parts["minutes"]))
    zone = timezone(-offset if parts["sign"] == "-" else offset)
    return time(hour, int(parts["minute"]), int(parts["second"]), int(parts["fraction"].ljust(6, "0")[:6]), zone)


@lru_cache(1024)
def _dates(text: str) -> Mapping[str, date]:
    words = " ".join(re.split(r"[-/., ]+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text).rstrip(".")))
    # With points between the numbers, nobody writes the month first.
    dotted = _ORDERS["day"] if re.fullmatch(r"\d+\. ?\d+\. ?\d+\.?", text) else ()
    if certain := _first_date(words, (*_CERTAIN, *dotted)):
        return dict.fromkeys(_ORDERS, certain)
    readings = {way: day for way, layouts in _ORDERS.items() if (day := _first_date(words, layouts))}
    return {way: day for way, day in readings.items() if way != "year" or day.year >= _FIRST_YEAR}


def _first_date(words: str, layouts: tuple[str, ...]) -> date | None:
    for layout in layouts:
        with suppress(ValueError):
            return datetime.strptime(words, layout).date()
    return None
