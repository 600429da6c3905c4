"""Starts the agent in the target, and learns what the target is."""

from dataclasses import dataclass

from ortwatch.records.environment import Build, Environment
from ortwatch.records.measurement import Failure
from ortwatch.targets.agent import Agent
from ortwatch.targets.probe import probe
from ortwatch.targets.target import Target
from ortwatch.tasks.context import Context
from ortwatch.tasks.earlier_builds import note_place
from ortwatch.tasks.plan import Plan
from ortwatch.verdicts.builds import fingerprint


@dataclass(frozen=True)
class Probed:
    agent: Agent
    environment: Environment
    build: Build
    failure: Failure | None
    """Why no case can run: ONNX Runtime is there and won't load."""


def probe_environment(context: Context, plan: Plan) -> Probed:
    return start_and_probe(context, plan, plan.target, context.request.label)


def start_and_probe(context: Context, plan: Plan, target: Target, label: str | None = None) -> Probed:
    agent = context.start(target, plan.suite.preload)
    environment, failure = probe(agent)
    build = Build(target.build_id or fingerprint(environment), label, target.image, note_place(target))
    return Probed(agent, environment, build, failure)
