"""What `import` says when it is done."""

from datetime import UTC

from rich.console import Console

from ortwatch.records.transfer import Imported
from ortwatch.report.console import say, show_findings
from ortwatch.report.document import Document, findings_document
from ortwatch.report.wording import counted


def imported_document(imported: Imported) -> Document:
    added = {"runs": imported.runs, "results": imported.results, "decisions": imported.decisions}
    return findings_document(imported.findings) | {"added": added, "known_results": imported.known}


def show_imported(console: Console, imported: Imported, history: str) -> None:
    counts = {"run": imported.runs, "result": imported.results, "decision": imported.decisions}
    added = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    say(console, f"Added {added or 'nothing'} to {history}.")
    if imported.span:  # It shows how the file's dates were read.
        first, last = (f"{time.astimezone(UTC):%-d %b %Y %H:%M}" for time in imported.span)
        say(console, f"From {first} to {last} UTC." if first != last else f"From {first} UTC.")
    if imported.known:
        say(console, f"It had {imported.known} of the file's results already.")
    show_findings(console, imported.findings)
