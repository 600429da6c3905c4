"""Define `ortwatch serve`."""

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import click

from ortwatch.cli.command import CommandWithFlags, db_option
from ortwatch.cli.options import refuse_stored_secrets, suite_options, target_options
from ortwatch.records.request import Request
from ortwatch.secrets.forms import redact


@click.command(cls=CommandWithFlags)
@suite_options
@click.option("--cron", default="0 3 * * *", show_default=True, metavar="C", help="When the nightly run starts.")
@click.option("--time-zone", metavar="ZONE", help="For --cron, such as Europe/Paris. Default: this machine's.")
@click.option("--port", type=click.IntRange(0, 65535), default=4200, show_default=True, metavar="N", help="The UI's.")
@click.option(
    "--allow", multiple=True, metavar="PATTERN", help="More repositories that a rebuild may name; repeatable."
)
@target_options
@db_option
def serve(cron: str, time_zone: str | None, port: int, allow: tuple[str, ...], db: str | None, **fields: Any) -> None:
    """Run a suite every night, and after each rebuild that `trigger` or `watch` announces.

    Unless a Prefect server is configured, it keeps one of its own on loopback.
    """
    from ortwatch.data.project import local_time_zone
    from ortwatch.db.database import Database
    from ortwatch.orchestration.launch import connected, server_is_configured
    from ortwatch.orchestration.rebuild import AllowList
    from ortwatch.orchestration.server import ending_with, password_file, persistent_server

    parameters = {**_parameters(Request(**fields)), "allow": list(allow)}
    allowed, zone, history = AllowList.of(fields["target"], allow), time_zone or local_time_zone(), Database(db)
    if db:  # The flow runs inherit it, and Prefect never sees a password in it.
        os.environ["ORTWATCH_DB"] = db if "://" in db else history.name
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        own = None if server_is_configured() else stack.enter_context(persistent_server(port))
        click.echo("Starting Prefect ...", err=True)
        if own:
            own.wait_until_ready()
            stack.enter_context(ending_with(own))
        client = stack.enter_context(connected(quietly=False))
        from ortwatch.flows.run import check_build
        from ortwatch.orchestration.serve import deployments, serve_deployments

        lines = [
            f"Prefect:    {redact(str(client.api_url)).removesuffix('api/')}",
            *([f"Password:   in {password_file()}"] if own else []),
            f"History:    {history.name}",
            f"Nightly:    {cron} ({zone}), on {fields['target']}",
            f"On rebuild: {', '.join(allowed.patterns) or 'nothing, until there is an image target or --allow'}",
            "Ready. Ctrl-C stops it.",
        ]
        serve_deployments(deployments(check_build, parameters, cron, zone), lambda: click.echo("\n".join(lines)))


def _parameters(request: Request) -> dict[str, Any]:
    """Return the deployments' parameters, after checking them now so that they don't fail at the first night's run."""
    from ortwatch.data.model_files import read_models
    from ortwatch.data.suites import default_suite
    from ortwatch.orchestration.launch import parameters_of
    from ortwatch.runners.registry import runner_for
    from ortwatch.targets.kinds import targets_of

    read_models(request)
    targets_of(request)
    runner_for(request.target).check(request, alone=True)
    words = [*request.options.engine_args, *request.trtexec_args, *(request.app or "").split(), request.track or ""]
    refuse_stored_secrets(request.target, words)
    named = request.suites or ([] if request.app else [default_suite()])
    suites = [os.path.abspath(name) if os.path.exists(name) else name for name in named]
    parameters = parameters_of(replace(request, suites=tuple(suites)))
    if template := request.options.pod_template:
        parameters["pod_template"] = os.path.abspath(os.path.expanduser(template))
    return {name: list(value) if isinstance(value, tuple) else value for name, value in parameters.items() if value}
