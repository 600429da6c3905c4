"""Write and read the JSON Lines export, which loses nothing.

Its keys are the records' fields, and old files must stay readable.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from sqlalchemy import Connection, and_, func, null, select, true

from ortwatch.data.text_files import lines_of
from ortwatch.db.queries import (
    read_cases,
    read_runs,
    result_conditions,
    run_conditions,
    runs_with_results,
    shown_tracks,
)
from ortwatch.db.schema import decisions, outputs, results, runs, samples
from ortwatch.records.finding import Refused
from ortwatch.records.request import Selection
from ortwatch.records.run import Decision
from ortwatch.records.serial import dump, record_of
from ortwatch.secrets.hiding import hidden
from ortwatch.transfer.records import PortableDecision, PortableEntry, PortableRun, Sketch

FORMAT = 1
_HEADER = "ortwatch-export"
_KINDS: dict[str, type[PortableEntry]] = {"sketch": Sketch, "run": PortableRun, "decision": PortableDecision}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_AGAIN = "Copy or export it again."
_RUNS_AT_ONCE = 50


def write_lines(file: TextIO, entries: Iterable[PortableEntry]) -> int:
    """Write an export, and return the number of runs in it."""
    print(dump({"kind": _HEADER, "format": FORMAT}), file=file)
    count = runs = 0
    for entry in entries:
        print(dump({"kind": _NAMES[type(entry)], **vars(entry)}), file=file)
        count += 1
        runs += isinstance(entry, PortableRun)
    print(dump({"kind": "end", "entries": count}), file=file)
    return runs


def looks_like_json(path: Path, encoding: str) -> bool:
    return next((text.lstrip()[0] in "{[" for text in lines_of(path, encoding) if text.strip()), False)


def read_lines(path: Path, encoding: str) -> Iterator[tuple[int, PortableEntry]]:
    """Return each entry with its line number. The header is checked at once, and the rest as it is read."""
    documents = ((line, _parse(line, text)) for line, text in enumerate(lines_of(path, encoding), 1) if text.strip())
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


class Export:
    """The selected runs, in the order of their numbers, with their selected results and without secrets."""

    def __init__(self, connection: Connection, selection: Selection) -> None:
        self._connection, self._selection = connection, selection
        self._uuids = {row.number: row.uuid for row in connection.execute(select(runs.c.number, runs.c.uuid))}
        self._tracks = shown_tracks(connection)
        chosen = select(runs.c.number).where(*runs_with_results(selection))
        self._numbers: Sequence[int] = connection.scalars(chosen.order_by(runs.c.number)).all()
        count = select(func.count()).join_from(results, runs, results.c.run == runs.c.number)
        self.results = connection.scalar(count.where(*run_conditions(selection), *result_conditions(selection))) or 0

    def entries(self) -> Iterator[PortableEntry]:
        """Yield every entry. Decisions come last and in their own order, which settles their precedence."""
        sent: set[str] = set()
        for portable in self.runs(with_samples=True):
            for digest in portable.outputs:
                if digest and digest not in sent:
                    sent.add(digest)
                    stored = self._connection.execute(select(outputs.c.sketch).where(outputs.c.digest == digest))
                    yield Sketch(stored.scalar_one())
            yield replace(portable, run=replace(portable.run, decisions=()))
        yield from self._decisions()

    def runs(self, with_samples: bool = False) -> Iterator[PortableRun]:
        for start in range(0, len(self._numbers), _RUNS_AT_ONCE):
            numbers = self._numbers[start : start + _RUNS_AT_ONCE]
            extras = self._extras(numbers, with_samples)
            for number, run in zip(numbers, read_runs(self._connection, numbers), strict=True):
                chosen = [
                    (replace(result, samples=milliseconds) if milliseconds else result, digest)
                    for result, (is_selected, digest, milliseconds) in zip(run.results, extras[number], strict=True)
                    if is_selected
                ]
                baselines = {
                    result.baseline_run: self._uuids[result.baseline_run] for result, _ in chosen if result.baseline_run
                }
                run = hidden(replace(run, track=self._tracks[run.track], results=tuple(result for result, _ in chosen)))
                yield PortableRun(run, tuple(digest for _, digest in chosen), baselines)

    def _extras(self, numbers: Sequence[int], with_samples: bool) -> dict[int, list[list[Any]]]:
        """Return for each run's results, in order, whether each is selected, its outputs' digest and its samples."""
        selected = and_(true(), *result_conditions(self._selection))
        query = select(
            results.c.run, selected, results.c.outputs_digest, samples.c.milliseconds if with_samples else null()
        )
        query = query.outerjoin_from(results, samples).where(results.c.run.in_(numbers)).order_by(results.c.id)
        extras: dict[int, list[list[Any]]] = {number: [] for number in numbers}
        for number, *extra in self._connection.execute(query):
            extras[number].append(extra)
        return extras

    def _decisions(self) -> Iterator[PortableDecision]:
        known = read_cases(self._connection)
        exported = set(self._numbers)
        for row in self._connection.execute(select(decisions).order_by(decisions.c.id)):
            if row.run in exported:
                decision = hidden(Decision(row.action, row.time, row.author, row.reason))
                yield PortableDecision(self._uuids[row.run], known.get(row.case_id), decision)
