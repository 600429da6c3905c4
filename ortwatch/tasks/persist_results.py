"""Save the run, whatever its verdict, and then keep its track's baselines startable."""

from dataclasses import replace
from pathlib import Path

from ortwatch.compare.keeping import keep_baselines
from ortwatch.db.database import Database, HistoryDown, retried
from ortwatch.db.writes import keep_run, save_run, save_waiting, waiting_folder
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.pipeline import Context, Draft, Plan
from ortwatch.records.run import Run
from ortwatch.verdicts.cases import merge
from ortwatch.verdicts.runs import worst_of


def persist_results(context: Context, plan: Draft, run: Run) -> Run:
    """Save the run in the history. One that can't be saved is no pass, and waits on disk for the next run."""
    location, notes = plan.request.db, list(plan.notes) if isinstance(plan, Plan) else []

    def save() -> tuple[Database, Run]:
        database = Database(location)
        notes.extend(save_waiting(waiting_folder(location), database))  # The history may have come back meanwhile.
        return database, save_run(database, run)

    try:
        database, saved = retried(save)
    except MeasureError as error:
        # With a mistyped path nothing was measured, and no history will ever come for the run.
        kept = [_keep(waiting_folder(location), run)] if run.results or isinstance(error, HistoryDown) else []
        findings = merge([*run.findings, error.finding, *kept, *notes])
        return replace(run, verdict=worst_of([run.verdict, "error"]), findings=findings)
    if isinstance(plan, Plan) and (plan.policy.updates_track or (plan.policy.uses_baselines and saved.build.place)):
        notes += keep_baselines(database, saved, plan.target, release=plan.policy.updates_track)
    return replace(saved, findings=(*saved.findings, *merge(notes)))


def _keep(folder: Path, run: Run) -> Finding:
    try:
        path = keep_run(folder, run)
    except (OSError, MeasureError) as error:
        cause = error.finding.message if isinstance(error, MeasureError) else f"{folder}: {error.strerror}."
        message = f"The run can't be kept on disk either. {cause}"
        return Finding("run-lost", "warning", message, "Set ORTWATCH_HOME to a folder that can be written.")
    fix = "The next run on this host with the same history saves it."
    return Finding("run-waiting", "warning", f"The run is kept in {path}.", fix)
