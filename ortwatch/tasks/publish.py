"""Hand the saved run to whoever wants it."""

from dataclasses import replace

from ortwatch.notify.channels import notify
from ortwatch.overview.dashboard.links import address_warnings
from ortwatch.records.finding import Finding
from ortwatch.records.pipeline import Context, Draft
from ortwatch.records.run import Run
from ortwatch.secrets.hiding import hidden, hidden_for_history


def publish(context: Context, plan: Draft, run: Run) -> Run:
    """Send notifications and artifacts. One that fails adds a warning, and leaves the verdict alone."""
    warnings = list(address_warnings())
    if plan.policy.updates_track:
        warnings += notify(plan.request.db, hidden_for_history(run), context.work_pool, context.messengers)
    for outlet in context.outlets:
        try:
            outlet(hidden(run))
        except Exception as error:
            message = f"The results couldn't be published: {type(error).__name__}: {error}"
            fix = "They are in the history: ortwatch show last"
            warnings.append(Finding("publish-failed", "warning", message, fix))
    return hidden(replace(run, findings=(*run.findings, *warnings)))
