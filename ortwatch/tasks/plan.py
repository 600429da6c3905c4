"""Reads what was asked for and its baselines, and refuses what is wrong before anything is started."""

from dataclasses import dataclass, replace

from ortwatch.compare.tracks import choose_track, missing_files
from ortwatch.data.model_files import read_models
from ortwatch.db.baselines import read_baselines
from ortwatch.db.database import HistoryDown, retried
from ortwatch.db.writes import save_waiting
from ortwatch.orchestration.context import Context
from ortwatch.records.baseline import Baseline
from ortwatch.records.finding import Finding
from ortwatch.records.suite import Suite
from ortwatch.targets.kinds import targets_of
from ortwatch.targets.target import Target


@dataclass(frozen=True)
class Plan:
    suite: Suite
    files: dict[str, dict[str, str]]
    """For each local model's path, the files to send."""
    target: Target
    against: Target | None
    track: str
    baselines: dict[str, Baseline]
    """All of the track's, by the key of their case."""
    trouble: Finding | None = None
    """Why the baselines couldn't be read. The run goes on without them, and can't pass."""
    missing: tuple[str, ...] = ()
    """The models that were run along with these, and whose files are gone."""


def plan(context: Context) -> Plan:
    request = context.request
    target, *against = targets_of(request)
    context.track = request.track or target.track
    suite, files = read_models(request, skipping=context.purpose != "matrix")
    context.suite = suite.name
    planned = Plan(suite, files, target, next(iter(against), None), context.track, {})
    try:
        return retried(lambda: _with_history(context, planned))
    except HistoryDown as error:
        message = f"The history was down at the start, so no case was held to its baseline. {error.finding.message}"
        return replace(planned, trouble=Finding("baselines-unread", "error", message, "Run again when it is back."))


def _with_history(context: Context, planned: Plan) -> Plan:
    """Runs that wait on disk are saved first, since one of them may be a baseline."""
    database, models = context.database, [*planned.suite.models, *(model for model, _ in planned.suite.skipped)]
    context.notes += save_waiting(context.waiting, database)
    context.track = track = choose_track(database, planned.track, planned.target)
    baselines = read_baselines(database, track, {model.suite for model in models}, {model.name for model in models})
    missing = tuple(missing_files(database, track, models, baselines))
    return replace(planned, track=track, baselines=baselines, missing=missing)
