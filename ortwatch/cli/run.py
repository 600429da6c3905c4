"""`ortwatch run`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from ortwatch.cli.command import CommandWithFlags, db_option, json_option, parse_batches, print_json
from ortwatch.cli.completion import complete_path, complete_provider
from ortwatch.cli.report import report_option, write_reports
from ortwatch.cli.targets import TARGET_HELP, log_option, take_target_options, target_options
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request
from ortwatch.records.run import Run

_CASE_OPTIONS = [
    click.argument("suites", nargs=-1, metavar="[MODEL|FOLDER|SUITE]...", shell_complete=complete_path),
    click.option(
        "--provider",
        "providers",
        multiple=True,
        metavar="P",
        shell_complete=complete_provider,
        help="cpu, cuda, tensorrt, webgpu or openvino; repeatable. Default: cpu, and cuda where there is a GPU.",
    ),
    click.option("--batch", "batches", multiple=True, callback=parse_batches, metavar="1,8,32", help="Batch sizes."),
    click.option("--threads", type=click.IntRange(1, 1024), metavar="N", help="Intra-op threads. Default: ORT's own."),
]
_PLACE_OPTIONS = [
    click.option("--target", default="local", metavar="T", help=TARGET_HELP),
    click.option("--track", metavar="NAME", help="The line of builds. Default: the image's repository, or the target."),
]


def case_options(command: Callable[..., None]) -> Callable[..., None]:
    """What to measure."""
    for option in reversed(_CASE_OPTIONS):
        command = option(command)
    return command


def suite_options(command: Callable[..., None]) -> Callable[..., None]:
    """What to measure and where."""
    for option in reversed(_PLACE_OPTIONS):
        command = option(command)
    return case_options(command)


@click.command(cls=CommandWithFlags)
@suite_options
@click.option("--label", metavar="TEXT", help="A name for this build.")
@click.option("--candidate", is_flag=True, help="Judge and save the run, and let it touch no baseline or trend.")
@click.option("--against", metavar="T", help="Compare with this target, not the baseline. Implies --candidate.")
@click.option("--strict", is_flag=True, help="Exit 3 if anything is inconclusive, unchecked or without a baseline.")
@click.option("--direct", is_flag=True, help="Run the same steps without Prefect, which is quicker to start.")
@log_option
@report_option
@target_options
@db_option
@json_option
def run(direct: bool, log: bool, reports: tuple[Path, ...], as_json: bool, **fields: Any) -> None:
    """Measure models on a target, judge the result and save it.

    With no argument it runs the models in data/models/, or else the built-in suite `demo`. The built-in `ztf` fetches
    six real models. Flags after -- go to the trtexec of a trtexec: target.
    """
    from ortwatch.report.progress import showing_progress
    from ortwatch.targets.trtexec import is_trtexec

    options = take_target_options(fields)
    request = Request(**fields, options=options)
    if log and not is_trtexec(request.target):
        raise InputError("bad-flag", "--log is for trtexec: targets, which alone keep logs.", "Leave it out.")
    with showing_progress() as progress:
        if direct:
            from ortwatch.flows.chain import run_chain

            finished = run_chain(request, progress=progress)
        else:
            from ortwatch.data.model_files import read_models
            from ortwatch.flows.launch import run_with_prefect

            read_models(request, skipping=True)  # A mistyped path shouldn't have to wait for a server.
            finished = run_with_prefect(request, progress)
    if log:
        from rich.console import Console

        from ortwatch.report.trtexec import show_logs

        show_logs(Console(stderr=as_json), finished)
    finish(finished, reports, request.db, as_json)


def finish(finished: Run, reports: tuple[Path, ...], db: str | None, as_json: bool) -> NoReturn:
    """Show a run, write its reports, and exit with its code."""
    from rich.console import Console

    from ortwatch.report.document import run_document
    from ortwatch.report.terminal import show_run
    from ortwatch.report.trtexec import show_outcome

    if as_json:
        print_json(run_document(finished))
    else:
        show_outcome(Console(), finished)
        show_run(Console(), finished)
    written = write_reports(reports, [finished], db)
    sys.exit(finished.exit_code or (0 if written else 3))
