"""Times every case and checks its outputs, then compares it with another build or with its history."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ortwatch.measure.cases import measure_jobs
from ortwatch.measure.job import Job
from ortwatch.records.baseline import Baseline
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding, MeasureError, OrtwatchError, TargetError
from ortwatch.records.measurement import Measurement
from ortwatch.targets.probe import with_loaded_libraries
from ortwatch.targets.target import Target
from ortwatch.tasks.compare_by_pairs import compare_by_pairs
from ortwatch.tasks.compare_from_history import compare_from_history
from ortwatch.tasks.context import Context
from ortwatch.tasks.earlier_builds import find_earlier
from ortwatch.tasks.examine_target import explain_failures
from ortwatch.tasks.load_sessions import Loaded
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.probe_environment import Probed, start_and_probe
from ortwatch.verdicts.changes import Side


@dataclass
class Measured:
    environment: Environment
    measurements: list[Measurement] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    against: Side | None = None
    trouble: Finding | None = None
    """Why the build that `--against` names couldn't be compared with."""


def run_inference(context: Context, plan: Plan, probed: Probed, loaded: Loaded) -> Measured:
    with context.quiet():
        measured = measure_jobs(probed.agent, probed.environment, loaded.placed, context.progress)
        ours = replace(probed, environment=with_loaded_libraries(probed.agent, probed.environment))
        outcome = Measured(ours.environment, findings=[*loaded.findings, *probed.agent.notes])
        if plan.against:
            measured |= _against(context, plan, plan.against, ours, measured, outcome)
        else:
            measured |= _against_baselines(context, plan, ours, measured, outcome)
    measured |= explain_failures(ours, measured, context.progress)
    outcome.measurements = [*measured.values(), *loaded.unmeasured]
    return outcome


def _against(
    context: Context, plan: Plan, target: Target, ours: Probed, measured: dict[Job, Measurement], outcome: Measured
) -> dict[Job, Measurement]:
    try:
        theirs = _start(context, plan, target)
        compared = compare_by_pairs(context, ours, theirs, measured, plan.suite.speed, len(measured))
    except OrtwatchError as error:
        outcome.trouble = error.finding
        return {}
    outcome.against = theirs.build, with_loaded_libraries(theirs.agent, theirs.environment)
    outcome.findings += _baked_models_that_differ(theirs, measured)
    return compared


def _baked_models_that_differ(theirs: Probed, jobs: Iterable[Job]) -> Iterator[Finding]:
    for path, job in {job.model.path: job for job in jobs if job.model.in_target}.items():
        with suppress(TargetError):  # A model that only this build has is new, not changed.
            if theirs.agent.examine(path).hash != job.file.hash:
                message = f"The file of {job.case.model} differs between the two builds. Both ran the new one."
                yield Finding("model-changed", "warning", message, "To compare the files, run each in the same build.")


def _against_baselines(
    context: Context, plan: Plan, ours: Probed, measured: dict[Job, Measurement], outcome: Measured
) -> dict[Job, Measurement]:
    """Cases can have different baseline builds, when a run was accepted for some models only."""
    by_build: dict[tuple[str | None, str | None], dict[Job, Measurement]] = {}
    for job, measurement in measured.items():
        if measurement.result.status == "ok" and (baseline := plan.baselines.get(job.case.key)):
            by_build.setdefault((baseline.build.id, baseline.build.place), {})[job] = measurement
    others = [key for key in by_build if key != (ours.build.id, ours.build.place)]
    settings = replace(plan.suite.speed, budget=plan.suite.speed.budget / max(len(others), 1))
    cases = sum(map(len, by_build.values()))
    compared: dict[Job, Measurement] = {}
    for key, group in by_build.items():
        baseline = plan.baselines[next(iter(group)).case.key]
        if key in others:
            try:
                theirs = _restart(context, plan, ours, baseline)
                compared |= compare_by_pairs(context, ours, theirs, group, settings, cases)
                theirs.agent.close()
                continue
            except OrtwatchError as error:
                ours.agent.end_child()  # If it was our own agent that was lost, this raises.
                if baseline.build.id != ours.build.id:
                    outcome.findings.append(_unavailable(baseline, error))
        compared |= compare_from_history(context, ours, group, plan.baselines, settings, cases)
    return compared


def _restart(context: Context, plan: Plan, ours: Probed, baseline: Baseline) -> Probed:
    if baseline.build.place and baseline.build.place == ours.build.place:
        raise MeasureError("baseline-unavailable", "Its environment was changed in place.")
    if not (target := find_earlier(plan.target, baseline.build)):
        raise MeasureError("baseline-unavailable", "It is neither an image nor an environment that this host can find.")
    theirs = _start(context, plan, target)
    if theirs.build.id != baseline.build.id:
        theirs.agent.close()
        raise MeasureError("baseline-unavailable", f"{target.name} is no longer that build.")
    return theirs


def _start(context: Context, plan: Plan, target: Target) -> Probed:
    theirs = start_and_probe(context, plan, target)
    if theirs.failure:
        message = f"ONNX Runtime won't load in {target.name}, so there is nothing to compare with."
        raise MeasureError("target-unreachable", message, "Name a build that works.", theirs.failure.message[:500])
    return theirs


def _unavailable(baseline: Baseline, error: OrtwatchError) -> Finding:
    message = (
        f"The build of the baseline, run {baseline.run}, can't be started, so speed is judged from history. "
        f"{error.finding.message}"
    )
    fix = "Keep its image or environment, or name a build to compare with by --against."
    return Finding("baseline-unavailable", "warning", message, fix, evidence=error.finding.evidence)
