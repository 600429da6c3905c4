"""Turn a selection into SQL conditions, and read runs back as records."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, exists, func, or_, select, tuple_

from ortwatch.db import schema
from ortwatch.db.database import Database
from ortwatch.db.schema import cases, decisions, results, runs
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Change, Environment, Image
from ortwatch.records.finding import Finding, InputError
from ortwatch.records.request import EVERYTHING, Selection
from ortwatch.records.run import Cause, Decision, OperatorChange, Result, Run
from ortwatch.records.serial import record_of
from ortwatch.secrets.forms import redact, redact_credentials

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Condition = ColumnElement[bool]
T = TypeVar("T", bound="DataclassInstance")
ROWS_AT_ONCE = 250
"""Larger batches outlive the garbage collector's youngest generation, and take several times as long."""
RETIRES_A_TRACK = (decisions.c.action == "retire") & decisions.c.case_id.is_(None)
"""Such a decision is stored with the track's last run, but says nothing about that run or any baseline."""
_CONTEXT_DAYS, _CONTEXT_RUNS = 120, 20


def run_conditions(selection: Selection) -> list[Condition]:
    """Return the selection's conditions on the table `runs`."""
    return _each_of(
        [runs.c.track == track for track in selection.tracks],
        [runs.c.host == host for host in selection.hosts],
        [_is_build(build) for build in selection.builds],
        [runs.c.started >= selection.since] if selection.since else [],
        [runs.c.started < selection.until] if selection.until else [],
    )


def result_conditions(selection: Selection) -> list[Condition]:
    """Return the selection's conditions on the table `results`."""
    chosen = cases.alias()
    of_cases = _each_of(
        [_is_model(chosen.c.model, model) for model in selection.models],
        [chosen.c.provider == provider for provider in selection.providers],
        [chosen.c.batch == batch for batch in selection.batches],
    )
    return _each_of(
        [results.c.case_id.in_(select(chosen.c.id).where(*of_cases))] if of_cases else [],
        [_is_on(part) for part in selection.hardware],
    )


def runs_with_results(selection: Selection) -> list[Condition]:
    """Return conditions for the selected runs, which must also have a selected result if any is asked for."""
    if not selection.narrows_results:
        return run_conditions(selection)
    has_one = exists().where(results.c.run == runs.c.number, *result_conditions(selection)).correlate(runs)
    return [*run_conditions(selection), has_one]


def results_of_runs(selection: Selection) -> list[Condition]:
    """Return conditions for the selected results, which must also be of a selected run if any is asked for."""
    if not (of_runs := run_conditions(selection)):
        return result_conditions(selection)
    return [*result_conditions(selection), results.c.run.in_(select(runs.c.number).where(*of_runs))]


def start_of_context(connection: Connection, selection: Selection) -> datetime | None:
    """Return how far back to read to make sense of a period: some months, or some runs of a track that seldom runs."""
    if not selection.since:
        return None
    tracks = select(runs.c.track).where(*run_conditions(selection)).correlate(None)
    age = func.row_number().over(partition_by=runs.c.track, order_by=runs.c.started.desc())
    query = select(runs.c.started, age.label("age")).where(runs.c.track.in_(tracks), runs.c.started < selection.since)
    earlier = query.where(runs.c.purpose.in_(["tracked", "imported"])).subquery()
    by_runs = connection.scalar(select(func.min(earlier.c.started)).where(earlier.c.age <= _CONTEXT_RUNS))
    return min(by_runs, selection.since - timedelta(days=_CONTEXT_DAYS)) if by_runs else selection.since


def _each_of(*alternatives: Sequence[Condition]) -> list[Condition]:
    return [or_(*some) for some in alternatives if some]


def _is_build(name: str) -> Condition:
    start = name.removeprefix("sha256:")
    labelled = runs.c.label == name
    return labelled | runs.c.build_id.startswith(f"sha256:{start}", autoescape=True) if len(start) >= 7 else labelled


def _is_on(hardware: str) -> Condition:
    """Match the results on some hardware, and those that failed without it on a host that had it for that case.

    A case that has lost its GPU is stored under the CPU's name, under which that case has never worked.
    """
    other, its_run, own_run = results.alias(), runs.alias(), runs.alias()
    had_it = select(other.c.case_id, its_run.c.host).join_from(other, its_run, other.c.run == its_run.c.number)
    had_it = had_it.where(other.c.hardware.icontains(hardware, autoescape=True))
    host = select(own_run.c.host).where(own_run.c.number == results.c.run).correlate(results).scalar_subquery()
    worked = select(other.c.case_id, other.c.hardware).where(other.c.status == "ok", other.c.hardware.is_not(None))
    lost_it = tuple_(results.c.case_id, host).in_(had_it.distinct())
    never_worked = tuple_(results.c.case_id, results.c.hardware).not_in(worked.distinct())
    is_named = results.c.hardware.icontains(hardware, autoescape=True)
    return is_named | ((results.c.status != "ok") & lost_it & never_worked)


def _is_model(column: ColumnElement[str], name: str) -> Condition:
    """Match a model's name. `resnet` finds resnet18 and resnet50, unless a model has that very name."""
    is_whole = exists().where(cases.alias().c.model == name)
    return (column == name) | (~is_whole & column.icontains(name, autoescape=True))


def shown_tracks(connection: Connection) -> dict[str, str]:
    """Return each track's name without its secrets. Tracks of 0.1 that would then be confused get a number."""
    shown: dict[str, str] = {}
    namesakes: dict[str, dict[str, int]] = defaultdict(dict)
    for track in connection.scalars(select(runs.c.track).group_by(runs.c.track).order_by(func.min(runs.c.number))):
        name = redact(track)
        number = namesakes[name].setdefault(redact_credentials(track), len(namesakes[name]) + 1)
        shown[track] = name if number == 1 else f"{name} {number}"
    return shown


def recent_runs(database: Database, limit: int, selection: Selection = EVERYTHING) -> list[Run]:
    """Read the latest runs, newest first, without samples and outputs."""
    runs = schema.runs.c
    chosen = select(runs.number).where(*runs_with_results(selection)).order_by(runs.started.desc(), runs.number.desc())
    with database.reading() as connection:
        return read_runs(connection, connection.scalars(chosen.limit(limit)).all())


def selected_cases(database: Database, runs: Sequence[Run], selection: Selection) -> list[set[str] | None]:
    """Return for each run the keys of the cases that the selection asks about, or None for all."""
    if not selection.narrows_results:
        return [None] * len(runs)
    keys = select(schema.cases.c.key).join_from(schema.results, schema.cases).where(*result_conditions(selection))
    with database.reading() as connection:
        return [set(connection.scalars(keys.where(schema.results.c.run == run.number))) for run in runs]


def require_a_run(database: Database, selection: Selection) -> None:
    """Raise if the filters match no run, since a mistyped one mustn't replace a file with an empty one."""
    if selection != EVERYTHING and not recent_runs(database, 1, selection):
        message = f"No run in {database.name} matches those filters."
        raise InputError("run-not-found", message, "See `ortwatch history`.")


def find_run(database: Database, name: str, selection: Selection = EVERYTHING) -> Run:
    """Find a run by its number or UUID, `last`, or the latest run of a label or build."""
    runs = schema.runs.c
    number = name.removeprefix("#")
    ways: list[ColumnElement[bool]] = [runs.number == int(number)] if number.isdecimal() and len(number) < 10 else []
    ways += [runs.label == name, runs.number > 0] if name == "last" else [runs.label == name]
    if len(start := name.removeprefix("sha256:")) >= 7:
        ways += [
            runs.uuid.startswith(start, autoescape=True),
            runs.build_id.startswith(f"sha256:{start}", autoescape=True),
        ]
    with database.reading() as connection:
        latest = select(runs.number).where(*runs_with_results(selection))
        latest = latest.order_by(runs.finished.desc(), runs.number.desc()).limit(1)
        found = list(dict.fromkeys(filter(None, (connection.scalar(latest.where(way)) for way in ways))))
        if len(found) > 1 and name.isdecimal():  # CI systems number their builds too.
            message = f"{name} is both run {found[0]} and the label of run {found[1]}."
            raise InputError("run-not-found", message, f"Name the run that you mean as '#{found[0]}' or '#{found[1]}'.")
        if found:
            return read_runs(connection, found[:1], whole=True)[0]
    among = "" if selection == EVERYTHING else " that matches those filters"
    message = f"{database.name} has no run, label or build {name!r}{among}."
    raise InputError("run-not-found", message, "See `ortwatch history`.")


def runs_of_build(database: Database, run: Run) -> list[int]:
    with database.reading() as connection:
        return list(connection.scalars(select(schema.runs.c.number).where(schema.runs.c.build_id == run.build.id)))


def read_runs(connection: Connection, numbers: Sequence[int], whole: bool = False) -> list[Run]:
    """Read runs in the order of `numbers`. Only `whole` ones have their samples and outputs."""
    results: dict[int, list[Result]] = {number: [] for number in numbers}
    for row in connection.execute(select_results(whole).where(schema.results.c.run.in_(numbers))).mappings():
        results[row["run"]].append(result_of(row))
    by_name = cache(lambda number: _by_stored_name([result.case for result in results[number]]))
    findings: dict[int, list[Finding]] = {number: [] for number in numbers}
    chosen = select(schema.findings).where(schema.findings.c.run.in_(numbers)).order_by(schema.findings.c.id)
    for row in connection.execute(chosen).mappings():
        titles, keys = titles_and_keys(row["cases"], by_name(row["run"])) if row["cases"] else ((), ())
        findings[row["run"]].append(_record(Finding, row, cases=titles, case_keys=keys))
    decided = read_decisions(connection, numbers)
    query = select(schema.runs, schema.environments.c.document).join(schema.environments)
    rows = {row["number"]: row for row in connection.execute(query.where(schema.runs.c.number.in_(numbers))).mappings()}
    return [_run_of(rows[number], results[number], findings[number], list(decided[number])) for number in numbers]


def read_decisions(connection: Connection, numbers: Sequence[int] | Select[int]) -> dict[int, dict[Decision, None]]:
    decided: dict[int, dict[Decision, None]] = defaultdict(dict)  # One has a row for each case.
    query = select(decisions).where(decisions.c.run.in_(numbers), ~RETIRES_A_TRACK)
    for row in connection.execute(query.order_by(decisions.c.id)):
        decided[row.run][Decision(row.action, row.time, row.author, row.reason)] = None
    return decided


def _by_stored_name(cases: Sequence[Case]) -> dict[str, Case]:
    """Return a run's cases by their keys, and by the titles that only one of them has."""
    titles = Counter(case.title for case in cases)
    return {case.key: case for case in cases} | {case.title: case for case in cases if titles[case.title] == 1}


def titles_and_keys(names: Sequence[str], by_name: Mapping[str, Case]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Look up a stored finding's cases, each named by its title or its key. There are no keys unless all are found."""
    titles = tuple(by_name[name].title if name in by_name else name for name in names)
    return titles, tuple(by_name[name].key for name in names) if all(name in by_name for name in names) else ()


def select_results(whole: bool) -> Select[Any]:
    query = select(schema.results, *(schema.cases.c[field.name] for field in fields(Case)))
    query = query.join_from(schema.results, schema.cases).order_by(schema.results.c.id)
    if whole:
        query = query.add_columns(schema.outputs.c.sketch, schema.samples.c.milliseconds)
        query = query.outerjoin_from(schema.results, schema.outputs).outerjoin_from(schema.results, schema.samples)
    return query


def result_of(row: RowMapping) -> Result:
    return _record(
        Result,
        row,
        case=_record(Case, row),
        ratio_interval=None if row["ratio_low"] is None else (row["ratio_low"], row["ratio_high"]),
        operators=tuple(_record(OperatorChange, operator) for operator in row["operators"]),
        cause=row["cause"] and record_of(Cause, row["cause"]),
        samples=row.get("milliseconds") or b"",
        sketch=row.get("sketch") or b"",
    )


def read_cases(connection: Connection) -> dict[int, Case]:
    """Read every case that the history has seen, by id, oldest first."""
    rows = connection.execute(select(schema.cases).order_by(schema.cases.c.id)).mappings()
    return {row["id"]: _record(Case, row) for row in rows}


def build_of(row: RowMapping) -> Build:
    return Build(row["build_id"], row["label"], row["image"] and _record(Image, row["image"]), row["place"])


def environment_of(document: Mapping[str, Any]) -> Environment:
    return record_of(Environment, document)


def _run_of(row: RowMapping, results: list[Result], findings: list[Finding], decisions: list[Decision]) -> Run:
    return _record(
        Run,
        row,
        build=build_of(row),
        environment=environment_of(row["document"]),
        changes=tuple(_record(Change, change) for change in row["changes"]),
        results=tuple(results),
        findings=tuple(findings),
        decisions=tuple(decisions),
    )


def _record(kind: type[T], row: Mapping[Any, Any], **converted: object) -> T:
    """Build a record from the columns or keys named like its fields. Any others are a later release's."""
    columns = row.keys() & kind.__dataclass_fields__
    return kind(**{name: row[name] for name in columns} | converted)
