"""Define the commands that read the history."""

import click

from ortwatch.cli.command import Command, console, db_option, json_option, print_json
from ortwatch.cli.options import named_run, selection_options
from ortwatch.records.metric import TREND_METRICS
from ortwatch.records.request import EVERYTHING, Selection
from ortwatch.secrets.hiding import hidden


@click.command(cls=Command)
@selection_options
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True, metavar="N", help="How many.")
@db_option
@json_option
def history(selection: Selection, limit: int, db: str | None, as_json: bool) -> None:
    """List the latest runs, newest first."""
    from ortwatch.db.database import Database, NoHistory
    from ortwatch.db.queries import recent_runs, selected_cases
    from ortwatch.report.document import run_document
    from ortwatch.report.terminal import show_history

    try:
        database = Database(db, create=False)
        runs = hidden(recent_runs(database, limit, selection))
        found = list(zip(runs, selected_cases(database, runs, selection), strict=True))
        nothing = "No runs yet." if selection == EVERYTHING else "No run matches those filters."
    except NoHistory as error:
        found, nothing = [], str(error)
    if as_json:
        print_json({"runs": [run_document(run, only) for run, only in found]})
    elif found:
        show_history(console(), [run.showing(only) for run, only in found], selection.narrows_results)
    else:
        click.echo(nothing)


@click.command(cls=Command)
@click.argument("run")
@selection_options
@db_option
@json_option
def show(run: str, selection: Selection, db: str | None, as_json: bool) -> None:
    """Show a saved run in full. RUN is its number, its UUID, a build's label or id, or `last`."""
    from ortwatch.db.database import Database
    from ortwatch.db.queries import selected_cases
    from ortwatch.report.document import run_document
    from ortwatch.report.terminal import show_run

    database = Database(db, create=False)
    found = hidden(named_run(database, run, selection))
    (only,) = selected_cases(database, [found], selection)
    if as_json:
        print_json(run_document(found, only))
    else:
        show_run(console(), found, details=True, only=only)


@click.command(cls=Command)
@selection_options
@click.option("--metric", type=click.Choice(TREND_METRICS), default="p50", show_default=True, help="What to follow.")
@db_option
@json_option
def trend(selection: Selection, metric: str, db: str | None, as_json: bool) -> None:
    """Draw each series over time, with its change points and what changed at each."""
    from ortwatch.db.database import Database, NoHistory
    from ortwatch.trends.queries import read_trends
    from ortwatch.trends.report import show_trends, trends_document

    try:
        trends = hidden(read_trends(Database(db, create=False), selection, TREND_METRICS[metric].field))
        among = "" if selection == EVERYTHING else " that matches those filters"
        nothing = f"No tracked or imported run{among} has a figure for {metric}. See `ortwatch history`."
    except NoHistory as error:
        trends, nothing = [], str(error)
    if as_json:
        print_json(trends_document(trends, metric))
    elif trends:
        show_trends(console(), trends, metric)
    else:
        click.echo(nothing)


@click.command(cls=Command)
@click.argument("a")
@click.argument("b")
@db_option
@json_option
def compare(a: str, b: str, db: str | None, as_json: bool) -> None:
    """Show what changed from one saved run to another. A and B are as for `show`."""
    from ortwatch.db.database import Database
    from ortwatch.db.queries import runs_of_build
    from ortwatch.report.document import difference_document
    from ortwatch.report.terminal import show_difference
    from ortwatch.verdicts.builds import difference

    database = Database(db, create=False)
    before = named_run(database, a)
    found = hidden(difference(before, named_run(database, b), runs_of_build(database, before)))
    if as_json:
        print_json(difference_document(found))
    else:
        show_difference(console(), found)
