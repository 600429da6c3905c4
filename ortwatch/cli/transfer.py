"""Define the commands that move a history: `export` and `import`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ortwatch.cli.command import Command, console, db_option, json_option, print_json
from ortwatch.cli.options import selection_options
from ortwatch.records.finding import InputError, Refused
from ortwatch.secrets.forms import redact
from ortwatch.secrets.hiding import hidden

if TYPE_CHECKING:
    from ortwatch.records.request import Selection
    from ortwatch.transfer.records import Imported

_NOT_TEXT = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods", ".numbers"], ("a workbook", "Save its sheet as a UTF-8 CSV.")),
    **dict.fromkeys([".gz", ".zip", ".xz", ".bz2", ".zst"], ("compressed", "Unpack it first.")),
    **dict.fromkeys([".db", ".sqlite"], ("a database", "Open it with --db, or export it to a .jsonl file first.")),
}
"""By a file's suffix, what it is and what to do, once it has proved unreadable."""


def _out(ctx: click.Context, param: click.Parameter, path: Path) -> Path:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise click.BadParameter("it must end in .jsonl, which keeps everything, or .csv, for a spreadsheet.")
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}.")
    return path


def _encoding(ctx: click.Context, param: click.Parameter, name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise click.BadParameter(f"there is no encoding {name!r}. Use a name such as cp1252 or shift_jis.") from None
    return name


@click.command(cls=Command)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    callback=_out,
    metavar="FILE",
    help="A .jsonl keeps everything. A .csv has one row for each result.",
)
@selection_options
@db_option
@json_option
def export(out: Path, selection: "Selection", db: str | None, as_json: bool) -> None:
    """Write the history, or a part of it, to a file."""
    from ortwatch.data.text_files import replacing
    from ortwatch.db.database import Database
    from ortwatch.db.queries import require_a_run
    from ortwatch.report.wording import counted, printable
    from ortwatch.transfer.export_lines import Export, write_lines
    from ortwatch.transfer.export_table import write_table

    database = Database(db, create=False)
    if out.exists() and Path(database.name).exists() and out.samefile(database.name):
        raise InputError("bad-flag", f"{out} is the history itself.", "Give --out another name.")
    require_a_run(database, selection)
    is_table = out.suffix.lower() == ".csv"
    # Without a byte order mark, Excel reads a CSV in the system's own encoding.
    with database.reading() as connection, replacing(out, "utf-8-sig" if is_table else "utf-8") as file:
        chosen = Export(connection, selection)
        runs = write_table(file, chosen.runs(), chosen.results) if is_table else write_lines(file, chosen.entries())
    if as_json:
        print_json({"exported": {"runs": runs, "results": chosen.results}})
    else:
        click.echo(printable(f"Wrote {counted(runs, 'run')} with {counted(chosen.results, 'result')} to {out}."))


@click.command("import", cls=Command)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--track", metavar="NAME", help="For older measurements: put them in this track's series.")
@click.option(
    "--encoding",
    default="utf-8",
    callback=_encoding,
    metavar="NAME",
    help="The encoding of a file that isn't UTF-8, such as cp1252.",
)
@db_option
@json_option
def import_(file: Path, track: str | None, encoding: str, db: str | None, as_json: bool) -> None:
    """Add an export, or a CSV of older measurements, to the history.

    That CSV has the columns time, build, model, provider, batch and p50_ms, and may have hardware. A time with no zone
    is local. An import is all or nothing, and adds only what the history lacks.
    """
    from ortwatch.db.database import name_of, url_of
    from ortwatch.transfer.imports import imported_document, show_imported

    try:
        imported = hidden(_import(file, track and redact(track), encoding, db))
    except Refused as error:
        where = f"{file}, line {error.line}" if error.line else str(file)
        raise InputError("bad-import", f"{where}: {error.problem}. Nothing was imported.", error.fix) from None
    if as_json:
        print_json(imported_document(imported))
    else:
        show_imported(console(), imported, name_of(url_of(db)))


def _import(file: Path, track: str | None, encoding: str, db: str | None) -> "Imported":
    """Import a file. It is opened before the history, so that a wrong file creates no history."""
    from ortwatch.db.database import Database
    from ortwatch.transfer.export_lines import looks_like_json, read_lines
    from ortwatch.transfer.export_table import is_export, read_table
    from ortwatch.transfer.imports import import_entries
    from ortwatch.transfer.older import import_older
    from ortwatch.transfer.sheet import Sheet

    if not file.is_file():
        raise Refused(None, "it is a pipe or a device, which can be read only once", "Save it as a file first.")
    try:
        sheet = None if looks_like_json(file, encoding) else Sheet(file, encoding)
    except Refused as error:
        if error.line or file.suffix.lower() not in _NOT_TEXT:
            raise
        kind, fix = _NOT_TEXT[file.suffix.lower()]
        raise Refused(None, f"it is {kind}, and not a CSV or an export", fix) from None
    if sheet and not is_export(sheet):
        imported = import_older(db, sheet, track)
    elif track:
        raise InputError("bad-flag", f"{file} is an export, whose runs keep their own tracks.", "Leave out --track.")
    else:
        entries = read_table(sheet) if sheet else read_lines(file, encoding)
        imported = import_entries(Database(db), ((line, hidden(entry)) for line, entry in entries))
    return replace(imported, findings=(*sheet.findings(), *imported.findings)) if sheet else imported
