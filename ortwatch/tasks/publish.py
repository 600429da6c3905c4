"""Hands the saved run to whoever wants it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ortwatch.notify.channels import notify
from ortwatch.orchestration.context import Context
from ortwatch.overview.records import Messenger
from ortwatch.records.finding import Finding
from ortwatch.records.run import Run
from ortwatch.secrets.hiding import hidden, hidden_for_history

Outlet = Callable[[Run], None]


def publish(
    context: Context, run: Run, outlets: Sequence[Outlet], station: str | None, messengers: Sequence[Messenger]
) -> Run:
    """An outlet or a notification that fails adds a warning, and leaves the verdict alone."""
    warnings = list(notify(context, hidden_for_history(run), station, messengers))
    for outlet in outlets:
        try:
            outlet(hidden(run))
        except Exception as error:
            message = f"The results couldn't be published: {type(error).__name__}: {error}"
            warnings.append(
                Finding("publish-failed", "warning", message, "They are in the history: ortwatch show last")
            )
    return hidden(replace(run, findings=(*run.findings, *warnings)))
