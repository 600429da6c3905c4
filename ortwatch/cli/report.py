"""Define `ortwatch report`, and write the files that `--report` asks for."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from ortwatch.cli.command import Command, db_option, json_option, print_findings, print_json
from ortwatch.cli.options import selection_options
from ortwatch.records.finding import InputError, MeasureError, OrtwatchError
from ortwatch.records.request import Selection
from ortwatch.records.run import Run
from ortwatch.secrets.hiding import hidden

if TYPE_CHECKING:
    from ortwatch.db.database import Database

_FILE = click.Path(dir_okay=False, path_type=Path)


def _check(ctx: click.Context, param: click.Parameter, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    for path in paths:
        if path.suffix.lower() not in (".html", ".md", ".xml"):
            raise click.BadParameter(f"{path} must end in .html, .md (Markdown) or .xml (JUnit).")
        if not path.absolute().parent.is_dir():
            raise click.BadParameter(f"there is no folder {path.parent}.")
    return paths


report_option = click.option(
    "--report",
    "reports",
    multiple=True,
    type=_FILE,
    callback=_check,
    help="Also write the run as .html, .md or JUnit .xml; repeatable.",
)


@click.command(cls=Command)
@click.option("--out", "paths", required=True, multiple=True, type=_FILE, callback=_check, help="The file; repeatable.")
@selection_options
@db_option
@json_option
def report(paths: tuple[Path, ...], selection: Selection, db: str | None, as_json: bool) -> None:
    """Write the history as one .html page that works offline, or each track's state as .md or JUnit .xml."""
    from ortwatch.db.database import Database
    from ortwatch.db.queries import require_a_run
    from ortwatch.overview.queries import latest_runs

    database = Database(db, create=False)
    require_a_run(database, selection)
    for path in paths:
        if _is_page(path):
            _write(path, _page(database, selection, None))
        elif selection.narrows_results:
            fix = "Filter by --track, --host, --build or time, or write .html."
            raise InputError("bad-flag", f"{path} would give whole runs' verdicts, so it can't leave cases out.", fix)
        elif runs := latest_runs(database, selection):
            _write(path, _summary(path, hidden(runs)))
        else:
            raise InputError(
                "run-not-found", f"{database.name} has no judged run to report.", "See `ortwatch history`."
            )
    if as_json:
        print_json({"files": list(map(str, paths))})
    else:
        click.echo(f"Wrote {', '.join(map(str, paths))}.")


def exit_with_reports(
    exit_code: int, paths: Sequence[Path], runs: Sequence[Run], db: str | None, answer: str = ""
) -> NoReturn:
    """Write reports of runs that were just made, and exit. A report that can't be written turns a pass into 3."""
    failures = []
    for path in paths if runs else ():
        try:
            _write(path, _page_of(runs, db) if _is_page(path) else _summary(path, runs, answer))
        except OrtwatchError as error:
            failures.append(hidden(error.finding))
    print_findings(failures)
    sys.exit(exit_code or (3 if failures else 0))


def _is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def _page_of(runs: Sequence[Run], db: str | None) -> str:
    """Render the history of the runs' tracks, opened on the first run."""
    from ortwatch.db.database import Database
    from ortwatch.db.queries import find_run

    database = Database(db, create=False)
    try:
        first = find_run(database, runs[0].uuid)
    except InputError:
        message = f"A page is made from the history, and {database.name} doesn't have this run."
        raise MeasureError("report-unwritten", message, "Name its history in ORTWATCH_DB, or write .md.") from None
    # The history may hold a track under a name that 0.1 didn't redact.
    tracks = dict.fromkeys([first.track, *(run.track for run in runs)])
    return _page(database, Selection(tracks=tuple(tracks)), first.number)


def _page(database: "Database", selection: Selection, opens_on: int | None) -> str:
    from ortwatch.overview.page import overview_html
    from ortwatch.overview.queries import read_overview

    return overview_html(hidden(read_overview(database, selection)), opens_on)


def _summary(path: Path, runs: Sequence[Run], answer: str = "") -> str:
    from ortwatch.report.junit import runs_junit
    from ortwatch.report.markdown import runs_markdown

    return runs_markdown(runs, answer) if path.suffix.lower() == ".md" else runs_junit(runs)


def _write(path: Path, text: str) -> None:
    from ortwatch.data.text_files import replacing

    try:
        with replacing(path, "utf-8") as file:
            file.write(text)
    except MeasureError as error:
        raise MeasureError("report-unwritten", error.finding.message, error.finding.fix) from None
