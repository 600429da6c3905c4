"""Compare the measured cases with their reference."""

from collections.abc import Collection
from dataclasses import replace

from ortwatch.causes.first_run import against_unoptimised
from ortwatch.compare.builds import compare_with_baselines, compare_with_target
from ortwatch.compare.setup import Setup
from ortwatch.records.pipeline import Context, TargetRun


def compare_builds(
    context: Context,
    run: TargetRun,
    reference: TargetRun | None = None,
    cases: Collection[str] | None = None,
    timed: Collection[str] | None = None,
) -> TargetRun:
    """Compare outputs, memory, start-up time and speed with a reference build.

    That is `reference`, another target that was measured, or else the target of `--against` or the baselines' builds.
    `cases` has the keys of the cases to compare, and `timed` of those that get a verdict on speed. None is all.
    A track's first run has no reference, and is held against its own unoptimised graphs.
    """
    runner, plan = run.runner, run.plan
    if runner is None or not run.jobs.keys() & run.measurements.keys():
        return run
    setup = Setup(plan, runner, context.progress, timed)
    measured = {job: run.measurements[key] for key, job in run.jobs.items() if cases is None or key in cases}
    with context.pause():
        if reference and runner.probed:
            compared = compare_with_target(setup, measured, reference.plan.target, reference)
        elif plan.against:
            compared = compare_with_target(setup, measured, plan.against)
        else:
            compared = compare_with_baselines(setup, measured)
    run = run.with_measurements(compared.measured)
    return replace(
        run.with_measurements(against_unoptimised(run, context.progress)),
        counterparts={**run.counterparts, **compared.counterparts},
        reference=compared.reference or run.reference,
        missing_models=(*run.missing_models, *compared.missing),
        findings=(*run.findings, *compared.findings),
        errors=(*run.errors, *compared.errors),
    )
