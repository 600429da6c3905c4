"""Print tables, findings and progress. All text goes through `plain`, so none is taken for markup or control codes."""

import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding
from ortwatch.records.request import Progress
from ortwatch.report import wording
from ortwatch.report.wording import printable
from ortwatch.secrets.forms import redact_credentials

VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "error": "bold yellow"}
MOST_CHANGES = 12
_SILENT_SECONDS = 30
_SEVERITY_STYLES = {"error": "bold red", "warning": "yellow", "info": "cyan"}


def plain(text: str, style: str = "") -> Text:
    return Text(wording.printable(text), style)


def say(console: Console, text: str = "", style: str = "") -> None:
    """Print one line, unwrapped so that it can be searched for and pasted."""
    console.print(plain(text, style), soft_wrap=True)


def table(columns: Sequence[str], left: Iterable[str]) -> Table:
    """Make a table whose numbers are never cut. The columns in `left` hold words, and fold on a narrow terminal."""
    made = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="dim")
    for name in columns:
        words = name in left
        made.add_column(name, justify="left" if words else "right", overflow="fold", no_wrap=not words)
    return made


def show_table(console: Console, made: Table) -> None:
    for line in console.render_lines(made, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


def show_findings(console: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        console.print()
        heading = plain(f"{finding.severity} {finding.code}", _SEVERITY_STYLES[finding.severity])
        console.print(
            heading + plain(f"  {wording.first_of_cases(finding.cases)}" if finding.cases else "", "dim"),
            soft_wrap=True,
        )
        _paragraphs(console, finding.message)
        for line in (finding.evidence or "").splitlines():
            say(console, f"  | {line}", "dim")
        if finding.cause:
            _paragraphs(console, f"Cause: {finding.cause}")
        if finding.fix:
            for line in f"Fix: {finding.fix}".splitlines():  # Never wrapped, or a command couldn't be pasted.
                say(console, f"  {line}")


def show_shared_findings(
    console: Console, by_target: Sequence[tuple[str, Iterable[Finding]]], left_out: Sequence[str]
) -> None:
    """Show each finding once, under the targets that have it."""
    owners: dict[Finding, list[str]] = {}
    first: dict[tuple[str, str], Finding] = {}
    for name, findings in by_target:
        for finding in findings:
            if finding.code not in left_out and finding.severity != "info":
                owners.setdefault(first.setdefault((finding.code, finding.message), finding), []).append(name)
    grouped: dict[tuple[str, ...], list[Finding]] = {}
    for finding, names in owners.items():
        grouped.setdefault(tuple(names), []).append(finding)
    for shared, found in grouped.items():
        say(console, "\nOn every target" if len(shared) == len(by_target) > 1 else f"\nOn {', '.join(shared)}", "bold")
        # One target's own words would pass for all of theirs.
        show_findings(console, [replace(finding, evidence=None) if len(shared) > 1 else finding for finding in found])


def show_changes(console: Console, changes: Sequence[Change], most: int | None) -> None:
    if changes:
        say(console, "\nWhat changed, likeliest cause first", "bold")
    for change in changes[:most]:
        say(console, f"  {wording.change(change)}")
    if most and len(changes) > most:
        say(console, f"  and {len(changes) - most} more, which `ortwatch show` lists", "dim")


def _paragraphs(console: Console, text: str) -> None:
    for paragraph in text.splitlines():
        indent, width = "  " if paragraph.startswith("- ") else "", min(console.width, 100) - 2
        lines = textwrap.wrap(
            paragraph, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        for line in lines:
            say(console, f"  {line}")


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show progress on stderr: a bar on a terminal, or a line for each stage in a log."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _log_to(console)
        return
    columns = bars.BarColumn(20), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}", markup=False)
    # Without auto_refresh there is no thread that draws while a case is timed.
    with bars.Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None)

        def update(text: str, done: int, total: int) -> None:
            bar.update(
                task, description=printable(redact_credentials(text)), completed=done, total=max(total, 1), refresh=True
            )

        yield update


def _log_to(console: Console) -> Progress:
    """Print a line for the first part of each stage, and another now and then during a long one."""
    last_line = time.monotonic()

    def log(text: str, done: int, total: int) -> None:
        nonlocal last_line
        if not done or time.monotonic() - last_line > _SILENT_SECONDS:
            last_line = time.monotonic()
            say(console, redact_credentials(text) + (f" ({done + 1} of {total}) ..." if total else " ..."))

    return log
