"""Link to a run's page in the dashboard, whose address is in `ORTWATCH_DASHBOARD_URL`."""

import os
import re
from collections.abc import Iterator, Sequence

from ortwatch.records.finding import Finding
from ortwatch.records.run import Run

_VARIABLE = "ORTWATCH_DASHBOARD_URL"
_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?(/[\w.~%+:/-]*)?", re.IGNORECASE)
"""A link is sent to chats and stored by Prefect, so it has no place for a password or a token."""


def _address() -> str:
    return os.environ.get(_VARIABLE, "").strip()


def run_link(run: Run) -> str | None:
    """Return the URL of a run's page, or None if the run wasn't saved or no usable address is set."""
    return f"{_address().rstrip('/')}/#run/{run.number}" if run.number and _ADDRESS.fullmatch(_address()) else None


def markdown_links(runs: Sequence[Run]) -> str:
    """Return a paragraph that links to the runs' pages, to add to a Markdown report. It is empty if none has one."""
    links = [f"[run {run.number}]({link})" for run in runs if (link := run_link(run))]
    return f"\nIn the dashboard: {', '.join(links)}.\n" if links else ""


def address_warnings() -> Iterator[Finding]:
    """Warn of an address that can't be used. It isn't quoted, since it may hold a password."""
    if _address() and not _ADDRESS.fullmatch(_address()):
        message = f"{_VARIABLE} isn't an address that can be linked to, so notifications and artifacts have no link."
        fix = "Set it to an address such as https://ortwatch.example, without a user, a password, a ? or a #."
        yield Finding("dashboard-bad-url", "warning", message, fix)
