"""Read what was asked for and its baselines, and refuse what is wrong before anything is started."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from ortwatch.compare.tracks import choose_track, continued_track, missing_files
from ortwatch.data.model_files import read_models
from ortwatch.data.suites import APP_SUITE, name_of
from ortwatch.db.baselines import read_baselines
from ortwatch.db.database import Database, HistoryDown, retried, url_of
from ortwatch.db.writes import save_waiting, waiting_folder
from ortwatch.records.baseline import Baseline
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding, InputError
from ortwatch.records.pipeline import CANDIDATE, TRACKED, Context, Draft, Plan, Policy, TargetRun
from ortwatch.records.request import Request
from ortwatch.records.suite import JOINED_BY, Model, Suite
from ortwatch.runners.registry import runner_for
from ortwatch.secrets.forms import redact, redact_credentials
from ortwatch.secrets.known import learn_arguments, learn_names
from ortwatch.targets.kinds import targets_of
from ortwatch.verdicts.growth import GROWTH_CODES


def plan(context: Context, draft: Draft) -> TargetRun:
    """Read the suite, the target and the track's baselines."""
    run = TargetRun(read_input(draft), build=Build(label=draft.request.label))
    if draft.policy.uses_baselines:  # The run ahead may make them.
        target = run.plan.target
        if target.asks_for_gpu and not (target.needs_gpu or draft.request.providers):
            with suppress(HistoryDown):
                _, earlier = retried(lambda: _baselines(run.plan, Database(draft.request.db)))
                target.needs_gpu = any(each.result.case.provider in NVIDIA_PROVIDERS for each in earlier.values())
        context.enter_context(target.queued(context.progress))
    try:
        return retried(lambda: _with_history(run))
    except HistoryDown as error:
        if not draft.policy.uses_baselines:
            return run
        message = f"The history was down at the start, so no case was held to its baseline. {error.finding.message}"
        return replace(run, errors=(Finding("baselines-unread", "error", message, "Run again when it is back."),))


def draft_of(request: Request, policy: Policy | None = None) -> Draft:
    """Give a run its identity, and name it as well as can be done without reading its input."""
    learn_arguments(request.trtexec_args)
    learn_names(map(redact, request.suites))
    track = redact(request.track or request.target)
    with suppress(InputError):
        track = track if request.track else targets_of(request)[0].track
    policy = policy or (CANDIDATE if request.candidate or request.against else TRACKED)
    suite_name = JOINED_BY.join(name_of(Path(argument)) for argument in request.suites)
    suite_name = suite_name or (APP_SUITE if request.app else "")
    return Draft(request, policy, str(uuid4()), datetime.now(UTC), track, suite_name)


def read_input(draft: Draft) -> Plan:
    """Return the plan without its history. It starts nothing, so it can refuse wrong input before a wait."""
    request, policy = draft.request, draft.policy
    target, *against = targets_of(request)
    runner_for(request.target).check(request, alone=not policy.one_of_many)
    url_of(request.db)
    suite, files = read_models(request, skipping=not policy.one_of_many)
    learn_names(name for model in suite.models for name in (model.name, model.path))
    learn_arguments(suite.app.command.split() if suite.app else ())
    suite = suite if policy.gates_cost else _without_cost_gates(suite)
    models = [*suite.models, *([suite.app.model] if suite.app else [])]
    target.needs_gpu = any(provider in NVIDIA_PROVIDERS for model in models for provider in model.providers)
    named = replace(draft, suite_name=suite.name)
    return Plan(**vars(named), suite=suite, files=files, target=target, against=next(iter(against), None))


def _without_cost_gates(suite: Suite) -> Suite:
    severities = replace(suite.severities, warn=suite.severities.warn | GROWTH_CODES)
    return replace(suite, speed=replace(suite.speed, gate=()), severities=severities)


def _with_history(run: TargetRun) -> TargetRun:
    """Runs that wait on disk are saved first, since one of them may be a baseline."""
    planned, database = run.plan, Database(run.plan.request.db)
    planned = replace(planned, notes=tuple(save_waiting(waiting_folder(planned.request.db), database)))
    if not planned.policy.uses_baselines:
        return replace(run, plan=planned)
    track, baselines = _baselines(planned, database)
    missing = () if planned.against else tuple(missing_files(database, track, _models(planned.suite), baselines))
    return replace(run, plan=replace(planned, track=track, baselines=baselines), missing_models=missing)


def _baselines(planned: Plan, database: Database) -> tuple[str, dict[str, Baseline]]:
    """Return the run's track, and the baselines there of its suites and models."""
    models, track = _models(planned.suite), _track_of(planned, database)
    suites = {model.suite for model in models} | ({planned.suite.app.model.suite} if planned.suite.app else set())
    return track, read_baselines(database, track, suites, {model.name for model in models})


def _models(suite: Suite) -> list[Model]:
    return [*suite.models, *(model for model, _ in suite.skipped)]


def _track_of(planned: Plan, database: Database) -> str:
    """Return the track with the baselines. Refuse a name that hiding could make the same as another target's."""
    name = redact_credentials(planned.request.track or planned.request.target)
    if redact(name) == name:
        return choose_track(database, planned.track, planned.target)
    # Release 0.1 stored such a name with these words in it, so its track can still be told from the others.
    if earlier := continued_track(database, "", lambda stored, place: redact_credentials(stored) == name):
        return earlier
    if planned.against:
        return planned.track
    message = (
        f"{planned.track} can't name a track. Its hidden words may be secrets, and targets that differ only in them "
        "would share their baselines."
    )
    raise InputError("bad-flag", message, "Pass --track with a plain name, such as --track serving.")
