"""Define the commands that record what people decide: `accept`, `exclude` and `retire`."""

import os
from typing import TYPE_CHECKING

import click

from ortwatch.cli.command import Command, db_option, json_option, print_findings, print_json
from ortwatch.cli.options import named_run
from ortwatch.secrets.forms import is_secret_name
from ortwatch.secrets.hiding import hidden, hidden_output
from ortwatch.secrets.known import learn_variables

if TYPE_CHECKING:
    from ortwatch.db.database import Database
    from ortwatch.records.run import Run


def _without_secrets(ctx: click.Context, param: click.Parameter, reason: str | None) -> str | None:
    learn_variables((name, value) for name, value in os.environ.items() if is_secret_name(name))
    return reason and hidden_output(reason)


_reason_option = click.option(
    "--reason", metavar="TEXT", callback=_without_secrets, help="Why. It is kept with the decision."
)


@click.command(cls=Command)
@click.argument("run")
@click.option("--model", "models", multiple=True, metavar="M", help="Only this model's cases; repeatable.")
@click.option("--retire", is_flag=True, help="Drop the baselines of the cases that didn't run in it.")
@_reason_option
@db_option
@json_option
def accept(run: str, models: tuple[str, ...], retire: bool, reason: str | None, db: str | None, as_json: bool) -> None:
    """Make a run the baseline of its cases. RUN is as for `show`."""
    from ortwatch.db.database import Database
    from ortwatch.db.decisions import accept_run
    from ortwatch.report.wording import counted, printable

    database = Database(db, create=False)
    found = named_run(database, run)
    cases, retired = accept_run(database, found, models, retire, reason)
    _keep_baselines(database, found)
    if as_json:
        print_json({"run": found.number, "accepted": cases, "retired": len(retired)})
        return
    found = hidden(found)
    about = ", ".join(filter(None, [found.build.label, found.purpose, f"suite {found.suite}"]))
    what = f"is the baseline of {counted(cases, 'case')}" if cases else "moves no baseline"
    click.echo(printable(f"Run {found.number} ({about}) {what} on {found.track}."))
    if retired:
        click.echo(f"Retired: {counted(len(retired), 'case')}, on {', '.join(dict.fromkeys(retired))}.")
    elif any(result.status == "failed" for result in found.results):
        click.echo("The cases that failed in it keep their baselines.")


@click.command(cls=Command)
@click.argument("run")
@click.option("--undo", is_flag=True, help="Let it count again.")
@_reason_option
@db_option
@json_option
def exclude(run: str, undo: bool, reason: str | None, db: str | None, as_json: bool) -> None:
    """Keep a bad run out of every judgement. It stays in the history."""
    from ortwatch.db.database import Database
    from ortwatch.db.decisions import exclude_run
    from ortwatch.report.wording import counted

    database = Database(db, create=False)
    found = named_run(database, run)
    moved = exclude_run(database, found, undo, reason)
    _keep_baselines(database, found)
    if as_json:
        print_json({"run": found.number, "excluded": not undo})
        return
    if undo:
        click.echo(f"Run {found.number} counts again.")
    else:
        click.echo(f"Run {found.number} no longer counts. To undo that: ortwatch exclude {found.number} --undo")
    for number, count in moved.items():
        if number:
            click.echo(f"Run {number} is now the baseline of {counted(count, 'case')}.")
        else:
            click.echo(f"That leaves {counted(count, 'case')} with no baseline: the next pass becomes it, unchecked.")


@click.command("retire", cls=Command)
@click.argument("track")
@_reason_option
@db_option
@json_option
def put_away(track: str, reason: str | None, db: str | None, as_json: bool) -> None:
    """Put away a track that no longer runs. It keeps its runs and baselines, and a new run brings it back."""
    from ortwatch.db.database import Database
    from ortwatch.db.decisions import retire_track
    from ortwatch.report.wording import printable

    last = hidden(retire_track(Database(db, create=False), track, reason))
    if as_json:
        print_json({"track": last.track, "run": last.number})
        return
    click.echo(printable(f"The track {last.track} is retired after run {last.number}, and needs no more attention."))
    click.echo("A new run brings it back, and is compared with the baselines that it has now.")


def _keep_baselines(database: "Database", run: "Run") -> None:
    from ortwatch.compare.keeping import keep_baselines

    print_findings(hidden(keep_baselines(database, run, None, release=False)))
