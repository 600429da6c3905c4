"""The commands that read the history."""

import click

from ortwatch.cli.command import Command, db_option, json_option, print_json


@click.command(cls=Command)
@click.option("--track", metavar="NAME", help="Only this track's runs.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True, metavar="N", help="How many.")
@db_option
@json_option
def history(track: str | None, limit: int, db: str | None, as_json: bool) -> None:
    """List the latest runs, newest first."""
    from rich.console import Console

    from ortwatch.db.database import Database, NoHistory
    from ortwatch.db.queries import recent_runs
    from ortwatch.report.document import SCHEMA, run_document
    from ortwatch.report.terminal import show_history

    try:
        runs = recent_runs(Database(db, create=False), limit, track)
        nothing = f"No runs on the track {track!r}." if track else "No runs yet."
    except NoHistory as error:
        runs, nothing = [], str(error)
    if as_json:
        print_json({"schema": SCHEMA, "runs": [run_document(run) for run in runs]})
    elif runs:
        show_history(Console(), runs)
    else:
        click.echo(nothing)


@click.command(cls=Command)
@click.argument("run")
@db_option
@json_option
def show(run: str, db: str | None, as_json: bool) -> None:
    """Show a saved run in full. RUN is its number, its UUID, a build's label or id, or `last`."""
    from rich.console import Console

    from ortwatch.db.database import Database
    from ortwatch.db.queries import find_run
    from ortwatch.report.document import run_document
    from ortwatch.report.terminal import show_run

    found = find_run(Database(db, create=False), run)
    if as_json:
        print_json(run_document(found))
    else:
        show_run(Console(), found, details=True)


@click.command(cls=Command)
@click.argument("a")
@click.argument("b")
@db_option
@json_option
def compare(a: str, b: str, db: str | None, as_json: bool) -> None:
    """Show what changed from one saved run to another. A and B are as for `show`."""
    from rich.console import Console

    from ortwatch.db.database import Database
    from ortwatch.db.queries import find_run, runs_of_build
    from ortwatch.report.document import difference_document
    from ortwatch.report.terminal import show_difference
    from ortwatch.verdicts.difference import difference

    database = Database(db, create=False)
    before = find_run(database, a)
    found = difference(before, find_run(database, b), runs_of_build(database, before))
    if as_json:
        print_json(difference_document(found))
    else:
        show_difference(Console(), found)
