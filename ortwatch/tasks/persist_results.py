"""Saves the run, whatever its verdict."""

from dataclasses import replace

from ortwatch.compare.earlier_builds import tag_baselines
from ortwatch.db.database import HistoryDown, retried
from ortwatch.db.writes import keep_run, save_run, save_waiting
from ortwatch.orchestration.context import Context
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.run import Run, Verdict
from ortwatch.verdicts.cases import merge


def persist_results(context: Context, run: Run) -> Run:
    """A run that couldn't be saved is still shown, has no number, and is no pass. It waits on disk for the next."""
    try:
        saved = retried(lambda: _save(context, run))
    except MeasureError as error:
        verdict: Verdict = "fail" if run.verdict == "fail" else "error"
        # With a mistyped path nothing was measured, and no history will ever come for the run.
        kept = [_keep(context, run)] if run.results or isinstance(error, HistoryDown) else []
        return replace(run, verdict=verdict, findings=merge([*run.findings, error.finding, *kept, *context.notes]))
    is_tagged = saved.purpose == "tracked" and saved.build.image
    untagged = tag_baselines(context.database, saved.track, saved.target, untag=True) if is_tagged else ()
    return replace(saved, findings=(*saved.findings, *untagged, *merge(context.notes)))


def _save(context: Context, run: Run) -> Run:
    """Those that wait go first, for a history that came back during this run."""
    context.notes += save_waiting(context.waiting, context.database)
    return save_run(context.database, run)


def _keep(context: Context, run: Run) -> Finding:
    try:
        path = keep_run(context.waiting, run)
    except (OSError, MeasureError) as error:
        cause = error.finding.message if isinstance(error, MeasureError) else f"{context.waiting}: {error.strerror}."
        message = f"The run can't be kept on disk either. {cause}"
        return Finding("run-lost", "warning", message, "Set ORTWATCH_HOME to a folder that can be written.")
    fix = "The next run on this host with the same history saves it."
    return Finding("run-waiting", "warning", f"The run is kept in {path}.", fix)
