"""Get the models ready in the target."""

from dataclasses import replace

from ortwatch.records.pipeline import Context, TargetRun


def load_sessions(context: Context, run: TargetRun) -> TargetRun:
    """Send the models, fit their inputs, and prove where each case runs."""
    assert run.runner
    loaded = run.runner.load()
    return replace(
        run,
        jobs={job.case.key: job for job in loaded.jobs},
        measurements={measurement.result.case.key: measurement for measurement in loaded.unmeasured},
        findings=(*run.findings, *loaded.findings),
    )
