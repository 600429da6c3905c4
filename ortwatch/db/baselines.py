"""Find each case's baseline. None is stored: it follows from the runs and from people's decisions."""

from collections.abc import Collection, Iterator
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select

from ortwatch.db.database import Database
from ortwatch.db.queries import read_runs, result_of, select_results
from ortwatch.db.schema import cases, decisions, results, runs
from ortwatch.records.baseline import Baseline, Point
from ortwatch.records.environment import Build
from ortwatch.records.run import Result, Run

_POINTS = 60
"""At each end of each series."""
_OTHER_INPUTS = 4
_CAN_JUDGE = ~runs.c.imported | (results.c.outputs_digest.is_not(None) & (runs.c.purpose != "imported"))
"""A result that came from a file without its outputs would let any numbers pass."""
_BY_0_1 = func.coalesce(runs.c.settings["ortwatch"].as_string(), "") == "0.1.0"
"""Release 0.1 took baselines from the cases that passed in any run, and its tracks keep them."""


def excluded_runs() -> Select[int]:
    about_runs = decisions.c.action.in_(["exclude", "include"])
    latest = select(func.max(decisions.c.id)).where(about_runs).group_by(decisions.c.run)
    return select(decisions.c.run).where(decisions.c.id.in_(latest), decisions.c.action == "exclude")


def read_baselines(
    database: Database, track: str, suites: Collection[str], models: Collection[str] = ()
) -> dict[str, Baseline]:
    """Return all of a track's baselines, by the key of their case.

    Only those of these suites, and of these models in any other suite, come with their outputs and earlier timings.
    """
    with database.reading() as connection:
        chosen = dict(baseline_runs(connection, track))
        wanted = set(
            connection.scalars(select(cases.c.id).where(cases.c.suite.in_(suites) | cases.c.model.in_(models)))
        )
        by_number = {
            run.number: _as_reference(connection, run) for run in read_runs(connection, sorted({*chosen.values()}))
        }
        baselines = {}
        for case_id, number in chosen.items():
            query = select_results(case_id in wanted).where(results.c.run == number, results.c.case_id == case_id)
            result, run = result_of(connection.execute(query).mappings().one()), by_number[number]
            accepted = max((decision.time for decision in run.decisions if decision.action == "accept"), default=None)
            half = result.model_hash in run.settings.get("half_weights", ())
            baseline = Baseline(number, run.build, run.environment, result, accepted=accepted, half_weights=half)
            unstable = (each for each in run.findings if each.code == "outputs-unstable")
            baseline = replace(baseline, was_unstable=any(each.names(result.case) for each in unstable))
            if case_id in wanted:
                others = _on_other_inputs(connection, track, case_id, number, accepted)
                baseline = replace(baseline, points=_points(connection, track, case_id, number), other_inputs=others)
            baselines[result.case.key] = baseline
        return baselines


def baseline_builds(database: Database, track: str) -> list[Build]:
    with database.reading() as connection:
        return [
            run.build for run in read_runs(connection, sorted({run for _, run in baseline_runs(connection, track)}))
        ]


def baseline_runs(connection: Connection, track: str, *which: ColumnElement[bool]) -> Iterator[tuple[int, int]]:
    """Yield each case that has a baseline on the track, and its run: the one last accepted, else the first pass."""
    decided = select(decisions.c.case_id, decisions.c.action, decisions.c.run, decisions.c.time).join(runs)
    # An export of some cases brings the decisions about the others too.
    accepted = [results.c.track == track, results.c.case_id == decisions.c.case_id, results.c.run == decisions.c.run]
    holds = (decisions.c.action == "retire") | exists().where(*accepted, results.c.status == "ok", _CAN_JUDGE)
    decided = decided.where(runs.c.track == track, decisions.c.run.not_in(excluded_runs()), holds)
    latest = {row.case_id: row for row in connection.execute(decided.order_by(decisions.c.id))}
    for case in connection.execute(select(cases).where(*which)).all():
        decision = latest.get(case.id)
        accepted_run = decision.run if decision and decision.action == "accept" else None
        if run := accepted_run or _first_pass(connection, track, case, decision):
            yield case.id, run


def passes(track: str, case_id: int) -> Select[int]:
    """Select the runs that can be the case's baseline without a decision."""
    query = select(results.c.run).join_from(results, runs, results.c.run == runs.c.number)
    return query.where(*_judged(track, case_id), results.c.passed, _CAN_JUDGE, (runs.c.verdict == "pass") | _BY_0_1)


def _first_pass(connection: Connection, track: str, case: Any, retired: Any) -> int | None:
    """Skip a run of release 0.1 in which other batches or modes of that model got worse."""
    others = results.alias()
    siblings = select(cases.c.id).filter_by(suite=case.suite, model=case.model, provider=case.provider)
    worse = exists().where(others.c.run == results.c.run, others.c.case_id.in_(siblings), ~others.c.passed)
    worse = worse.where(others.c.baseline_run.is_not(None), others.c.status != "skipped")
    query = passes(track, case.id).where(~worse)
    if retired:
        query = query.where(results.c.run > retired.run, runs.c.finished > retired.time)
    first: int | None = connection.scalar(query.order_by(results.c.run).limit(1))
    return first


def _on_other_inputs(connection: Connection, track: str, case_id: int, run: int, since: Any) -> tuple[Result, ...]:
    """Read the first pass on each of the latest other inputs. It was compared with the baseline's build on them."""
    own = select(results.c.inputs_hash).filter_by(track=track, case_id=case_id, run=run)
    later = passes(track, case_id).where(results.c.run > run, ~_BY_0_1, results.c.inputs_hash != connection.scalar(own))
    later = later.where(runs.c.finished > since) if since else later
    firsts = later.with_only_columns(func.min(results.c.run)).group_by(results.c.inputs_hash)
    numbers = connection.scalars(firsts.order_by(func.max(results.c.run).desc()).limit(_OTHER_INPUTS)).all()
    query = select_results(True).where(results.c.run.in_(numbers), results.c.case_id == case_id)
    return tuple(map(result_of, connection.execute(query).mappings())) if numbers else ()


def _as_reference(connection: Connection, run: Run) -> Run:
    """Complete a baseline's build from later runs of it. Release 0.1 stored none of the files that identify one."""
    if run.environment.onnxruntime and not run.environment.files:
        same = results.c.track == run.track, results.c.baseline_run == run.number, results.c.compared_by == "identity"
        later = select(runs.c.number).join_from(results, runs, results.c.run == runs.c.number).where(*same)
        later = later.where(results.c.ratio.is_(None))  # With a ratio, it was another build that loads the same files.
        later = later.where(runs.c.verdict == "pass", runs.c.number.not_in(excluded_runs()))
        if number := connection.scalar(later.order_by(runs.c.number).limit(1)):
            (again,) = read_runs(connection, [number])
            run = replace(run, build=again.build, environment=again.environment)
    return replace(run, build=_with_digest(connection, run.build))


def _with_digest(connection: Connection, build: Build) -> Build:
    """Add an image's digest from a later run. An image that is tested before it is pushed has none at first."""
    if not build.image or build.image.digest:
        return build
    images = connection.scalars(select(runs.c.image).where(runs.c.build_id == build.id).order_by(runs.c.number.desc()))
    digests = [image["digest"] for image in images if image and image.get("digest")]
    return replace(build, image=replace(build.image, digest=digests[0])) if digests else build


def _judged(track: str, case_id: int, also_run: int = 0) -> list[ColumnElement[bool]]:
    tracked = (runs.c.purpose == "tracked") | (runs.c.number == also_run)
    return [results.c.track == track, results.c.case_id == case_id, tracked, results.c.run.not_in(excluded_runs())]


def _points(connection: Connection, track: str, case_id: int, baseline: int) -> tuple[Point, ...]:
    """Read a case's earlier timings in order of time, since an import gives old runs new numbers."""
    columns = [results.c[field.name] if field.name in results.c else runs.c[field.name] for field in fields(Point)]
    query = select(runs.c.started, *columns).join_from(results, runs, results.c.run == runs.c.number).limit(_POINTS)
    query = query.where(*_judged(track, case_id, also_run=baseline), results.c.status == "ok")
    query = query.where(results.c.p50_ms.is_not(None))  # trtexec can pass a model without timing it.
    kinds = select(results.c.hardware).distinct().where(results.c.track == track, results.c.case_id == case_id)
    since = connection.scalar(select(runs.c.started).where(runs.c.number == baseline))
    points = {}
    for hardware in connection.scalars(kinds).all():
        series = query.where(results.c.hardware == hardware)
        for end in (
            series.where(runs.c.started >= since).order_by(runs.c.started, results.c.run),
            series.order_by(runs.c.started.desc(), results.c.run.desc()),
        ):
            points.update({(row.started, row.run): Point(*row[1:]) for row in connection.execute(end)})
    return tuple(points[when] for when in sorted(points))
