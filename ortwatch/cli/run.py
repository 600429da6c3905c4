"""Define `ortwatch run`."""

from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from ortwatch.cli.command import CommandWithFlags, console, db_option, json_option, print_json
from ortwatch.cli.options import (
    candidate_option,
    check_log_flag,
    direct_option,
    label_option,
    log_option,
    reproduce_option,
    strict_option,
    suite_options,
    target_options,
)
from ortwatch.cli.report import exit_with_reports, report_option
from ortwatch.records.request import Request
from ortwatch.records.run import Run
from ortwatch.secrets.hiding import hidden


@click.command(cls=CommandWithFlags)
@suite_options
@label_option
@candidate_option
@click.option("--against", metavar="T", help="Compare with this target, not the baseline. Implies --candidate.")
@strict_option
@reproduce_option
@direct_option
@log_option
@report_option
@target_options
@db_option
@json_option
def run(direct: bool, log: bool, reports: tuple[Path, ...], as_json: bool, **fields: Any) -> None:
    """Measure models on a target, judge the result and save it.

    With no argument it runs the models in data/models/, or else the built-in suite `demo`. The built-in `ztf` fetches
    six real models, and `boom` runs them as that service does. Flags after -- go to the trtexec of a trtexec: target.
    """
    from ortwatch.report.console import showing_progress

    request = Request(**fields)
    if log:
        check_log_flag([request.target])
    with showing_progress() as progress:
        if direct:
            from ortwatch.flows.pipeline import Pipeline
            from ortwatch.records.pipeline import Context

            finished = Pipeline(Context(progress)).run(request)
        else:
            from ortwatch.data.model_files import read_models
            from ortwatch.orchestration.launch import call_flow, parameters_of

            read_models(request, skipping=True)  # A mistyped path shouldn't have to wait for a server.
            flow = "ortwatch.flows.run:check_build"
            check = partial(_check_input, request)
            finished = call_flow(flow, parameters_of(request), progress, check, [request.target])
    if log:
        from ortwatch.runners.trtexec.log import show_logs

        show_logs(console(stderr=as_json), finished)
    finish(finished, reports, request.db, as_json)


def _check_input(request: Request) -> None:
    from ortwatch.tasks.plan import draft_of, read_input

    read_input(draft_of(request))


def finish(finished: Run, reports: tuple[Path, ...], db: str | None, as_json: bool) -> NoReturn:
    """Show a run, write its reports, and exit with its code."""
    from ortwatch.report.document import run_document
    from ortwatch.report.terminal import show_run, show_runner_verdict
    from ortwatch.runners.registry import runner_for

    finished = hidden(finished)
    if as_json:
        print_json(run_document(finished))
    else:
        if heading := runner_for(finished.target).heading(finished):
            show_runner_verdict(console(), heading, finished)
        show_run(console(), finished)
    exit_with_reports(finished.exit_code, reports, [finished], db)
