"""Read a table from a CSV file, as spreadsheets save it."""

import csv
import pickle
import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar

from ortwatch.data.notation import BadCell, Notation
from ortwatch.data.text_files import lines_of
from ortwatch.records.finding import Finding, MeasureError, Refused

T = TypeVar("T")
COLUMNS = ("time", "build", "model", "provider", "batch", "p50_ms")
"""Every table that we read has these."""
_OTHER_NAMES = {
    "time": ("timestamp", "datetime", "time_utc", "timestamp_utc", "datetime_utc", "date", "date_utc"),
    "build": ("build_name", "label", "version"),
    "model": ("model_name",),
    "provider": ("execution_provider", "ep"),
    "batch": ("batch_size",),
    "p50_ms": ("median_ms", "p50_latency_ms", "latency_p50_ms", "median_latency_ms"),
    "hardware": ("gpu", "gpu_name"),
    "date": ("date_utc",),
    "time_zone": ("tz", "utc_offset"),
}
"""Where a header lacks a column's own name, the first of these that it has stands in."""
ZONE_NAME = r"(?!GMT|SAT|SEPT|OCT)[A-Z]{2,4}T"
"""A pattern for the abbreviation of a time zone other than UTC."""
_SEPARATORS = ",;\t|"
_LINES_ABOVE = 50
_MEND_QUOTES = "Mend the quotes, or save the file again."

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # An exported environment is one cell.


class Sheet:
    """A CSV file. Its header is the line near the top that names the most of `COLUMNS`, with any separator."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self._path, self.encoding = path, encoding
        self._skipped: dict[int, str] = {}
        top = list(islice(lines_of(path, encoding), _LINES_ABOVE))
        hint = re.match(r'"?sep=(.)"?\s*$', top[0], re.IGNORECASE) if top else None
        candidates = [
            (line, separator, list(map(plain_name, _cells(text, separator))))
            for line, text in enumerate(top, 1)
            for separator in _SEPARATORS + (hint[1].strip('" \r') if hint else "")
        ]
        best = max(candidates, key=lambda candidate: _columns_among(candidate[2]), default=None)
        if best is None or _columns_among(best[2]) < 2:
            where = f" in its first {_LINES_ABOVE} lines" if len(top) == _LINES_ABOVE else ""
            problem = f"it has no line of column names{where}" if any(map(str.strip, top)) else "it is empty"
            raise Refused(None, problem, f"Give an export, or save a CSV with the columns {', '.join(COLUMNS)}.")
        self._header_line, self.separator, self._names = best
        if "\0" in (header := top[self._header_line - 1]):
            fix = "Save it as UTF-8 text, or name its encoding, as in --encoding utf-16-le."
            raise Refused(None, "it has zero bytes between its letters, as UTF-16 without a byte order mark has", fix)
        self._titles = _cells(header, self.separator)
        for line, text in enumerate(top[: self._header_line - 1], 1):
            if not (hint and line == 1):
                self._skip_title(line, _cells(text, self.separator))

    def name_of(self, column: str) -> str:
        """Return the plain name that the header has for a column, which is empty if there is no such column."""
        return next((name for name in _spellings(column) if name in self._names), "")

    def has(self, column: str) -> bool:
        return bool(self.name_of(column))

    def other_columns(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Return the named columns that aren't among `columns`, as the header writes them."""
        read = {"", *map(self.name_of, columns)}
        return tuple(title.strip() for title, name in zip(self._titles, self._names, strict=True) if name not in read)

    def rows(self, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and its cells in `columns`, skipping blanks, comments and repeated headers."""
        places = [self._place(column, columns) for column in columns]
        lines = islice(lines_of(self._path, self.encoding), self._header_line, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self._header_line + 1
        try:
            for row in reader:
                cells = [row[place] if place < len(row) else "" for place in places]
                if (text := "".join(row).strip()).startswith("#") and text == row[0].strip():
                    self.skip(line, f"a comment, {quoted(text)}")
                elif plain_name(cells[0]) in _spellings(columns[0]):
                    self._skip_header(line, cells, places)
                elif text:
                    self._check_shape(line, row)
                    yield line, cells
                line = self._header_line + reader.line_num + 1
        except csv.Error:
            problem = "a quote isn't closed where its cell ends, so the file is cut short or damaged"
            raise Refused(line, problem, _MEND_QUOTES) from None

    def skip(self, line: int, reason: str) -> None:
        """Note that a row isn't imported, so that `findings` lists it."""
        self._skipped[line] = reason

    def findings(self) -> Iterator[Finding]:
        """List the rows that have been skipped so far. Rows with the same reason share a line."""
        by_reason: dict[str, list[int]] = {}
        for line, reason in sorted(self._skipped.items()):
            by_reason.setdefault(reason, []).append(line)
        if by_reason:
            count = len(self._skipped)
            message = "One row was skipped." if count == 1 else f"{count:,} rows were skipped."
            fix = "If a measurement is among them, correct its row and import the file again."
            listed = "\n".join(f"{_ranges(lines)}: {reason}" for reason, lines in by_reason.items())
            yield Finding("rows-skipped", "warning", message, fix, evidence=listed)

    def _place(self, column: str, columns: Sequence[str]) -> int:
        if not (name := self.name_of(column)):
            needed = columns if column not in COLUMNS else COLUMNS
            raise Refused(self._header_line, f"there is no column {column}", f"It needs: {', '.join(needed)}.")
        if self._names.count(name) > 1:
            raise Refused(self._header_line, f"two columns are named {column}", "Rename one.")
        return self._names.index(name)

    def _skip_title(self, line: int, row: Sequence[str]) -> None:
        filled = {name: cell for name, cell in zip(self._names, row, strict=False) if cell.strip()}
        numeric = (re.search(r"\d", filled.get(self.name_of(column), "")) for column in ("time", "p50_ms"))
        if len(filled) >= len(COLUMNS) - 1 and all(numeric) and not row[0].startswith("#"):
            problem = f"this row of data is above the column names, which are on line {self._header_line}"
            raise Refused(line, problem, "Move the column names to the top. Sorting the file may have moved them.")
        if text := " ".join(row).strip():
            self.skip(line, f"above the column names, {quoted(text)}")

    def _skip_header(self, line: int, cells: Sequence[str], places: Sequence[int]) -> None:
        if any(plain_name(cell) not in ("", self._names[place]) for cell, place in zip(cells, places, strict=True)):
            problem = f"a second table starts here, with other columns than those on line {self._header_line}"
            raise Refused(line, problem, "Save each table as a file of its own.")
        self.skip(line, "the column names again")

    def _check_shape(self, line: int, row: Sequence[str]) -> None:
        """Refuse a row whose cells don't fall into the columns, or one that has swallowed the next row."""
        width, separator = len(self._names), self.separator
        named = width if self._names[-1] else max(place for place, name in enumerate(self._names) if name) + 1
        # Where the last column can't be empty, a spare empty cell is a closing separator, and not a pushed-out value.
        is_too_wide = len(row) > width and not _columns_among([self._names[named - 1]])
        if is_too_wide or any(map(str.strip, row[named:])):
            fix = f'Put quotes round a cell that holds {separator!r}, as in "0{separator}21".'
            raise Refused(line, "the row has more cells than there are column names", fix)
        if not any(map(str.strip, row[2:])) and any(row[0].count(mark) >= len(COLUMNS) - 1 for mark in _SEPARATORS):
            fix = f"Put {separator!r} between its cells, and no quotes round the whole row."
            raise Refused(line, "the row isn't split into cells as the column names are", fix)
        later_lines = (text for cell in row if "\n" in cell or "\r" in cell for text in cell.splitlines()[1:])
        if any(text.count(separator) >= named - 1 for text in later_lines):
            raise Refused(line, "a quote opens here and closes in a later row, which it hides", _MEND_QUOTES)


def _cells(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([text[:10_000]], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def plain_name(cell: str) -> str:
    """Normalise a name, so that `P50 (ms)` equals `p50_ms`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


@lru_cache
def _spellings(column: str) -> tuple[str, ...]:
    return tuple(map(plain_name, (column, *_OTHER_NAMES.get(column, ()))))


def _columns_among(names: Sequence[str]) -> int:
    return sum(any(name in names for name in _spellings(column)) for column in COLUMNS)


def _ranges(lines: Sequence[int]) -> str:
    spans = ([line for _, line in span] for _, span in groupby(enumerate(lines), lambda pair: pair[1] - pair[0]))
    listed = ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
    return f"lines {listed}" if lines[1:] else f"line {listed}"


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "...")


def read_time(notation: Notation, text: str) -> datetime:
    """Parse a time. One that names no zone comes back naive, which Python takes for local time, as the filters do."""
    if ":" in text and (zone := re.search(rf"\b{ZONE_NAME}\b", text)):
        fix = "Write its offset, such as +01:00. Or remove it, and set TZ for the command, as in TZ=Europe/Paris."
        raise BadCell(f"has the time zone {zone[0]}, and such a name may stand for several offsets", fix)
    return notation.time(text)


def sorted_on_disk(items: Iterable[tuple[int, T]]) -> Iterator[T]:
    """Sort items by key in a temporary file, keeping the order of ties. All are consumed before this returns."""
    store = sqlite3.connect("")  # No name is a temporary file.
    try:
        store.execute("CREATE TABLE items (key INTEGER, item BLOB)")
        store.execute("CREATE INDEX by_key ON items (key)")
        store.executemany("INSERT INTO items VALUES (?, ?)", ((key, pickle.dumps(item)) for key, item in items))
    except BaseException as error:
        store.close()
        if isinstance(error, sqlite3.OperationalError):
            message = f"Can't sort the rows in a temporary file: {error}."
            raise MeasureError("file-unwritable", message, "Set TMPDIR to a folder with more space.") from None
        raise
    return _read_back(store)


def _read_back(store: sqlite3.Connection) -> Iterator[T]:
    with closing(store):
        for (item,) in store.execute("SELECT item FROM items ORDER BY key, rowid"):
            yield pickle.loads(item)


def read_cell(line: int, column: str, text: str, read: Callable[[str], T]) -> T:
    """Parse a cell that must have a value, or refuse it with its line."""
    if not text:
        raise Refused(line, f"{column} is empty", "Fill it in, or delete the row.")
    try:
        return read(text)
    except BadCell as error:
        raise Refused(line, f"{column} {quoted(text)} {error.problem}", error.fix) from None
