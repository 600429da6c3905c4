"""Provide what all commands share: `--json`, `--db`, and the handling of errors and exit codes."""

import errno
import json
import os
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import click
from click.shell_completion import CompletionItem

from ortwatch.cli.interrupts import EXIT_CODE, interrupts
from ortwatch.records.finding import Finding, OrtwatchError
from ortwatch.secrets.forms import redact
from ortwatch.secrets.hiding import hidden, hidden_error

if TYPE_CHECKING:
    from rich.console import Console

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else.")


def complete_path(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """Have the shell complete file names, for a value that is often a path but isn't declared as one."""
    return [CompletionItem(typed, type="file")]


db_option = click.option(
    "--db",
    metavar="PATH|URL",
    shell_complete=complete_path,
    help="The history. Default: $ORTWATCH_DB, else in $ORTWATCH_HOME.",
)


def print_json(document: dict[str, Any]) -> None:
    """Print a command's JSON document. Only the first is printed, so a later failure goes to stderr alone."""
    from ortwatch.report.document import SCHEMA

    text = json.dumps({"schema": SCHEMA, **document}, indent=2, allow_nan=False)
    if click.get_current_context().meta.setdefault("ortwatch.printed", text) is text:
        click.echo(text)


def console(stderr: bool = False) -> "Console":
    """Return a console. Rich is imported only now, so that `--help` is quick."""
    from rich.console import Console

    return Console(stderr=stderr)


def print_findings(findings: Iterable[Finding], stderr: bool = True) -> None:
    from ortwatch.report.console import show_findings

    show_findings(console(stderr), findings)


class Command(click.Command):
    """A command that ends every failure with a finding and its exit code. Python's own 1 would blame the target."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if not as_json:
                raise click.UsageError(redact(error.format_message()), error.ctx) from None
            _fail(
                Finding("bad-flag", "error", redact(error.format_message()), f"See {ctx.command_path} --help"), 2, True
            )

    def invoke(self, ctx: click.Context) -> Any:
        as_json = ctx.params.get("as_json", False)
        try:
            with interrupts:
                return super().invoke(ctx)
        except OrtwatchError as error:
            _fail(hidden_error(error), error.exit_code, as_json)
        except KeyboardInterrupt:
            _fail(
                Finding("interrupted", "error", "Interrupted. A run is saved whole or not at all."), EXIT_CODE, as_json
            )
        except (SystemExit, Exception) as error:
            if isinstance(error, BrokenPipeError) or isinstance(error.__context__, BrokenPipeError):  # Rich exits 1.
                _exit(141)
            if isinstance(error, SystemExit):
                raise
            _fail(hidden(_unexpected(error)), 3, as_json)


class CommandWithFlags(Command):
    """A command that receives what follows `--` as `trtexec_args`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        flags, rest = tuple(args[end + 1 :]), super().parse_args(ctx, args[:end])
        ctx.params["trtexec_args"] = flags
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- TRTEXEC-FLAG...]"]


def _unexpected(error: Exception) -> Finding:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        message = f"Can't write {error.filename or 'the output, or a temporary file'}: {error.strerror}."
        return Finding("file-unwritable", "error", message, "Free some space. `ortwatch history` has what was saved.")
    message, fix = "ortwatch has a bug.", "Please report it, with these lines."
    return Finding("internal-error", "error", message, fix, evidence=traceback.format_exc())


def _fail(finding: Finding, exit_code: int, as_json: bool) -> NoReturn:
    from ortwatch.report.document import error_document

    with suppress(OSError):
        if as_json:
            print_json(error_document(finding))
    with suppress(OSError, SystemExit):
        print_findings([finding])
    _exit(exit_code)


def _exit(exit_code: int) -> NoReturn:
    """Exit with this code. Unwritable output is discarded first, or Python would change the code to 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(exit_code)
