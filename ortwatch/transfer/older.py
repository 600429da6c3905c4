"""Import a CSV of measurements that were made before ortwatch."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from typing import Any
from uuid import UUID, uuid5

from sqlalchemy import Connection, select, update

from ortwatch.data.notation import BadCell, Notation
from ortwatch.data.suite_file import provider_name
from ortwatch.db.baselines import excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.queries import read_cases
from ortwatch.db.schema import cases, results, runs
from ortwatch.db.writes import Writer
from ortwatch.records.case import PROVIDERS, Case
from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding, InputError, Refused
from ortwatch.records.run import Result, Run
from ortwatch.transfer.imports import Importer
from ortwatch.transfer.records import Imported, OlderMeasurement, PortableRun
from ortwatch.transfer.sheet import COLUMNS, Sheet, read_cell, sorted_on_disk

IMPORTED = "imported"
"""The suite and target of these runs, and their track when none is named."""
_NAMESPACE = UUID("6f727477-6174-4368-8000-6f6c64657221")
"""UUIDs are derived, so that two histories that imported the same file can be merged."""
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_FASTEST_MS, _SLOWEST_MS = 1e-4, 86_400_000
_LARGEST_BATCH = 100_000_000
_LONGEST_NAME = 500
_CORRECT = "Correct it, or delete the row."

_Subject = tuple[str, str, int]
_Series = tuple[Case, str | None]


def import_older(database: Database, groups: Iterable[Sequence[OlderMeasurement]], track: str | None) -> Imported:
    """Import groups of measurements, each of one build at one time, as runs."""
    with database.writing() as connection:
        importer = Importer(connection)
        earlier, placer = _Earlier(connection, track or IMPORTED), _Placer(connection, track or IMPORTED)
        known = 0
        for group in groups:
            made = {row.subject: placer.result(row) for row in group}
            new = earlier.lacking(group)
            known += len(group) - len(new)
            if new:
                run = _run(new[0], track or IMPORTED, [made[row.subject] for row in new])
                importer.take(new[0].line, PortableRun(run, (None,) * len(new), {}))
        imported = importer.finish()
    findings = placer.findings() if track else [_NO_TRACK]
    return replace(imported, known=imported.known + known, findings=(*imported.findings, *findings))


_NO_TRACK = Finding(
    "series-apart",
    "info",
    f"They are on the track {IMPORTED}, in series of their own.",
    "To put them in the series of your own runs, import the file with --track NAME.",
)


def _run(first: OlderMeasurement, track: str, made: Sequence[Result]) -> Run:
    return Run(
        uuid=str(uuid5(_NAMESPACE, ascii([track, first.time.isoformat(), first.build]))),
        started=first.time,
        finished=first.time,
        purpose="imported",
        suite=IMPORTED,
        target=IMPORTED,
        track=track,
        host="unknown",
        verdict="pass",
        build=Build(label=first.build),
        results=tuple(made),
    )


class _Earlier:
    """The measurements that earlier imports put on the track.

    A spreadsheet that saves a file again may drop seconds and digits.
    """

    def __init__(self, connection: Connection, track: str) -> None:
        self._connection = connection
        self._by_minute: dict[tuple[str, datetime], list[tuple[int, datetime]]] = {}
        query = select(runs.c.number, runs.c.label, runs.c.started).filter_by(track=track, purpose="imported")
        for number, label, time in connection.execute(query):
            self._by_minute.setdefault((label, _minute(time)), []).append((number, time))

    def lacking(self, group: Sequence[OlderMeasurement]) -> list[OlderMeasurement]:
        time = group[0].time
        near = self._by_minute.get((group[0].build, _minute(time)), [])
        if not (times := {number: other for number, other in near if _is_same_moment(time, other)}):
            return list(group)
        stored: dict[_Subject, dict[int, float]] = {}
        query = select(cases.c.model, cases.c.provider, cases.c.batch, results.c.run, results.c.p50_ms)
        query = query.join_from(results, cases).where(results.c.run.in_(times), results.c.status == "ok")
        for model, provider, batch, number, p50_ms in self._connection.execute(query):
            stored.setdefault((model, provider, batch), {})[number] = p50_ms
        new = []
        for row in group:
            twins = stored.get(row.subject, {})
            if any(_is_same_figure(row.p50_ms, p50_ms) for p50_ms in twins.values()):
                continue
            if twins:
                number, p50_ms = next(iter(twins.items()))
                problem = f"p50_ms is {row.p50_ms:g}, but was {p50_ms:g} for this time, build and case in run {number}"
                raise Refused(row.line, problem, "Correct the row, or give other hardware's file another --track.")
            new.append(row)
        return new


def _minute(time: datetime) -> datetime:
    return time.replace(second=0, microsecond=0)


def _is_same_moment(one: datetime, other: datetime) -> bool:
    early, late = sorted([one, other])
    return early in (late, late.replace(microsecond=0), _minute(late))


def _is_same_figure(one: float, other: float) -> bool:
    """Return whether one figure is the other, rounded."""
    last_digit = max(int(Decimal(repr(figure)).as_tuple().exponent) for figure in (one, other))
    return abs(one - other) <= 0.5001 * 10.0**last_digit and math.isclose(one, other, rel_tol=0.05)


class _Placer:
    """Puts measurements in a track's series where that is unambiguous.

    A file names a model, a provider and a batch. A series also has a suite, settings and hardware.
    """

    def __init__(self, connection: Connection, track: str) -> None:
        self._connection, self._track = connection, track
        self._placed: dict[_Subject, _Series] = {}
        self._own: dict[_Subject, list[_Series]] = {}
        known = read_cases(connection)
        query = select(results.c.case_id, results.c.hardware).join_from(results, runs, results.c.run == runs.c.number)
        query = query.where(results.c.track == track, results.c.status == "ok", runs.c.purpose == "tracked")
        for case_id, hardware in connection.execute(query.where(results.c.run.not_in(excluded_runs())).distinct()):
            case = known[case_id]
            self._own.setdefault((case.model, case.provider, case.batch), []).append((case, hardware))

    def result(self, measurement: OlderMeasurement) -> Result:
        subject = measurement.subject
        if subject not in self._placed:
            own = self._own.get(subject, [])
            self._placed[subject] = self._join(subject, own[0]) if len(own) == 1 else (Case(IMPORTED, *subject), None)
        case, hardware = self._placed[subject]
        return Result(case, "ok", hardware, p50_ms=measurement.p50_ms, passed=True)

    def _join(self, subject: _Subject, series: _Series) -> _Series:
        """Join a series, and move into it the measurements that were imported before the track had it."""
        apart = select(cases.c.id).where(cases.c.key == Case(IMPORTED, *subject).key).scalar_subquery()
        older = results.c.run.in_(select(runs.c.number).filter_by(track=self._track, purpose="imported"))
        moved = update(results).where(results.c.track == self._track, results.c.case_id == apart, older)
        (case_id,) = Writer(self._connection).case_ids([series[0]])
        self._connection.execute(moved.where(results.c.hardware.is_(None)).values(case_id=case_id, hardware=series[1]))
        return series

    def findings(self) -> Iterator[Finding]:
        by_series: list[list[str]] = [[], [], []]
        for subject, (case, _) in self._placed.items():
            by_series[min(len(self._own.get(subject, [])), 2)].append(case.title)
        without, joined, several = map(tuple, by_series)
        if joined:
            kinds = ", ".join(dict.fromkeys(hardware for _, hardware in self._placed.values() if hardware))
            message = f"They joined the series of the track {self._track}" + (f", on {kinds}." if kinds else ".")
            yield Finding("series-joined", "info", message, cases=joined)
        if without:
            message = f"The track {self._track} hasn't timed that model, provider and batch, so they stand apart."
            fix = "Check the names against `ortwatch trend`, or import the file again after the track's first run."
            yield Finding("series-apart", "warning", message, fix, without)
        if several:
            message = (
                f"The track {self._track} has several series of that model, provider and batch, on other hardware or "
                "with other settings. The file doesn't say which it means, so they stand apart."
            )
            yield Finding("series-apart", "warning", message, cases=several)


def read_older(sheet: Sheet) -> Iterator[list[OlderMeasurement]]:
    """Return the measurements of each build at each time, oldest first. Every cell is checked before this returns."""
    notation, count = Notation(sheet.separator), 0
    for _, (moment, *_, p50_ms) in sheet.rows(COLUMNS):
        notation.learn(_without_unit(p50_ms), moment)
        count += 1
    if not count:
        raise Refused(None, "it has column names and no rows", "Check that the whole table was saved.")
    readers = _readers(notation)
    measurements = (_measurement(line, cells, readers) for line, cells in sheet.rows(COLUMNS))
    return _groups(sorted_on_disk(((row.time - _EARLIEST) // timedelta.resolution, row) for row in measurements))


def _groups(measurements: Iterator[OlderMeasurement]) -> Iterator[list[OlderMeasurement]]:
    for _, at_once in groupby(measurements, lambda row: row.time):
        builds: dict[str, dict[tuple[str, str, int], OlderMeasurement]] = {}
        for row in at_once:
            first = builds.setdefault(row.build, {}).setdefault(row.subject, row)
            if first.p50_ms != row.p50_ms:
                problem = (
                    f"p50_ms is {row.p50_ms}, but {first.p50_ms} for this time, build and case on line {first.line}"
                )
                raise Refused(row.line, problem, "Delete one of the two rows, or give each its own time of day.")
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
