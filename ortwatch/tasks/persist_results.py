"""Saves the run, whatever its verdict."""

from dataclasses import replace

from ortwatch.db.writes import save_run
from ortwatch.records.finding import MeasureError
from ortwatch.records.run import Run, Verdict
from ortwatch.tasks.context import Context
from ortwatch.tasks.earlier_builds import tag_baselines
from ortwatch.verdicts.cases import merge


def persist_results(context: Context, run: Run) -> Run:
    """A run that couldn't be saved is still shown, has no number, and is no pass."""
    try:
        saved = save_run(context.database, run)
    except MeasureError as error:
        verdict: Verdict = "fail" if run.verdict == "fail" else "error"
        return replace(run, verdict=verdict, findings=merge([*run.findings, error.finding]))
    if saved.purpose == "tracked" and saved.build.image:
        return replace(
            saved, findings=saved.findings + tag_baselines(context.database, saved.track, saved.target, untag=True)
        )
    return saved
