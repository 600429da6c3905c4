"""Define `ortwatch matrix` and `ortwatch bisect`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from ortwatch.cli.command import CommandWithFlags, complete_path, console, db_option, json_option, print_json
from ortwatch.cli.options import (
    case_options,
    check_log_flag,
    direct_option,
    log_option,
    reproduce_option,
    stacked,
    target_options,
)
from ortwatch.cli.report import exit_with_reports, report_option
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request
from ortwatch.records.run import EXIT_CODES
from ortwatch.secrets.hiding import hidden
from ortwatch.sweeps.records import Bisection, Matrix, Sweep

if TYPE_CHECKING:
    from rich.console import Console

    from ortwatch.flows.pipeline import Pipeline

T = TypeVar("T", Matrix, Bisection)
_TARGET_HELP = "A target, as for `run`; repeatable. pip:onnxruntime==1.16..1.22 is each release from one to the other."
_shared_options = stacked(
    click.option("--target", "targets", multiple=True, metavar="T", help=_TARGET_HELP),
    case_options,
    direct_option,
    log_option,
    report_option,
    target_options,
    db_option,
    json_option,
)


@click.command(cls=CommandWithFlags)
@click.option(
    "--axes",
    metavar="FILE",
    shell_complete=complete_path,
    help="A TOML file of axes, for a target's template or a Dockerfile.",
)
@click.option("--force", is_flag=True, help="Also try the combinations that the version tables rule out.")
@_shared_options
def matrix(direct: bool, log: bool, reports: tuple[Path, ...], as_json: bool, **fields: Any) -> None:
    """Run a suite on many targets, and name the fastest on which everything works.

    It exits 0 if all pass; being slower than another is no failure. A bare trtexec: is six releases of TensorRT.
    """
    sweep = _sweep(fields, log)
    if not sweep.targets and sweep.axes is None:
        raise InputError("bad-flag", "A matrix needs targets.", "Repeat --target, or name a file with --axes.")
    from ortwatch.sweeps.matrix import run_matrix
    from ortwatch.sweeps.matrix_report import closing_line, matrix_document, show_matrix
    from ortwatch.sweeps.targets import check_sweep

    outcome = hidden(_run(sweep, run_matrix, check_sweep, None if direct else "check_matrix"))
    _show(outcome, matrix_document if as_json else None, show_matrix, log)
    exit_with_reports(EXIT_CODES[outcome.verdict], reports, outcome.runs, sweep.each.db, closing_line(outcome))


@click.command(cls=CommandWithFlags)
@reproduce_option
@_shared_options
def bisect(direct: bool, log: bool, reports: tuple[Path, ...], as_json: bool, **fields: Any) -> None:
    """Find the first target on which a case fails, gives other numbers or is slower.

    Give the targets in order, from a good one to a bad one. It exits 1 if it finds one, and 0 if the last is good.
    """
    from ortwatch.sweeps.bisect import check_bisection, run_bisect
    from ortwatch.sweeps.bisect_report import bisection_document, closing_line, show_bisection

    sweep = _sweep(fields, log)
    outcome = hidden(_run(sweep, run_bisect, check_bisection, None if direct else "find_first_bad"))
    _show(outcome, bisection_document if as_json else None, show_bisection, log)
    first_bad = outcome.first_bad and outcome.first_bad.run  # A report opens on the first of its runs.
    runs = sorted(outcome.runs, key=lambda run: run is not first_bad)
    exit_with_reports(EXIT_CODES[outcome.verdict], reports, runs, sweep.each.db, closing_line(outcome))


def _sweep(fields: dict[str, Any], log: bool) -> Sweep:
    if log and not fields.get("axes"):
        check_log_flag(fields["targets"])
    own = {name: fields.pop(name) for name in ("targets", "axes", "force") if name in fields}
    return Sweep(Request(**fields), **own)


def _run(sweep: Sweep, work: Callable[[Sweep, "Pipeline"], T], check: Callable[[Sweep], object], flow: str | None) -> T:
    from ortwatch.data.model_files import read_models
    from ortwatch.flows.pipeline import Pipeline
    from ortwatch.records.pipeline import Context
    from ortwatch.report.console import showing_progress

    read_models(sweep.each)  # A mistyped path shouldn't have to wait for an index or a server.
    with showing_progress() as progress:
        if flow is None:
            return work(sweep, Pipeline(Context(progress)))
        from ortwatch.orchestration.launch import call_flow

        name = f"ortwatch.flows.sweeps:{flow}"
        return cast(T, call_flow(name, {"sweep": sweep}, progress, lambda: check(sweep), sweep.targets))


def _show(
    outcome: T, document: Callable[[T], dict[str, Any]] | None, show: Callable[["Console", T], None], log: bool
) -> None:
    from ortwatch.runners.trtexec.log import show_logs

    for run in outcome.runs if log else ():
        show_logs(console(stderr=document is not None), run)
    if document:
        print_json(document(outcome))
    else:
        show(console(), outcome)
