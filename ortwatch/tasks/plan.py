"""Reads what was asked for and its baselines, and refuses what is wrong before anything is started."""

from dataclasses import dataclass

from ortwatch.data.model_files import read_models
from ortwatch.db.baselines import read_baselines
from ortwatch.records.baseline import Baseline
from ortwatch.records.request import Request, TargetOptions
from ortwatch.records.suite import Suite
from ortwatch.targets.kinds import engine_of, parse_target
from ortwatch.targets.target import Target
from ortwatch.tasks.context import Context


@dataclass(frozen=True)
class Plan:
    suite: Suite
    files: dict[str, dict[str, str]]
    """For each local model's path, the files to send."""
    target: Target
    against: Target | None
    track: str
    baselines: dict[str, Baseline]
    """By the key of their case."""


def plan(context: Context) -> Plan:
    request = context.request
    suite, files = read_models(request)
    target, *against = _targets(request)
    track = request.track or target.track
    baselines = read_baselines(context.database, track, {model.suite for model in suite.models})
    return Plan(suite, files, target, next(iter(against), None), track, baselines)


def _targets(request: Request) -> list[Target]:
    """The flags for images go to whichever of the two is one. If neither is, the target refuses them."""
    texts = [request.target, *([] if request.against is None else [request.against])]
    images = [text for text in texts if engine_of(text)] or texts
    return [parse_target(text, request.options if text in images else TargetOptions()) for text in texts]
