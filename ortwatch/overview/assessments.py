"""Reads what a track's state is derived from. Results are many, so only those that can matter are read."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Connection, bindparam, select

from ortwatch.db.baselines import excluded_runs
from ortwatch.db.queries import read_cases
from ortwatch.db.schema import decisions, results, runs
from ortwatch.overview.records import RunSummary
from ortwatch.overview.state import Assessment, assess, last_faults, last_nights, results_of
from ortwatch.records.case import Case
from ortwatch.records.run import CaseDecision, Result

_FIELDS = ("status", "passed", "outputs", "speed", "baseline_run", "model_hash")


def read_assessment(connection: Connection, line: Sequence[RunSummary]) -> Assessment:
    cases = read_cases(connection)
    decided = _read_decisions(connection, line[-1].head.track, cases)
    faults = [fault for _, fault in last_faults(line)]
    deciding = [*last_nights(line), *(fault.run for fault in faults)]
    known = _read_results(connection, {run.head.number for run in deciding}, cases)
    for fault in faults:
        if fault.finding.code == "model-gone":  # Only the runs of its baselines show which models those were.
            baselines = {each.baseline_run for each in results_of(fault.run.head.number, known) if each.baseline_run}
            known |= _read_results(connection, baselines, cases)
    assessment = assess(line, known, decided)
    # The last nights nearly always end an older fault. If they don't, a run in between may have.
    numbers = [run.head.number for run in line]
    start = min((numbers.index(fault.run.head.number) for fault in assessment.errors), default=len(line))
    if not (between := set(numbers[start:]) - known.keys()):
        return assessment
    titles = {fault.title for fault in assessment.errors}
    wanted = {id: case for id, case in cases.items() if case.title in titles}
    return assess(line, known | _read_results(connection, between, wanted), decided)


def _read_results(
    connection: Connection, numbers: Collection[int], cases: Mapping[int, Case]
) -> dict[int, dict[str, list[Result]]]:
    """Return the results of those cases in those runs, with only the fields that a state depends on."""
    columns = [results.c[name] for name in ("run", "case_id", "ratio_low", "ratio_high", *_FIELDS)]
    # The numbers are written into the statement, since there may be more of them than a database takes as parameters.
    query = select(*columns).where(
        results.c.run.in_(bindparam("runs", list(numbers), literal_execute=True)),
        results.c.case_id.in_(bindparam("cases", list(cases), literal_execute=True)),
    )
    found: dict[int, dict[str, list[Result]]] = {number: defaultdict(list) for number in numbers}
    for run, case_id, low, high, *values in connection.execute(query):
        interval = None if low is None else (low, high)
        result = Result(cases[case_id], ratio_interval=interval, **dict(zip(_FIELDS, values, strict=True)))
        found[run][result.case.title].append(result)
    return found


def _read_decisions(connection: Connection, track: str, cases: Mapping[int, Case]) -> list[CaseDecision]:
    """Return each case's latest decision on the track, which outranks its earlier ones."""
    its_result = (results.c.run == decisions.c.run) & (results.c.case_id == decisions.c.case_id)
    query = (
        select(decisions.c.case_id, decisions.c.action, decisions.c.time, decisions.c.run, runs.c.finished)
        .add_columns(runs.c.build_id, results.c.model_hash, results.c.passed)
        .select_from(decisions.join(runs).outerjoin(results, its_result))
        .where(runs.c.track == track, decisions.c.case_id.is_not(None), decisions.c.run.not_in(excluded_runs()))
    )
    latest = {case_id: row for case_id, *row in connection.execute(query.order_by(decisions.c.id))}
    return [CaseDecision(cases[case_id], *row) for case_id, row in latest.items()]
