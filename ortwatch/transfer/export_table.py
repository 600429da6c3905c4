"""Write and read the CSV export: a row for each result, with enough to give the same trends when read back."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, TextIO, TypeVar

from ortwatch.data.notation import BadCell, Notation
from ortwatch.records.environment import VERSIONS, Build, Change, Environment, Image
from ortwatch.records.finding import Refused
from ortwatch.records.metric import METRICS, TIMES_FIRST
from ortwatch.records.run import EXCLUSIONS, Decision, Result, Run
from ortwatch.records.serial import dump, record_of
from ortwatch.transfer.records import PortableDecision, PortableEntry, PortableRun
from ortwatch.transfer.retyping import is_retyped, may_be_retyped
from ortwatch.transfer.sheet import Sheet, read_cell, read_time, sorted_on_disk

T = TypeVar("T")
_FIGURES = (
    *(metric.field for metric in TIMES_FIRST),
    *("device_share", "max_abs_error", "ratio", "ratio_low", "ratio_high", "baseline_p50_ms"),
)
_OF_CASE = ("model", "provider", "batch", "suite", "mode", "threads", "optimisation", "options", "dims")
_LATER_OF_CASE = {"session": "{}", "concurrency": "1"}
_OF_RESULT = (
    *_OF_CASE[:3],
    *_FIGURES,
    *("status", "passed", "outputs", "speed", "compared_by", "baseline_run", "hardware", "together"),
    *_OF_CASE[3:],
    *_LATER_OF_CASE,
    *("model_hash", "inputs_hash"),
)
_RUN_LEFT = ("run", "time", "build")
_RUN_RIGHT = (
    *("track", "purpose", "verdict", "excluded", "imported", *VERSIONS),
    *("host", "target", "run_suite", "build_id", "finished", "uuid"),
)
_OPTIONAL = dict.fromkeys(list(METRICS)[9:], "") | _LATER_OF_CASE
"""The columns that the first release's exports lack, with the cells that stand in for them."""
_COLUMNS = (*_RUN_LEFT, *(name for name in _OF_RESULT if name not in _OPTIONAL), *_RUN_RIGHT, *_OPTIONAL, "details")
"""Later columns go to the right, because a spreadsheet's formulas refer to columns by their places."""
_COUNT = "rows"
"""The last column, so that a file that was cut anywhere is known for it."""
_RUN_NAMES = ("build", "track", "host", "run_suite")
_KEYWORDS = ("status", "outputs", "speed", "compared_by", "mode", "optimisation", "purpose", "verdict")
_REQUIRED = {"run", "time", "finished", "batch", "status", "passed", "together", "excluded", "options", "dims"}

# A spreadsheet that expects another separator starts a cell after a semicolon or a tab too, quoted or not.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20]|')|^(?=\s|\Z)""")
_GUARD = re.compile(r"(^|[;\t\r\n])'")
_Row = tuple[int, dict[str, str]]


@dataclass(frozen=True)
class _Details:
    """The fields that are too long to repeat, and so appear in a run's first row only."""

    environment: Environment
    image: Image | None = None
    place: str | None = None
    changes: tuple[Change, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    exclusions: tuple[Decision, ...] = ()
    names: dict[str, str] = field(default_factory=dict)
    """A copy, by column, of each of the run's names that a spreadsheet may retype, as it does 1.20 to 1.2."""
    case_names: tuple[str, ...] = ()
    """The same for the names of its models and suites."""


def write_table(file: TextIO, runs: Iterable[PortableRun], rows: int) -> int:
    """Write runs with `rows` results in all, and return how many were written. One without results has no row."""
    writer, written = csv.writer(file), 0
    writer.writerow([*_COLUMNS, _COUNT])
    for run in (portable.run for portable in runs if portable.run.results):
        values = _run_values(run)
        cells = {name: _cell(values[name]) for name in (*_RUN_LEFT, *_RUN_RIGHT)}
        cells["details"] = _cell(dump(_details(run, values)))
        for result in run.results:
            low, high = result.ratio_interval or (None, None)
            values = vars(result) | vars(result.case) | {"ratio_low": low, "ratio_high": high}
            cells |= {name: _cell(values[name]) for name in _OF_RESULT}
            writer.writerow([*(cells[name] for name in _COLUMNS), rows])
            cells["details"] = None
        written += 1
    return written


def _run_values(run: Run) -> dict[str, Any]:
    renamed = {"run": run.number, "time": run.started, "run_suite": run.suite, "excluded": run.excluded}
    return vars(run) | vars(run.environment) | renamed | {"build": run.build.label, "build_id": run.build.id}


def _details(run: Run, values: Mapping[str, Any]) -> _Details:
    exclusions = tuple(decision for decision in run.decisions if decision.action in EXCLUSIONS)
    names = {column: values[column] for column in _RUN_NAMES if may_be_retyped(values[column] or "")}
    of_cases = {name for result in run.results for name in (result.case.model, result.case.suite)}
    case_names = tuple(sorted(filter(may_be_retyped, of_cases)))
    build = run.build
    return _Details(run.environment, build.image, build.place, run.changes, run.settings, exclusions, names, case_names)


def _cell(value: object) -> object:
    if value is None or isinstance(value, float):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"  # A spreadsheet would translate true and false.
    if isinstance(value, dict):
        value = dump(value)
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", value)
    return value.isoformat() if isinstance(value, datetime) else value


def is_export(sheet: Sheet) -> bool:
    return sheet.has("uuid") and sheet.has("purpose")


def read_table(sheet: Sheet) -> Iterator[tuple[int, PortableEntry]]:
    """Yield each entry with its line. The rows may have been sorted in any order."""
    notation = _survey(sheet)
    columns = [name for name in _COLUMNS if name not in _OPTIONAL or sheet.has(name)]
    rows = _results_rows(sheet, columns)
    by_run = sorted_on_disk((read_cell(line, "run", cells[0], _number), (line, cells)) for line, cells in rows)
    return _entries(by_run, columns, _readers(notation))


def _results_rows(sheet: Sheet, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows, except notes, units and totals. `columns` start with the run's number and its time."""
    for line, cells in sheet.rows(columns):
        if re.search(r"\d", cells[0] + cells[1]):
            yield line, cells
        else:
            sheet.skip(line, "no run's number and no time")


def _survey(sheet: Sheet) -> Notation:
    """Learn the notation, and check that all the rows are there."""
    notation, count, last = Notation(sheet.separator), 0, 0
    totals: dict[str, None] = {}
    counted = [_COUNT] if sheet.has(_COUNT) else []
    for line, (_, moment, p50_ms, *total) in _results_rows(sheet, ["run", "time", "p50_ms", *counted]):
        notation.learn(p50_ms, moment)
        totals.update(dict.fromkeys(total))
        count, last = count + 1, line
    if not count:
        raise Refused(None, "it has column names and no rows", "Check that the export selected some results.")
    if [total for total in totals if re.sub(r"[.,]0$|\D", "", total) != str(count)]:
        problem = f"the file ends here, after {count} rows, and the column {_COUNT} disagrees: it was cut or edited"
        raise Refused(last, problem, f"Copy or export it again. To import it as it is, delete the column {_COUNT}.")
    return notation


def _number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", digits := re.sub(r"[.,]0$|[.,'\s](?=\d{3})", "", text.strip())):
        raise BadCell("isn't a run's number", "Export the history again.")
    return int(digits)


def _readers(notation: Notation) -> dict[str, Callable[[str], Any]]:
    return {
        **dict.fromkeys(_COLUMNS, _text),
        **dict.fromkeys(_KEYWORDS, lambda text: _text(text).strip().lower()),
        **dict.fromkeys(_FIGURES, notation.number),
        **dict.fromkeys(["batch", "threads", "concurrency"], notation.whole),
        **dict.fromkeys(["run", "baseline_run"], _number),
        **dict.fromkeys(["time", "finished"], lambda text: read_time(notation, text).astimezone(UTC)),
        **dict.fromkeys(["passed", "together", "excluded", "imported"], _yes),
        **dict.fromkeys(["options", "dims", "session", "details"], _json),
    }


def _text(text: str) -> str:
    return _GUARD.sub(r"\1", text) if "'" in text else text


def _yes(text: str) -> bool:
    if (word := text.strip().lower()) not in ("yes", "no"):
        raise BadCell("is neither yes nor no", "Correct it.")
    return word == "yes"


def _json(text: str) -> Any:
    try:
        return json.loads(_text(text))
    except (ValueError, RecursionError):
        raise BadCell("isn't whole JSON", "Export the history again.") from None


def _entries(
    rows: Iterator[tuple[int, list[str]]], columns: Sequence[str], readers: Mapping[str, Callable[[str], Any]]
) -> Iterator[tuple[int, PortableEntry]]:
    uuids: dict[int, str] = {}
    exclusions: list[tuple[int, PortableDecision]] = []
    named = ((line, _OPTIONAL | dict(zip(columns, cells, strict=True))) for line, cells in rows)
    for _, group in groupby(named, lambda row: row[1]["run"]):
        rows_of_run = list(group)
        run, line = _run(rows_of_run, readers), rows_of_run[0][0]
        uuids[run.number or 0] = run.uuid
        wanted = {result.baseline_run for result in run.results}
        yield line, PortableRun(run, (None,) * len(run.results), {n: uuids[n] for n in wanted if n in uuids})
        exclusions += [(line, PortableDecision(run.uuid, None, decision)) for decision in run.decisions]
    yield from sorted(exclusions, key=lambda each: each[1].decision.time)


def _run(rows: Sequence[_Row], readers: Mapping[str, Callable[[str], Any]]) -> Run:
    line, first = rows[0]
    for other_line, cells in rows[1:]:
        for name in (*_RUN_LEFT, *_RUN_RIGHT):
            if cells[name] != first[name]:
                problem = f"{name} isn't what line {line} gives for the same run"
                raise Refused(other_line, problem, "Make the run's rows agree, or export the history again.")
    values = _values(rows[0], (*_RUN_LEFT, *_RUN_RIGHT), readers)
    with_details = next((row for row in rows if row[1]["details"]), rows[0])
    plain = {"environment": {name: values[name] for name in VERSIONS}}
    details = _record(_Details, with_details[0], _values(with_details, ["details"], readers)["details"] or plain)
    values |= {column: name for column, name in details.names.items() if column in _RUN_NAMES}
    renamed = {"number": values["run"], "started": values["time"], "suite": values["run_suite"]}
    build = Build(values["build_id"], values["build"], details.image, details.place)
    run = _record(Run, line, values | renamed | vars(details) | {"build": build, "imported": True})
    results = tuple(_result(row, readers, details.case_names) for row in rows)
    run = replace(run, results=results, decisions=details.exclusions)
    if values["excluded"] == run.excluded:
        return run
    # Someone edited the column. The time must be the same at every import, or each would add a decision.
    time = run.decisions[-1].time if run.decisions else run.finished
    edit = Decision("exclude" if values["excluded"] else "include", time, "an imported CSV", None)
    return replace(run, decisions=(*run.decisions, edit))


def _result(row: _Row, readers: Mapping[str, Callable[[str], Any]], names: Sequence[str]) -> Result:
    values = _values(row, _OF_RESULT, readers)
    for column in ("model", "suite"):
        if (cell := values[column]) and cell not in names:
            values[column] = next((name for name in names if is_retyped(name, cell)), cell)
    interval = [values["ratio_low"], values["ratio_high"]]
    values["ratio_interval"] = None if interval == [None, None] else interval
    return _record(Result, row[0], values | {"case": values})


def _values(row: _Row, names: Iterable[str], readers: Mapping[str, Callable[[str], Any]]) -> dict[str, Any]:
    line, cells = row
    return {
        name: read_cell(line, name, cells[name], readers[name]) if cells[name] or name in _REQUIRED else None
        for name in names
    }


def _record(kind: type[T], line: int, values: object) -> T:
    try:
        return record_of(kind, values)
    except ValueError as error:
        raise Refused(line, str(error), "Correct it, or export the history again.") from None
