"""Read a CSV of measurements that were made before ortwatch."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from ortwatch.data.notation import BadCell, Notation
from ortwatch.data.suite_file import provider_name
from ortwatch.records.case import PROVIDERS
from ortwatch.records.finding import InputError, Refused
from ortwatch.transfer.records import OlderMeasurement
from ortwatch.transfer.sheet import COLUMNS, ZONE_NAME, Sheet, plain_name, quoted, read_cell, read_time, sorted_on_disk

_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_FASTEST_MS, _SLOWEST_MS = 1e-4, 86_400_000
_LARGEST_BATCH = 100_000_000
_LONGEST_NAME = 500
_CORRECT = "Correct it, or delete the row."
_NOTHING = ("", "na", "nan", "none", "null", "unknown")
"""What people put in a cell that has no value, as plain names."""
_MILLISECONDS = re.compile(r"ms(ecs?)?|milliseconds?")
_OTHER_UNITS = re.compile(r"[nuμ]?s(ecs?)?|(nano|micro)?seconds?")
_STATISTIC = r"((grand |sub)?totals?|sum|averages?|avg|mean|median|min(imum)?|max(imum)?|stdev)"
_SUMMARY = re.compile(rf"\W*{_STATISTIC}\b|.* {_STATISTIC}$", re.I)
"""A spreadsheet's subtotals end in the word, as in `btsbot Average`."""
_UTC = re.compile(r"(utc|gmt|z|etc/utc)?([+-]0+(:00)?)?", re.I)
_OTHER_ZONE = re.compile(rf"(UTC|GMT)? ?[+-]\d[\d:]*|{ZONE_NAME}|[A-Z][a-z]+(/[A-Z][\w-]+)+")
_CLOCK = re.compile(r"\d\d?(:\d\d){1,2}([.,]\d+)? ?([ap]\.?m\.?)? ?(z|utc|gmt)?([+-][\d:]+)?", re.I)


@dataclass(frozen=True)
class Row(OlderMeasurement):
    """A measurement in a table. Its `time` is naive, and so local, if the table gives no zone for it."""

    hardware: str | None

    @property
    def written_time(self) -> datetime:
        """Return the time with a missing zone taken for UTC. That identifies the row on a host in any zone."""
        return _as_utc(self.time)


def read_older(sheet: Sheet) -> Iterator[list[Row]]:
    """Return the measurements of each build at each time, oldest first. Every cell is checked before this returns."""
    notation, count = Notation(sheet.separator), 0
    zones = {"UTC" for column in ("time", "date") if sheet.name_of(column).endswith("utc")}
    for line, cells in _cells(sheet):
        zones.add(cells.get("time_zone", ""))
        if reason := _why_skipped(line, cells):
            sheet.skip(line, reason)
            if _MILLISECONDS.fullmatch(plain_name(cells["p50_ms"])) or plain_name(cells["time"]) == "utc":
                zones.add(cells["time"].strip("()[] "))  # A row of units may name the zone.
        else:
            notation.learn(_without_unit(cells["p50_ms"]), cells["time"])
            count += 1
    if not count:
        problem = "it has column names and no rows with a figure in p50_ms"
        raise Refused(None, problem, "Check that the whole table was saved.")
    rows = _rows(sheet, _readers(notation, zones - {""}))
    return _groups(sheet, sorted_on_disk(((row.written_time - _EARLIEST) // timedelta.resolution, row) for row in rows))


def columns_read(sheet: Sheet) -> list[str]:
    return [*COLUMNS, *filter(sheet.has, ["hardware", "date", "time_zone"])]


def _cells(sheet: Sheet) -> Iterator[tuple[int, dict[str, str]]]:
    columns = columns_read(sheet)
    for line, texts in sheet.rows(columns):
        cells = dict(zip(columns, map(str.strip, texts), strict=True))
        if (date := cells.pop("date", "")) and _CLOCK.fullmatch(cells["time"]):
            cells["time"] = f"{date} {cells['time']}"
        yield line, cells


def _why_skipped(line: int, cells: Mapping[str, str]) -> str | None:
    """Return why a row holds no measurement, or None if it may hold one."""
    time, figure = cells["time"], cells["p50_ms"]
    has_time = _has_digit(time) and not _SUMMARY.match(time)
    labels = [cells[column] for column in COLUMNS[:4] if cells[column]]
    if _has_digit(figure) and not figure.startswith("#"):  # As in #DIV/0!
        if has_time:
            return None
        if _SUMMARY.match(time) or (len(labels) == 1 and (time or _SUMMARY.match(labels[0]))):
            return f"a summary, {quoted(labels[0])}"
        # Under merged cells, a real measurement has only the cells in which it differs from the row above.
        return None if labels or _has_digit(cells["batch"]) else "a figure with no time, build or model"
    if not has_time and _OTHER_UNITS.fullmatch(plain_name(figure)):
        problem = f"the unit of p50_ms is given as {quoted(figure)}"
        raise Refused(line, problem, "Convert the column to milliseconds, and delete this row.")
    if not has_time and _MILLISECONDS.fullmatch(plain_name(figure)):
        return "the units"
    if has_time and _has_digit(cells["provider"]):  # A missing cell may have moved the others to the left.
        read_cell(line, "provider", cells["provider"], _provider)
    if has_time and _has_digit(cells["batch"]):
        read_cell(line, "batch", cells["batch"], Notation(";").whole)
    if len(labels) == 1 and not figure:
        return f"no figure, only {quoted(labels[0])}"
    return f"p50_ms is {quoted(figure) if figure else 'empty'}"


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _rows(sheet: Sheet, readers: Mapping[str, Callable[[str], Any]]) -> Iterator[Row]:
    for line, cells in _cells(sheet):
        if not _why_skipped(line, cells):
            if plain_name(cells.get("hardware", "")) in _NOTHING:
                cells.pop("hardware", None)
            cells.pop("time_zone", None)
            values = {column: read_cell(line, column, text, readers[column]) for column, text in cells.items()}
            yield Row(line, hardware=values.pop("hardware", None), **values)


def _groups(sheet: Sheet, rows: Iterator[Row]) -> Iterator[list[Row]]:
    for _, at_once in groupby(rows, lambda row: row.written_time):
        builds: dict[str, dict[object, Row]] = {}
        for row in at_once:
            first = builds.setdefault(row.build, {}).setdefault((row.subject, row.hardware), row)
            if first.p50_ms != row.p50_ms:
                problem = (
                    f"p50_ms is {row.p50_ms}, but {first.p50_ms} for this time, build and case on line {first.line}"
                )
                fix = "Delete one of the two rows, or give each its own time of day or its own hardware."
                raise Refused(row.line, problem, fix)
            if first is not row:
                sheet.skip(row.line, "the same measurement as an earlier row")
        yield from (list(group.values()) for group in builds.values())


def _readers(notation: Notation, zones: Collection[str]) -> dict[str, Callable[[str], Any]]:
    """Make a reader for each column. `zones` are the texts, apart from the times, that may name the file's zone."""
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    in_utc = any(map(_UTC.fullmatch, zones))
    other_zone = min((zone for zone in zones if _OTHER_ZONE.fullmatch(zone) and not _UTC.fullmatch(zone)), default=None)

    def time(text: str) -> datetime:
        written = _as_utc(found := read_time(notation, text))
        if not _EARLIEST <= written <= tomorrow:
            raise BadCell(f"is {found:%Y-%m-%d}, {'in the future' if written > tomorrow else 'too long ago'}", _CORRECT)
        if other_zone and not found.tzinfo:
            fix = "Delete the row or column that names it, and set TZ for the command, as in TZ=Europe/Paris."
            raise BadCell(f"has no offset, and the file names the time zone {other_zone} apart from it", fix)
        return written if in_utc else found

    def batch(text: str) -> int:
        if not 1 <= (found := notation.whole(text)) <= _LARGEST_BATCH:
            raise BadCell(f"isn't between 1 and {_LARGEST_BATCH:,}", _CORRECT)
        return found

    def p50_ms(text: str) -> float:
        if not _FASTEST_MS <= (found := notation.number(_without_unit(text))) <= _SLOWEST_MS:
            raise BadCell(f"isn't between {_FASTEST_MS:g} ms and a day", "Give it in milliseconds, or delete the row.")
        return found

    readers: list[Callable[[str], Any]] = [time, _name, _spelt_one_way(), _provider, batch, p50_ms, _spelt_one_way()]
    return dict(zip((*COLUMNS, "hardware"), readers, strict=True))


def _as_utc(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _spelt_one_way() -> Callable[[str], str]:
    """Make a reader of names that refuses a second spelling of a name, which would split its series."""
    spellings: dict[str, str] = {}

    def read(text: str) -> str:
        name = _name(text)
        if (first := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            raise BadCell(f"is spelt {first!r} above, and would get a series of its own", "Spell it in one way.")
        return name

    return read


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
