"""Start the target, and learn what it is made of."""

from contextlib import closing
from dataclasses import replace

from ortwatch.records.pipeline import Context, TargetRun
from ortwatch.runners.registry import runner_for


def probe_environment(context: Context, run: TargetRun) -> TargetRun:
    """Start the target, and learn its build, versions and hardware."""
    plan = run.plan
    runner = context.enter_context(closing(runner_for(plan.request.target)(plan, plan.target, context.progress)))
    build = replace(runner.build, label=plan.request.label)
    return replace(run, runner=runner, build=build, environment=runner.environment)
