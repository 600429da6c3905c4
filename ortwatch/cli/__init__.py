"""Provide the command line. A command imports what it needs only when it runs, so that `--help` is quick."""

import io
import sys

from ortwatch.cli.interrupts import interrupts


def main() -> None:
    interrupts.listen()  # Before any import that takes time.
    from ortwatch.cli.group import cli

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names and logs may hold more than the locale can print.
    cli()
