"""Hands the saved run to whoever wants it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ortwatch.records.finding import Finding
from ortwatch.records.run import Run
from ortwatch.records.secrets import redact

Outlet = Callable[[Run], None]


def publish(run: Run, outlets: Sequence[Outlet]) -> Run:
    """An outlet that fails adds a warning, and leaves the verdict alone."""
    warnings = []
    for outlet in outlets:
        try:
            outlet(run)
        except Exception as error:
            message = redact(f"The results couldn't be published: {type(error).__name__}: {error}")
            warnings.append(
                Finding("publish-failed", "warning", message, "They are in the history: ortwatch show last")
            )
    return replace(run, findings=(*run.findings, *warnings))
