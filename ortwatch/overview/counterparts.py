"""Select the CPU's results beside those of a selected GPU or provider, so that the page can compare the two."""

from dataclasses import replace

from sqlalchemy import and_, select

from ortwatch.db.queries import Condition, result_conditions, results_of_runs
from ortwatch.db.schema import results
from ortwatch.records.request import Selection


def with_cpu_counterparts(selection: Selection) -> list[Condition]:
    """Return conditions for the selected results, and for the same models on the CPU in the same runs."""
    selected = results_of_runs(selection)
    if not (selection.hardware or selection.providers):
        return selected
    on_cpu = result_conditions(replace(selection, providers=("cpu",), hardware=()))
    same_runs = results.c.run.in_(select(results.c.run).where(*selected).correlate(None))
    return [and_(*selected) | and_(*on_cpu, same_runs)]


def is_only_a_counterpart(selection: Selection, provider: str, hardware: str | None) -> bool:
    """Say whether a series was read only to be compared with a selected one."""
    on_hardware = not selection.hardware or any(part.lower() in (hardware or "").lower() for part in selection.hardware)
    return provider == "cpu" and not (on_hardware and "cpu" in (selection.providers or ("cpu",)))
