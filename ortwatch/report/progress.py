"""Progress on stderr: a bar on a terminal, and a line for each stage in a log."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from ortwatch.records.progress import Progress
from ortwatch.records.secrets import redact_credentials
from ortwatch.report.console import say
from ortwatch.report.wording import printable


@contextmanager
def showing_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _Log(console)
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


class _Log:
    def __init__(self, console: Console) -> None:
        self._console, self._stage = console, ""

    def __call__(self, text: str, done: int, total: int) -> None:
        stage = text.split()[0] if total else text
        if stage != self._stage:
            self._stage, text = stage, redact_credentials(text)
            say(self._console, f"{text} ({done + 1} of {total}) ..." if total else f"{text} ...")
