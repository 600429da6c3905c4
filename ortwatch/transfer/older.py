"""Add measurements that were made before ortwatch to a history, and recognise those that it has already."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID, uuid5

from sqlalchemy import Connection, select, update

from ortwatch.db.baselines import excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.queries import read_cases
from ortwatch.db.schema import cases, results, runs
from ortwatch.db.writes import Writer
from ortwatch.records.case import Case
from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding, Refused
from ortwatch.records.run import Result, Run
from ortwatch.report.wording import counted
from ortwatch.secrets.forms import redact
from ortwatch.transfer.imports import Importer
from ortwatch.transfer.older_table import Row, columns_read, read_older
from ortwatch.transfer.records import Imported, PortableRun
from ortwatch.transfer.retyping import is_retyped
from ortwatch.transfer.sheet import Sheet

IMPORTED = "imported"
"""The suite and target of these runs, and their track when none is named."""
_NAMESPACE = UUID("6f727477-6174-4368-8000-6f6c64657221")
"""UUIDs are derived, so that two histories that imported the same file can be merged."""
_OFFSET, _HARDWARE = "utc_offset_seconds", "hardware"
"""Keys of a run's settings: the offset that a time with no zone was given, and the file's name for the hardware."""
_AS_CP1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}

_Subject = tuple[str, str, int]
_Series = tuple[Case, str | None]


def import_older(db: str | None, sheet: Sheet, track: str | None) -> Imported:
    """Import a table's measurements, with a run for each time, build and hardware."""
    groups = read_older(sheet)  # A wrong file is refused before a history is made.
    with Database(db).writing() as connection:
        importer, placer = Importer(connection), _Placer(connection, track or IMPORTED)
        earlier = _Earlier(connection, track or IMPORTED, sheet.encoding)
        known = mended = 0
        for group in groups:
            new: dict[str | None, list[Row]] = {}
            for row, stored in earlier.match(group):
                result = placer.result(row)
                if stored:
                    known += 1
                    mended += earlier.mend(stored, row, result)
                else:
                    new.setdefault(row.hardware, []).append(row)
            for rows in new.values():
                run = _run(rows[0], track or IMPORTED, [placer.result(row) for row in rows])
                importer.take(rows[0].line, PortableRun(run, (None,) * len(rows), {}))
        imported = importer.finish()
    findings = [*imported.findings, *(placer.findings() if track else [_NO_TRACK])]
    if mended:
        message = f"The file's hardware and names were given to {counted(mended, 'result')} of an earlier import."
        findings.append(Finding("series-joined", "info", message))
    ignored = sheet.other_columns(columns_read(sheet))
    return replace(imported, known=imported.known + known, findings=tuple(findings), ignored_columns=ignored)


_NO_TRACK = Finding(
    "series-apart",
    "info",
    f"They are on the track {IMPORTED}, in series of their own.",
    "To put them in the series of your own runs, import the file with --track NAME.",
)


def _run(first: Row, track: str, made: Sequence[Result]) -> Run:
    started = first.time.astimezone(UTC)
    identity = [track, first.written_time.isoformat(), first.build, *filter(None, [first.hardware])]
    settings = {_OFFSET: round((first.written_time - started).total_seconds()), _HARDWARE: first.hardware}
    return Run(
        uuid=str(uuid5(_NAMESPACE, ascii(identity))),
        started=started,
        finished=started,
        purpose="imported",
        suite=IMPORTED,
        target=IMPORTED,
        track=track,
        host="unknown",
        verdict="pass",
        build=Build(label=redact(first.build)),
        results=tuple(made),
        settings={key: value for key, value in settings.items() if value},
    )


class _StoredRun(NamedTuple):
    number: int
    label: str
    settings: dict[str, Any]


class _StoredResult(NamedTuple):
    id: int
    run: _StoredRun
    subject: _Subject
    p50_ms: float

    @property
    def hardware_key(self) -> str:
        """Return the key of the run's settings that holds the hardware, if a later import named it."""
        return f"{_HARDWARE} of {Case(IMPORTED, *self.subject).title}"

    @property
    def hardware(self) -> str:
        """Return the hardware that a file named, in lower case. The result's own may be its track's instead."""
        return str(self.run.settings.get(self.hardware_key) or self.run.settings.get(_HARDWARE, "")).casefold()


_ByMinute = dict[datetime, dict[str, list[tuple[datetime, _StoredRun]]]]
"""Runs with their times, by minute and then by label."""


class _Earlier:
    """The measurements that earlier imports put on the track.

    A spreadsheet that saves a file again may drop seconds and digits, and retype a label. ortwatch 0.1 took a time
    with no zone for UTC, dropped the hardware, kept a label's secrets, and read as cp1252 whatever wasn't UTF-8.
    """

    def __init__(self, connection: Connection, track: str, encoding: str) -> None:
        self._connection, self._encoding = connection, encoding
        self._started: _ByMinute = {}
        self._written: _ByMinute = {}
        self._matched: set[int] = set()
        query = select(runs.c.started, runs.c.number, runs.c.label, runs.c.settings)
        for started, number, label, settings in connection.execute(query.filter_by(track=track, purpose="imported")):
            written = started + timedelta(seconds=settings.get(_OFFSET, 0))
            shown, run = redact(label or ""), _StoredRun(number, label, settings)
            for index, time in ((self._started, started), (self._written, written)):
                index.setdefault(_minute(time), {}).setdefault(shown, []).append((time, run))

    def match(self, group: Sequence[Row]) -> Iterator[tuple[Row, _StoredResult | None]]:
        """Pair each row of one time and build with the result that an earlier import made of it, if there is one."""
        stored = self._results_near(group[0])
        in_file = {(row.subject, (row.hardware or "").casefold()) for row in group}
        for row in group:
            twins = stored.get(row.subject) or stored.get((self._garbled(row.model), *row.subject[1:]), [])
            own = [twin for twin in twins if twin.hardware == (row.hardware or "").casefold()]
            # Where one side says less about its hardware, the figure shows whether they are one measurement.
            unclaimed = [twin for twin in twins if (row.subject, twin.hardware) not in in_file]
            possible = own or [twin for twin in unclaimed if _may_be_same_hardware(row.hardware, twin.hardware)]
            possible.sort(key=lambda twin: abs(twin.p50_ms - row.p50_ms))
            if found := next((twin for twin in possible if _is_same_figure(row.p50_ms, twin.p50_ms)), None):
                twins.remove(found)
                self._matched.add(found.id)
            elif rivals := own if row.hardware else own or twins:
                was = f"was {rivals[0].p50_ms:g} for this time, build and case in run {rivals[0].run.number}"
                fix = "Correct the row. If it is from other hardware, name that in a column called hardware."
                raise Refused(row.line, f"p50_ms is {row.p50_ms:g}, but {was}", fix)
            yield row, found

    def mend(self, stored: _StoredResult, row: Row, result: Result) -> bool:
        """Give a stored result the hardware and the names that its import lost, and return whether it lacked any."""
        lacks_hardware = bool(row.hardware and row.hardware.casefold() != stored.hardware)
        label = stored.run.label if is_retyped(stored.run.label, row.build) else redact(row.build)
        if not lacks_hardware and (stored.run.label, stored.subject) == (label, row.subject):
            return False
        if row.hardware:
            stored.run.settings[stored._replace(subject=row.subject).hardware_key] = row.hardware
        run = update(runs).where(runs.c.number == stored.run.number)
        self._connection.execute(run.values(label=label, settings=stored.run.settings))
        (case_id,) = Writer(self._connection).case_ids([result.case])
        moved = update(results).where(results.c.id == stored.id)
        self._connection.execute(moved.values(case_id=case_id, hardware=result.hardware))
        return True

    def _results_near(self, row: Row) -> dict[_Subject, list[_StoredResult]]:
        stored: dict[_Subject, list[_StoredResult]] = {}
        if near := self._runs_near(row, redact(row.build)) or self._runs_near(row, self._garbled(row.build)):
            query = select(
                results.c.id, results.c.run, results.c.p50_ms, cases.c.model, cases.c.provider, cases.c.batch
            )
            query = query.join_from(results, cases).where(results.c.run.in_(near), results.c.status == "ok")
            for id, number, p50_ms, model, provider, batch in self._connection.execute(query.order_by(results.c.id)):
                if id not in self._matched:  # An earlier row of the same minute may have it.
                    subject = model, provider, batch
                    stored.setdefault(subject, []).append(_StoredResult(id, near[number], subject, p50_ms))
        return stored

    def _runs_near(self, row: Row, label: str) -> dict[int, _StoredRun]:
        for index in (self._started, self._written) if row.time.tzinfo else (self._written,):
            by_label = index.get(_minute(row.written_time), {})
            in_minute = by_label.get(label) or [
                timed for stored, its_runs in by_label.items() if is_retyped(stored, label) for timed in its_runs
            ]
            if near := {run.number: run for time, run in in_minute if _is_same_moment(row.written_time, time)}:
                return near
        return {}

    def _garbled(self, name: str) -> str:
        """Return a name as 0.1 stored it from a file in this encoding."""
        if name.isascii():
            return name
        misread = name.encode(self._encoding, "replace").decode("utf-8", "surrogateescape").translate(_AS_CP1252)
        return unicodedata.normalize("NFC", misread.strip()).replace("\xa0", " ")


def _minute(time: datetime) -> datetime:
    return time.replace(second=0, microsecond=0)


def _is_same_moment(one: datetime, other: datetime) -> bool:
    early, late = sorted([one, other])
    return early in (late, late.replace(microsecond=0), _minute(late))


def _is_same_figure(one: float, other: float) -> bool:
    """Return whether one figure is the other, rounded."""
    last_digit = max(int(Decimal(repr(figure)).as_tuple().exponent) for figure in (one, other))
    return abs(one - other) <= 0.5001 * 10.0**last_digit and math.isclose(one, other, rel_tol=0.05)


def _has_words(hardware: str, words: str) -> bool:
    """Return whether the name of some hardware has those whole words. A Tesla T4 has `T4`, and an A100 lacks `A10`."""
    return bool(re.search(rf"(?<!\w){re.escape(words)}(?!\w)", hardware, re.IGNORECASE))


def _may_be_same_hardware(one: str | None, other: str | None) -> bool:
    return not one or not other or _has_words(one, other) or _has_words(other, one)


class _Placer:
    """Puts measurements in a track's series where that is unambiguous.

    A file names a model, a provider, a batch and perhaps the hardware. A series also has a suite and settings.
    """

    def __init__(self, connection: Connection, track: str) -> None:
        self._connection, self._track = connection, track
        self._placed: dict[tuple[_Subject, str | None], _Series] = {}
        self._own: dict[_Subject, list[_Series]] = {}
        known = read_cases(connection)
        query = select(results.c.case_id, results.c.hardware).join_from(results, runs, results.c.run == runs.c.number)
        query = query.where(results.c.track == track, results.c.status == "ok", runs.c.purpose == "tracked")
        for case_id, hardware in connection.execute(query.where(results.c.run.not_in(excluded_runs())).distinct()):
            case = known[case_id]
            self._own.setdefault((case.model, case.provider, case.batch), []).append((case, hardware))

    def result(self, row: Row) -> Result:
        if (key := (row.subject, row.hardware)) not in self._placed:
            apart, fitting = (Case(IMPORTED, *row.subject), row.hardware), self._fitting(*key)
            self._placed[key] = self._join(apart, fitting[0]) if len(fitting) == 1 else apart
        case, hardware = self._placed[key]
        return Result(case, "ok", hardware, p50_ms=row.p50_ms, passed=True)

    def _fitting(self, subject: _Subject, hardware: str | None) -> list[_Series]:
        """Return the track's series that a row may belong to. A whole name goes before a part of one."""
        own = self._own.get(subject, [])
        if not hardware:
            return own
        fitting = [series for series in own if _has_words(series[1] or "", hardware)]
        return [series for series in fitting if _has_words(hardware, series[1] or "")] or fitting

    def _join(self, apart: _Series, series: _Series) -> _Series:
        """Join a series, and move into it the measurements that were imported before the track had it."""
        case = select(cases.c.id).where(cases.c.key == apart[0].key).scalar_subquery()
        older = results.c.run.in_(select(runs.c.number).filter_by(track=self._track, purpose="imported"))
        moved = update(results).where(results.c.track == self._track, results.c.case_id == case, older)
        (case_id,) = Writer(self._connection).case_ids([series[0]])
        self._connection.execute(moved.filter_by(hardware=apart[1]).values(case_id=case_id, hardware=series[1]))
        return series

    def findings(self) -> Iterator[Finding]:
        by_fits: list[list[_Series]] = [[], [], []]
        for key, series in self._placed.items():
            by_fits[min(len(self._fitting(*key)), 2)].append(series)
        without, joined, several = by_fits
        if joined:
            message = f"They joined the series of the track {self._track}{_on(joined)}."
            yield Finding("series-joined", "info", message, cases=_titles(joined))
        if without:
            message = (
                f"The track {self._track} hasn't timed that model, provider and batch{_on(without)}, "
                "so they stand apart."
            )
            fix = "Check the names against `ortwatch trend`, or import the file again after the track's first run."
            yield Finding("series-apart", "warning", message, fix, _titles(without))
        if several:
            message = (
                f"The track {self._track} has several series of that model, provider and batch, on other hardware or "
                "with other settings. The file doesn't say which it means, so they stand apart."
            )
            fix = "If the hardware differs, name it in a column called hardware, as `ortwatch trend` shows it."
            yield Finding("series-apart", "warning", message, fix, _titles(several))


def _on(series: Iterable[_Series]) -> str:
    kinds = ", ".join(dict.fromkeys(hardware for _, hardware in series if hardware))
    return f" on {kinds}" if kinds else ""


def _titles(series: Iterable[_Series]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(case.title for case, _ in series))
