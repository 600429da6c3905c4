"""`matrix` and `bisect` as Prefect flows."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ortwatch.flows.pipeline import Pipeline
from ortwatch.flows.run import BuildFailed, attach_table
from ortwatch.orchestration.caller import current_caller, failed_state, named_flow
from ortwatch.records.pipeline import Context
from ortwatch.records.run import EXIT_CODES
from ortwatch.secrets.hiding import hidden
from ortwatch.sweeps import bisect_report, matrix_report
from ortwatch.sweeps.bisect import run_bisect
from ortwatch.sweeps.matrix import run_matrix
from ortwatch.sweeps.records import Bisection, Matrix, Sweep

T = TypeVar("T", Matrix, Bisection)


@named_flow("ortwatch-matrix")
def check_matrix(sweep: Sweep) -> dict[str, Any]:
    """Run a suite on many targets, compare them, and save their runs."""
    return _as_flow(run_matrix, sweep, matrix_report.matrix_document, matrix_report.closing_line)


@named_flow("ortwatch-bisect")
def find_first_bad(sweep: Sweep) -> dict[str, Any]:
    """Find the first target on which a case fails, gives other numbers or is slower, and save the runs."""
    return _as_flow(run_bisect, sweep, bisect_report.bisection_document, bisect_report.closing_line)


def _as_flow(
    work: Callable[[Sweep, Pipeline], T],
    sweep: Sweep,
    document: Callable[[T], dict[str, Any]],
    line: Callable[[T], str],
) -> dict[str, Any]:
    caller = current_caller()
    outlet = partial(attach_table, key="ortwatch-matrix")  # The other key's latest table stays the nightly run's.
    pipeline = Pipeline(Context(caller.progress, caller.pause, [outlet]), caller.step)
    try:
        outcome = caller.outcome = hidden(work(sweep, pipeline))
    except Exception as error:
        caller.outcome = error
        return failed_state(error)
    if outcome.verdict == "pass":
        return document(outcome)
    return failed_state(BuildFailed(line(outcome), document(outcome), EXIT_CODES[outcome.verdict]))
