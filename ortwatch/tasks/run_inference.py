"""Measure every case in the target."""

from dataclasses import replace

from ortwatch.compare.limits import with_limits
from ortwatch.doctor.examination import explain_failures
from ortwatch.records.finding import MeasureError
from ortwatch.records.pipeline import Context, TargetRun
from ortwatch.runners.onnxruntime.generated import with_generated_outputs
from ortwatch.soak.models import soak_models


def run_inference(context: Context, run: TargetRun) -> TargetRun:
    """Time every case, check its outputs, soak each model, and find out why the failed ones fail."""
    runner = run.runner
    assert runner
    with context.pause():
        measured = with_limits(runner.measure(run.jobs.values()), runner.measure, context.progress)
        measurements = {job.case.key: measurement for job, measurement in measured.items()}
        run = replace(run, measurements={**measurements, **run.measurements}, environment=runner.environment)
        try:
            if runner.probed:
                run = run.with_measurements(longer := with_generated_outputs(runner.probed.agent, measured))
                measured |= longer
                run = run.with_measurements(explain_failures(runner.probed, measured, context.progress))
                run = run.with_measurements(soak_models(runner.probed, measured, context.progress))
            runner.rest()
        except MeasureError as error:
            run = run.with_error(error)
    return replace(run, findings=(*run.findings, *runner.findings))
