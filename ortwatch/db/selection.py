"""A selection as SQL conditions."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, exists, or_, select

from ortwatch.db.schema import cases, results, runs
from ortwatch.records.selection import Selection

Condition = ColumnElement[bool]


def run_conditions(selection: Selection) -> list[Condition]:
    """On the table `runs`."""
    return _each_of(
        [runs.c.track == track for track in selection.tracks],
        [runs.c.host == host for host in selection.hosts],
        [_is_build(build) for build in selection.builds],
        [runs.c.started >= selection.since] if selection.since else [],
        [runs.c.started < selection.until] if selection.until else [],
    )


def result_conditions(selection: Selection) -> list[Condition]:
    """On the table `results`."""
    chosen = cases.alias()
    of_cases = _each_of(
        [_is_model(chosen.c.model, model) for model in selection.models],
        [chosen.c.provider == provider for provider in selection.providers],
        [chosen.c.batch == batch for batch in selection.batches],
    )
    return _each_of(
        [results.c.case_id.in_(select(chosen.c.id).where(*of_cases))] if of_cases else [],
        [results.c.hardware.icontains(part, autoescape=True) for part in selection.hardware],
    )


def runs_with_results(selection: Selection) -> list[Condition]:
    """On the table `runs`: the selected ones, which must also have a selected result if any is asked for."""
    if not selection.narrows_results:
        return run_conditions(selection)
    has_one = exists().where(results.c.run == runs.c.number, *result_conditions(selection)).correlate(runs)
    return [*run_conditions(selection), has_one]


def results_of_runs(selection: Selection) -> list[Condition]:
    """On the table `results`: the selected ones, which must also be of a selected run if any is asked for."""
    if not (of_runs := run_conditions(selection)):
        return result_conditions(selection)
    return [*result_conditions(selection), results.c.run.in_(select(runs.c.number).where(*of_runs))]


def _each_of(*alternatives: Sequence[Condition]) -> list[Condition]:
    return [or_(*some) for some in alternatives if some]


def _is_build(name: str) -> Condition:
    start = name.removeprefix("sha256:")
    labelled = runs.c.label == name
    return labelled | runs.c.build_id.startswith(f"sha256:{start}", autoescape=True) if len(start) >= 7 else labelled


def _is_model(column: ColumnElement[str], name: str) -> Condition:
    """`resnet` finds resnet18 and resnet50, unless a model has that very name."""
    is_whole = exists().where(cases.alias().c.model == name)
    return (column == name) | (~is_whole & column.icontains(name, autoescape=True))
