"""Reads what was asked for, and refuses what is wrong before anything is started."""

from dataclasses import dataclass

from ortwatch.data.model_files import read_models
from ortwatch.records.suite import Suite
from ortwatch.targets.kinds import parse_target
from ortwatch.targets.target import Target
from ortwatch.tasks.context import Context


@dataclass(frozen=True)
class Plan:
    suite: Suite
    files: dict[str, dict[str, str]]
    """For each local model's path, the files to send."""
    target: Target
    track: str


def plan(context: Context) -> Plan:
    request = context.request
    suite, files = read_models(request)
    target = parse_target(request.target, request.options)
    context.database  # noqa: B018 (a history that can't be opened is better known now than after measuring)
    return Plan(suite, files, target, request.track or target.track)
