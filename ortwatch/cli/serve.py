"""Define `ortwatch serve` and `ortwatch dashboard`."""

import os
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import click

from ortwatch.cli.command import Command, CommandWithFlags, db_option, print_findings
from ortwatch.cli.options import refuse_stored_secrets, suite_options, target_options
from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Request
from ortwatch.secrets.forms import redact
from ortwatch.secrets.hiding import hidden_error

_LOOPBACK, _DASHBOARD_PORT = "127.0.0.1", 4300
_PORT: dict[str, Any] = {"type": click.IntRange(0, 65535), "show_default": True, "metavar": "N"}


@click.command(cls=Command)
@click.option("--port", default=_DASHBOARD_PORT, **_PORT, help="The port to listen on. 0 takes a free one.")
@click.option(
    "--host",
    default=_LOOPBACK,
    show_default=True,
    metavar="ADDRESS",
    help="The address to listen on. Any but loopback needs $ORTWATCH_DASHBOARD_PASSWORD.",
)
@db_option
def dashboard(port: int, host: str, db: str | None) -> None:
    """Serve the history as a web page that stays current. It is the page of `report`, and changes nothing."""
    from ortwatch.db.database import HistoryDown, NoHistory, name_of, url_of
    from ortwatch.overview.dashboard.server import Dashboard

    history = url_of(db)
    with Dashboard(db, host, port) as server, suppress(KeyboardInterrupt):
        try:
            server.pages.prepare()
        except (HistoryDown, NoHistory) as error:
            if history.drivername == "sqlite":
                raise
            _warn(error)  # The database's server, or the first worker, may just start later than we do.
        click.echo(f"Dashboard: {server.url}\nHistory:   {name_of(history)}\nReady. Ctrl-C stops it.")
        server.serve_forever()


def _warn(error: MeasureError) -> None:
    print_findings([replace(hidden_error(error), severity="warning")])


@click.command(cls=CommandWithFlags)
@suite_options
@click.option("--cron", default="0 3 * * *", show_default=True, metavar="C", help="When the nightly run starts.")
@click.option("--time-zone", metavar="ZONE", help="For --cron, such as Europe/Paris. Default: this machine's.")
@click.option("--port", default=4200, **_PORT, help="The port of Prefect's UI.")
@click.option("--dashboard-port", default=_DASHBOARD_PORT, **_PORT, help="The port of the dashboard.")
@click.option(
    "--allow", multiple=True, metavar="PATTERN", help="More repositories that a rebuild may name; repeatable."
)
@target_options
@db_option
def serve(
    cron: str,
    time_zone: str | None,
    port: int,
    dashboard_port: int,
    allow: tuple[str, ...],
    db: str | None,
    **fields: Any,
) -> None:
    """Run a suite every night, and after each rebuild that `trigger` or `watch` announces.

    It also serves the dashboard on loopback. Unless a Prefect server is configured, it keeps one of its own there.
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
        dashboard_url = _start_dashboard(stack, db, dashboard_port)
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
            f"Dashboard:  {dashboard_url or 'not started; see the warning above'}",
            f"History:    {history.name}",
            f"Nightly:    {cron} ({zone}), on {fields['target']}",
            f"On rebuild: {', '.join(allowed.patterns) or 'nothing, until there is an image target or --allow'}",
            "Ready. Ctrl-C stops it.",
        ]
        serve_deployments(deployments(check_build, parameters, cron, zone), lambda: click.echo("\n".join(lines)))


def _start_dashboard(stack: ExitStack, db: str | None, port: int) -> str | None:
    """Serve the dashboard in a thread, and return its URL. The nightly run matters more, so a failure only warns."""
    from ortwatch.overview.dashboard.server import Dashboard

    try:
        server = stack.enter_context(Dashboard(db, _LOOPBACK, port, "--dashboard-port"))
    except MeasureError as error:
        _warn(error)
        return None

    def answer() -> None:
        with suppress(Exception):  # A reader's request meets the same error, and reports it.
            server.pages.prepare()
        server.serve_forever()

    threading.Thread(target=answer, daemon=True).start()
    stack.callback(server.shutdown)
    return server.url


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
