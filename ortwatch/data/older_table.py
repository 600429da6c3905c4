"""Reads a CSV of measurements that were made before ortwatch."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from ortwatch.data.notation import BadCell, Notation
from ortwatch.data.providers import provider_name
from ortwatch.data.sheet import COLUMNS, Sheet, read_cell, sorted_on_disk
from ortwatch.records.case import PROVIDERS
from ortwatch.records.finding import InputError
from ortwatch.records.transfer import OlderMeasurement, Refused

_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_FASTEST_MS, _SLOWEST_MS = 1e-4, 86_400_000
_LARGEST_BATCH = 100_000_000
_LONGEST_NAME = 500
_CORRECT = "Correct it, or delete the row."


def read_older(sheet: Sheet) -> Iterator[list[OlderMeasurement]]:
    """The measurements of each build at each time, oldest first. Every cell is checked before this returns."""
    notation, count = Notation(sheet.separator), 0
    for _, (moment, *_, p50_ms) in sheet.rows(COLUMNS):
        notation.learn(_without_unit(p50_ms), moment)
        count += 1
    if not count:
        raise Refused(None, "it has column names and no rows", "Check that the whole table was saved.")
    readers = _readers(notation)
    measurements = (_measurement(line, cells, readers) for line, cells in sheet.rows(COLUMNS))
    return _groups(sorted_on_disk(((each.time - _EARLIEST) // timedelta.resolution, each) for each in measurements))


def _groups(measurements: Iterator[OlderMeasurement]) -> Iterator[list[OlderMeasurement]]:
    for _, at_once in groupby(measurements, lambda each: each.time):
        builds: dict[str, dict[tuple[str, str, int], OlderMeasurement]] = {}
        for each in at_once:
            first = builds.setdefault(each.build, {}).setdefault(each.subject, each)
            if first.p50_ms != each.p50_ms:
                problem = (
                    f"p50_ms is {each.p50_ms}, but {first.p50_ms} for this time, build and case on line {first.line}"
                )
                raise Refused(each.line, problem, "Delete one of the two rows, or give each its own time of day.")
        yield from (list(group.values()) for group in builds.values())


def _measurement(line: int, cells: Sequence[str], readers: Sequence[Callable[[str], Any]]) -> OlderMeasurement:
    columns = zip(COLUMNS, cells, readers, strict=True)
    return OlderMeasurement(line, *(read_cell(line, column, text.strip(), read) for column, text, read in columns))


def _readers(notation: Notation) -> list[Callable[[str], Any]]:
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    spellings: dict[str, str] = {}

    def time(text: str) -> datetime:
        if not _EARLIEST <= (found := notation.time(text)) <= tomorrow:
            raise BadCell(f"is {found:%Y-%m-%d}, {'in the future' if found > tomorrow else 'too long ago'}", _CORRECT)
        return found

    def batch(text: str) -> int:
        if not 1 <= (found := notation.whole(text)) <= _LARGEST_BATCH:
            raise BadCell(f"isn't between 1 and {_LARGEST_BATCH:,}", _CORRECT)
        return found

    def p50_ms(text: str) -> float:
        if not _FASTEST_MS <= (found := notation.number(_without_unit(text))) <= _SLOWEST_MS:
            raise BadCell(f"isn't between {_FASTEST_MS:g} ms and a day", "Give it in milliseconds, or delete the row.")
        return found

    def model(text: str) -> str:
        name = _name(text)
        if (first := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            raise BadCell(f"is spelt {first!r} above, and would get a series of its own", "Spell it in one way.")
        return name

    return [time, _name, model, _provider, batch, p50_ms]


def _without_unit(text: str) -> str:
    return text.strip().lower().removesuffix("ms")


def _name(text: str) -> str:
    if len(text) > _LONGEST_NAME or re.search(r"[\0-\x1f]", text):
        raise BadCell(f"isn't a name of one line and at most {_LONGEST_NAME} characters", _CORRECT)
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _provider(text: str) -> str:
    short = re.sub(r"(executionprovider|provider|ep)$", "", re.sub(r"[\W_]", "", text).lower())
    if (short := {"trt": "tensorrt"}.get(short, short)) in PROVIDERS:
        return short
    try:
        return provider_name(text, "")
    except InputError as error:
        raise BadCell("isn't a provider", error.finding.fix or "") from None
