"""Define `trigger` and `watch`, the commands that announce rebuilds."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ortwatch.cli.command import Command, json_option, print_json
from ortwatch.cli.options import candidate_option, label_option, strict_option
from ortwatch.cli.report import report_option
from ortwatch.cli.run import finish
from ortwatch.records.finding import OrtwatchError


@click.command(cls=Command)
@click.argument("image")
@click.option("--wait", is_flag=True, help="Print the result, and exit with the run's code.")
@label_option
@candidate_option
@strict_option
@click.option("--again", is_flag=True, help="Make a new run, though this build was announced before.")
@click.option("--timeout", type=click.FloatRange(0), default=3600, show_default=True, help="Seconds to wait.")
@report_option
@json_option
def trigger(wait: bool, again: bool, timeout: float, reports: tuple[Path, ...], as_json: bool, **fields: Any) -> None:
    """Announce a rebuilt image to the Prefect server, or to `ortwatch serve`. --report implies --wait.

    Name a registry's image as NAME@DIGEST, so that the very build that you pushed is measured, and only once.
    """
    from ortwatch.orchestration.launch import connected
    from ortwatch.orchestration.rebuild import Rebuild, identify
    from ortwatch.report.console import showing_progress
    from ortwatch.verdicts.runs import worst_first

    deadline = time.monotonic() + timeout
    rebuild, build = identify(Rebuild(**fields))
    with connected() as client:
        from ortwatch.orchestration.announce import announce, wait_for

        announced = announce(client, rebuild, None if again else build)
        names = ", ".join(flow_run.name for flow_run in announced.flow_runs)
        said = f"Made the flow run {names}." if announced.is_new else f"This build already has the flow run {names}."
        click.echo(said + ("" if announced.is_new else " --again makes another."), err=wait or bool(reports) or as_json)
        if not wait and not reports:
            if as_json:
                flow_runs = [str(flow_run.id) for flow_run in announced.flow_runs]
                print_json({"flow_runs": flow_runs, "new": announced.is_new})
            return
        with showing_progress() as progress:
            runs = [wait_for(client, flow_run, deadline, progress) for flow_run in announced.flow_runs]
    worst, *others = worst_first(runs)
    for other in others:
        click.echo(f"On {other.host}: {other.verdict}, run {other.number}.", err=True)
    finish(worst, reports, None, as_json)


@click.command(cls=Command)
@click.option("--every", type=click.FloatRange(0.1), default=5, show_default=True, help="Seconds between looks.")
def watch(every: float) -> None:
    """Announce each new image in this machine's engine that a deployment allows, once a build."""
    from ortwatch.orchestration.launch import connected
    from ortwatch.report.wording import printable

    started, last_error = False, ""
    with suppress(KeyboardInterrupt):
        while True:
            try:
                with connected() as client:  # Anew each time, since `serve` may have been started again.
                    from ortwatch.orchestration.announce import look_once

                    for line in look_once(client):
                        click.echo(printable(line))
                if last_error or not started:
                    click.echo("Watching. Ctrl-C stops it.")
                started, last_error = True, ""
            except OrtwatchError as error:
                if not started:
                    raise
                if last_error != (last_error := str(error)):
                    click.echo(f"{printable(last_error)} Still trying.", err=True)
            time.sleep(every)
