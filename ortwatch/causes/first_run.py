"""Hold a track's first run against its unoptimised graphs, since it has no reference and becomes a baseline."""

from contextlib import suppress
from dataclasses import replace

from ortwatch.causes.sides import Deadline, Side
from ortwatch.causes.symptoms import FAR, Differs
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.measurement import Measurement
from ortwatch.records.pipeline import TargetRun
from ortwatch.records.request import Progress
from ortwatch.runners.protocol import Job


def against_unoptimised(run: TargetRun, progress: Progress) -> dict[Job, Measurement]:
    """Return the measurements that get a warning. Each model is tried once, on the CPU, with its smallest batch."""
    probed = run.runner and run.runner.probed
    if not probed or not run.plan.policy.updates_track or run.errors:
        return {}
    models: dict[tuple[str, str], list[Job]] = {}
    for key, job in run.jobs.items():
        if run.is_right(key) and not run.measurements[key].comparison and job.settings.optimisation != "none":
            models.setdefault((job.case.suite, job.case.model), []).append(job)
    deadline, warned = Deadline(run.plan.suite.cause_budget), {}
    with suppress(Exception):  # The cases were measured, whatever happens here.
        for done, jobs in enumerate(models.values()):
            deadline.left()
            progress("Checking the outputs against the unoptimised graphs", done, len(models))
            first = min(jobs, key=lambda job: (job.case.provider != "cpu", job.case.batch))
            for finding in _difference(Side(probed, first, deadline).on_cpu):
                for job in (job for job in jobs if job.case.provider == first.case.provider):
                    measurement = run.measurements[job.case.key]
                    warned[job] = replace(measurement, findings=(*measurement.findings, finding))
    with suppress(MeasureError):
        if models:
            probed.agent.end_child()
    return warned


def _difference(side: Side) -> list[Finding]:
    job = side.job
    inputs = job.feeds.first(job.case.batch).inputs
    error = Differs.in_job(job, FAR).score(side.run(inputs), lambda: side.unoptimised.run(inputs))
    if not error:
        return []
    size = f" by {error:.0%} of their size" if error < 10 else ""
    message = f"On the CPU, the outputs of {job.case.model} differ from those of its unoptimised graph{size}."
    fix = "Check which are right, since later builds are held to this one's. `expected` in a suite can settle it."
    return [Finding("unoptimised-differs", "warning", message, fix)]
