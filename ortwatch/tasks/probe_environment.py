"""Starts the agent in the target, and learns what the target is."""

from ortwatch.compare.earlier_builds import note_place
from ortwatch.orchestration.context import Context
from ortwatch.records.environment import Build
from ortwatch.targets.target import Target
from ortwatch.targets.transport.probe import Probed, probe
from ortwatch.tasks.plan import Plan
from ortwatch.verdicts.builds import fingerprint


def probe_environment(context: Context, plan: Plan) -> Probed:
    return start_and_probe(context, plan, plan.target, context.request.label)


def start_and_probe(context: Context, plan: Plan, target: Target, label: str | None = None) -> Probed:
    agent = context.start(target, plan.suite.preload)
    environment, failure = probe(agent)
    build = Build(target.build_id or fingerprint(environment), label, target.image, note_place(target))
    return Probed(agent, environment, build, failure)
