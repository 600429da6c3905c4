"""Reads what was asked for and its baselines, and refuses what is wrong before anything is started."""

from dataclasses import dataclass, replace

from ortwatch.data.model_files import read_models
from ortwatch.db.baselines import read_baselines
from ortwatch.db.database import HistoryDown
from ortwatch.db.retries import retried
from ortwatch.db.waiting import save_waiting
from ortwatch.records.baseline import Baseline
from ortwatch.records.finding import Finding
from ortwatch.records.suite import Suite
from ortwatch.targets.target import Target
from ortwatch.tasks.context import Context
from ortwatch.tasks.request_targets import targets_of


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
    trouble: Finding | None = None
    """Why the baselines couldn't be read. The run goes on without them, and can't pass."""


def plan(context: Context) -> Plan:
    request = context.request
    target, *against = targets_of(request)
    context.track = request.track or target.track
    suite, files = read_models(request, skipping=context.purpose != "matrix")
    context.suite = suite.name
    planned = Plan(suite, files, target, next(iter(against), None), context.track, {})
    try:
        return replace(planned, baselines=retried(lambda: _baselines(context, suite)))
    except HistoryDown as error:
        message = f"The history was down at the start, so no case was held to its baseline. {error.finding.message}"
        return replace(planned, trouble=Finding("baselines-unread", "error", message, "Run again when it is back."))


def _baselines(context: Context, suite: Suite) -> dict[str, Baseline]:
    """A run that waits on disk may be one of them."""
    context.notes += save_waiting(context.waiting, context.database)
    suites, names = {model.suite for model in suite.models}, {model.name for model in suite.models}
    return read_baselines(context.database, context.track, suites, names)
