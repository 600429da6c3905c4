"""The JSON Lines export, which loses nothing. Its keys are the records' fields, and old files must stay readable."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from ortwatch.data.text_files import lines_of
from ortwatch.records.serial import dump, record_of
from ortwatch.transfer.records import PortableDecision, PortableEntry, PortableRun, Refused, Sketch

FORMAT = 1
_HEADER = "ortwatch-export"
_KINDS: dict[str, type[PortableEntry]] = {"sketch": Sketch, "run": PortableRun, "decision": PortableDecision}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_AGAIN = "Copy or export it again."


def write_lines(file: TextIO, entries: Iterable[PortableEntry]) -> int:
    """Returns how many runs it wrote."""
    print(dump({"kind": _HEADER, "format": FORMAT}), file=file)
    count = runs = 0
    for entry in entries:
        print(dump({"kind": _NAMES[type(entry)], **vars(entry)}), file=file)
        count += 1
        runs += isinstance(entry, PortableRun)
    print(dump({"kind": "end", "entries": count}), file=file)
    return runs


def looks_like_json(path: Path) -> bool:
    return next((text.lstrip()[0] in "{[" for text in lines_of(path) if text.strip()), False)


def read_lines(path: Path) -> Iterator[tuple[int, PortableEntry]]:
    """Each entry with its line. The header is checked at once, and the rest as it is read."""
    documents = ((line, _parse(line, text)) for line, text in enumerate(lines_of(path), 1) if text.strip())
    fix = "Give a file that `ortwatch export` wrote, or a CSV."
    try:
        line, header = next(documents)
    except Refused as error:
        raise Refused(error.line, error.problem, fix) from None
    if header.get("kind") != _HEADER or not isinstance(header.get("format"), int):
        raise Refused(line, "this isn't the first line of an export", fix)
    if header["format"] != FORMAT:
        problem = f"it has format {header['format']}, and this ortwatch reads format {FORMAT}"
        raise Refused(line, problem, "Upgrade ortwatch.")
    return _entries(line, documents)


def _entries(line: int, documents: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[tuple[int, PortableEntry]]:
    for count, (line, document) in enumerate(documents):
        if (kind := str(document.get("kind"))) == "end":
            if document.get("entries") != count:
                raise Refused(line, f"it counts {document.get('entries')} entries, and the file has {count}", _AGAIN)
            if after := next(documents, None):
                raise Refused(after[0], "this comes after the export's last line", "Import one export at a time.")
            return
        if kind not in _KINDS:
            raise Refused(line, "this is no run, decision or sketch", _AGAIN)
        try:
            entry: PortableEntry = record_of(_KINDS[kind], document)
        except ValueError as error:
            raise Refused(line, str(error), _AGAIN) from None
        yield line, entry
    raise Refused(line, "the file ends here, so it was cut short", _AGAIN)


def _parse(line: int, text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise Refused(line, "this isn't a whole JSON object on one line, so the file is cut short or damaged", _AGAIN)
    return document
