"""Read a table from a CSV file, as spreadsheets save it."""

import csv
import pickle
import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TypeVar

from ortwatch.data.notation import BadCell
from ortwatch.data.text_files import lines_of
from ortwatch.records.finding import MeasureError, Refused

T = TypeVar("T")
COLUMNS = ("time", "build", "model", "provider", "batch", "p50_ms")
"""Every table that we read has these."""
_LINES_ABOVE = 50

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # An exported environment is one cell.


class Sheet:
    """A CSV file. Its header is the line near the top that names the most of `COLUMNS`, with any separator."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self._path, self._encoding = path, encoding
        top = list(islice(lines_of(path, encoding), _LINES_ABOVE))
        hint = re.match(r'"?sep=(.)"?\s*$', top[0], re.IGNORECASE) if top else None
        candidates = [
            (line, separator, _names(text, separator))
            for line, text in enumerate(top, 1)
            for separator in ",;\t|" + (hint[1].strip('" \r') if hint else "")
        ]
        wanted = set(map(_name, COLUMNS))
        best = max(candidates, key=lambda candidate: len(wanted.intersection(candidate[2])), default=None)
        if best is None or len(wanted.intersection(best[2])) < 2:
            problem = "it has no line of column names" if any(map(str.strip, top)) else "it is empty"
            raise Refused(None, problem, f"Give an export, or save a CSV with the columns {', '.join(COLUMNS)}.")
        self._header_line, self.separator, self._names = best

    def has(self, column: str) -> bool:
        return _name(column) in self._names

    def rows(self, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and its cells in `columns`, skipping blanks, comments and repeated headers."""
        places = [self._place(column, columns) for column in columns]
        width = len(self._names)
        named = max(place for place, name in enumerate(self._names) if name) + 1
        lines = islice(lines_of(self._path, self._encoding), self._header_line, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self._header_line + 1
        try:
            for row in reader:
                if self._holds_data(row, places[0]):
                    if len(row) > width or any(map(str.strip, row[named:])):
                        fix = f'Put quotes round a cell that holds {self.separator!r}, as in "0{self.separator}21".'
                        raise Refused(line, "the row has more cells than there are column names", fix)
                    row += [""] * (width - len(row))
                    yield line, [row[place] for place in places]
                line = self._header_line + reader.line_num + 1
        except csv.Error:
            problem = "a quote isn't closed where its cell ends, so the file is cut short or damaged"
            raise Refused(line, problem, "Mend the quotes, or save the file again.") from None

    def _place(self, column: str, columns: Sequence[str]) -> int:
        if self._names.count(_name(column)) == 1:
            return self._names.index(_name(column))
        if self.has(column):
            raise Refused(self._header_line, f"two columns are named {column}", "Rename one.")
        raise Refused(self._header_line, f"there is no column {column}", f"It needs: {', '.join(columns)}.")

    def _holds_data(self, row: Sequence[str], place: int) -> bool:
        if not any(map(str.strip, row[1:])):
            return bool(row and row[0].strip()) and not row[0].startswith("#")
        return place >= len(row) or _name(row[place]) != self._names[place]


def _names(text: str, separator: str) -> list[str]:
    try:
        return [_name(cell) for cell in next(csv.reader([text[:10_000]], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _name(cell: str) -> str:
    """Normalise a column's name, so that `P50 (ms)` equals `p50_ms`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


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
        shown = text if len(text) <= 60 else text[:60] + "..."
        raise Refused(line, f"{column} {shown!r} {error.problem}", error.fix) from None
