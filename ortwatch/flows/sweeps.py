"""Define `matrix` and `bisect` as Prefect flows."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from prefect.artifacts import create_markdown_artifact

from ortwatch.flows.pipeline import Pipeline
from ortwatch.flows.tasks import BuildFailed, PrefectSteps, attach_table, shown
from ortwatch.orchestration.caller import RunPage, named_flow
from ortwatch.overview.dashboard.links import markdown_links
from ortwatch.records.pipeline import Context
from ortwatch.records.run import EXIT_CODES
from ortwatch.report.markdown import runs_markdown
from ortwatch.secrets.hiding import hidden
from ortwatch.sweeps import bisect_report, matrix_report
from ortwatch.sweeps.bisect import run_bisect
from ortwatch.sweeps.matrix import run_matrix
from ortwatch.sweeps.records import Bisection, Matrix, Sweep

T = TypeVar("T", Matrix, Bisection)


@named_flow("ortwatch-matrix")
def check_matrix(sweep: Sweep) -> dict[str, Any]:
    """Run a suite on many targets, compare them, and save their runs."""
    return _as_flow("matrix", run_matrix, sweep, matrix_report.matrix_document, matrix_report.closing_line)


@named_flow("ortwatch-bisect")
def find_first_bad(sweep: Sweep) -> dict[str, Any]:
    """Find the first target on which a case fails, gives other numbers or is slower, and save the runs."""
    return _as_flow("bisect", run_bisect, sweep, bisect_report.bisection_document, bisect_report.closing_line)


def _as_flow(
    command: str,
    work: Callable[[Sweep, Pipeline], T],
    sweep: Sweep,
    document: Callable[[T], dict[str, Any]],
    line: Callable[[T], str],
) -> dict[str, Any]:
    page = RunPage()
    first, *others = sweep.targets or [sweep.axes or ""]
    page.rename(f"{command} of {shown(first)}" + f" and {len(others)} more" * bool(others), [command])
    outlet = partial(attach_table, key="ortwatch-matrix")  # The other key's latest table stays the nightly run's.
    pipeline = Pipeline(Context(page.progress, page.paused, [outlet]), PrefectSteps(page))
    try:
        outcome = page.caller.outcome = hidden(work(sweep, pipeline))
    except Exception as error:
        page.caller.outcome = error
        return page.fail(error)
    page.log_findings(outcome.findings)
    page.log(line(outcome), logging.INFO if outcome.verdict == "pass" else logging.ERROR)
    page.send()
    with suppress(Exception):  # A server that has gone is reported when the flow run ends.
        report = runs_markdown(outcome.runs, line(outcome)) + markdown_links(outcome.runs)
        create_markdown_artifact(report, key=f"ortwatch-{command}-report")
    if outcome.verdict == "pass":
        return document(outcome)
    return page.fail(BuildFailed(line(outcome), document(outcome), EXIT_CODES[outcome.verdict]))
