"""Makes runs of older measurements, and puts them in the series of a track where that is unambiguous."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from uuid import UUID, uuid5

from sqlalchemy import Connection, select, update

from ortwatch.db.baselines import excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.imports import Importer
from ortwatch.db.queries import read_cases
from ortwatch.db.schema import cases, results, runs
from ortwatch.db.writes import Writer
from ortwatch.records.case import Case
from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result, Run
from ortwatch.records.transfer import Imported, OlderMeasurement, PortableRun, Refused

IMPORTED = "imported"
"""The suite and target of these runs, and their track when none is named."""
_NAMESPACE = UUID("6f727477-6174-4368-8000-6f6c64657221")
"""UUIDs are derived, so that two histories that imported the same file can be merged."""

_Subject = tuple[str, str, int]
_Series = tuple[Case, str | None]


def import_older(database: Database, groups: Iterable[Sequence[OlderMeasurement]], track: str | None) -> Imported:
    """A group is the measurements of one build at one time."""
    with database.writing() as connection:
        importer = Importer(connection)
        earlier, placer = _Earlier(connection, track or IMPORTED), _Placer(connection, track or IMPORTED)
        known = 0
        for group in groups:
            made = {each.subject: placer.result(each) for each in group}
            new = earlier.lacking(group)
            known += len(group) - len(new)
            if new:
                run = _run(new[0], track or IMPORTED, [made[each.subject] for each in new])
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
    """What earlier imports put on the track. A spreadsheet that saves a file again may drop seconds and digits."""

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
        for each in group:
            twins = stored.get(each.subject, {})
            if any(_is_same_figure(each.p50_ms, p50_ms) for p50_ms in twins.values()):
                continue
            if twins:
                number, p50_ms = next(iter(twins.items()))
                problem = f"p50_ms is {each.p50_ms:g}, but was {p50_ms:g} for this time, build and case in run {number}"
                raise Refused(each.line, problem, "Correct the row, or give other hardware's file another --track.")
            new.append(each)
        return new


def _minute(time: datetime) -> datetime:
    return time.replace(second=0, microsecond=0)


def _is_same_moment(one: datetime, other: datetime) -> bool:
    early, late = sorted([one, other])
    return early in (late, late.replace(microsecond=0), _minute(late))


def _is_same_figure(one: float, other: float) -> bool:
    """Whether one is the other, rounded."""
    last_digit = max(int(Decimal(repr(each)).as_tuple().exponent) for each in (one, other))
    return abs(one - other) <= 0.5001 * 10.0**last_digit and math.isclose(one, other, rel_tol=0.05)


class _Placer:
    """A file names a model, a provider and a batch. A series also has a suite, settings and hardware."""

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
        """Those that were imported before the track had this series move into it too."""
        apart = select(cases.c.id).where(cases.c.key == Case(IMPORTED, *subject).key).scalar_subquery()
        older = results.c.run.in_(select(runs.c.number).filter_by(track=self._track, purpose="imported"))
        moved = update(results).where(results.c.track == self._track, results.c.case_id == apart, older)
        (case_id,) = Writer(self._connection).case_ids([series[0]])
        self._connection.execute(moved.where(results.c.hardware.is_(None)).values(case_id=case_id, hardware=series[1]))
        return series

    def findings(self) -> Iterator[Finding]:
        joined, without, several = (
            tuple(
                case.title
                for subject, (case, _) in self._placed.items()
                if min(len(self._own.get(subject, [])), 2) == count
            )
            for count in (1, 0, 2)
        )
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
