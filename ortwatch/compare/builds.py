"""Compare each case with its reference, which is started beside this build wherever that is possible."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from ortwatch.compare.by_pairs import Pair
from ortwatch.compare.earlier_builds import find_earlier
from ortwatch.compare.from_history import compare_from_history
from ortwatch.compare.setup import Setup
from ortwatch.data.suites import models_inside
from ortwatch.records.baseline import Baseline
from ortwatch.records.finding import Finding, MeasureError, OrtwatchError
from ortwatch.records.measurement import Measurement
from ortwatch.runners.job import Job
from ortwatch.targets.target import Target
from ortwatch.targets.transport.connection import Unreachable
from ortwatch.targets.transport.probe import Probed, with_loaded_libraries
from ortwatch.verdicts.builds import Side, is_same_build
from ortwatch.verdicts.providers import lost_gpu
from ortwatch.verdicts.regressions import baseline_for, computes_alike

STARTS = 3
"""How often a reference is started, when it keeps getting lost."""
_SAME_BUILD = Finding(
    "same-build",
    "warning",
    "--against names the very build that was tested, so it was compared with itself.",
    "If a rebuild has moved the tag, name the earlier image by its digest.",
)


@dataclass(frozen=True)
class Comparisons:
    measured: dict[Job, Measurement]
    findings: tuple[Finding, ...] = ()
    against: Side | None = None
    """The reference, when it was named."""
    missing: tuple[str, ...] = ()
    """The models in a named reference's `target:` folders that this build lacks."""
    error: Finding | None = None
    """What cut the comparisons short. All that was compared before it still counts."""


def compare_with_target(setup: Setup, measured: Mapping[Job, Measurement], target: Target) -> Comparisons:
    ours, outcome = setup.ours, Comparisons(dict(measured))
    try:
        for theirs, compared in _side_by_side(setup, lambda: setup.start(target), measured, {}, len(measured), 1):
            side = theirs.build, with_loaded_libraries(theirs.agent, theirs.environment)
            findings = [_SAME_BUILD] if is_same_build(side, (ours.build, ours.environment)) else []
            findings += lost_gpu(setup.suite.models, theirs.environment, ours.environment)
            had, has = (
                {model.name for model in models_inside(setup.suite, each.agent.list_models)} for each in (theirs, ours)
            )
            outcome = Comparisons(outcome.measured | compared, tuple(findings), side, tuple(had - has))
    except OrtwatchError as error:
        return replace(outcome, error=error.finding)
    return outcome


def compare_with_baselines(
    setup: Setup, measured: Mapping[Job, Measurement], target: Target, baselines: Mapping[str, Baseline]
) -> Comparisons:
    """Cases can have different baseline builds, as when a run was accepted for some models only."""
    ours, results, findings = (setup.ours.build, setup.ours.environment), dict(measured), []
    chosen = {job: baseline for job, each in measured.items() if (baseline := _baseline_of(each, baselines))}
    builds: dict[object, dict[Job, Measurement]] = {}
    for job, baseline in chosen.items():
        if not is_same_build((baseline.build, baseline.environment), ours):
            builds.setdefault((baseline.build.id, baseline.build.place), {})[job] = measured[job]
    try:
        for group in builds.values():
            baseline = chosen[next(iter(group))]
            try:
                restart = _restarter(setup, target, baseline)
                for _, compared in _side_by_side(setup, restart, group, chosen, len(chosen), len(builds)):
                    results |= compared
            except OrtwatchError as error:
                setup.ours.agent.end_child()  # If it was our own agent that was lost, this raises.
                findings.append(_unavailable(baseline, error))
        rest = {job: baseline for job, baseline in chosen.items() if not results[job].comparison}
        results |= compare_from_history(
            ours, results, rest, setup.suite.speed, len(chosen), setup.measure, setup.progress
        )
        results |= _at_baseline_batches(setup, results)
    except OrtwatchError as error:
        return Comparisons(results, tuple(findings), error=error.finding)
    return Comparisons(results, tuple(findings))


def _baseline_of(measurement: Measurement, baselines: Mapping[str, Baseline]) -> Baseline | None:
    """A new model file that fails is tried in the baseline's build too, to tell whose fault that is."""
    result = measurement.result
    if result.status == "ok":
        return baseline_for(result, baselines)
    own = baselines.get(result.case.key)
    return own if own and own.result.model_hash != result.model_hash else None


def _restarter(setup: Setup, target: Target, baseline: Baseline) -> Callable[[], Probed]:
    build, ours = baseline.build, setup.ours.build
    if build.image and build.id == ours.id:
        raise MeasureError("baseline-unavailable", "It is this image, started with other variables or another Python.")
    if build.place and build.place == ours.place:
        raise MeasureError("baseline-unavailable", "Its environment was changed in place.")
    if not (earlier := find_earlier(target, build)):
        raise MeasureError("baseline-unavailable", "This host has neither its image nor its environment.")

    def restart() -> Probed:
        theirs = setup.start(earlier)
        # An image gets this run's flags, which may give it other variables than it had.
        if not (build.image or is_same_build((build, baseline.environment), (theirs.build, theirs.environment))):
            theirs.agent.close()
            raise MeasureError("baseline-unavailable", f"{earlier.name} is no longer that build.")
        return theirs

    return restart


def _side_by_side(
    setup: Setup,
    start: Callable[[], Probed],
    measured: Mapping[Job, Measurement],
    baselines: Mapping[Job, Baseline],
    cases: int,
    references: int,
) -> Iterator[tuple[Probed, dict[Job, Measurement]]]:
    """Yield the running reference and what was compared with it. It is started again for the cases that lost it."""
    pending, budget = dict(measured), setup.suite.speed.budget / references
    for starts_left in reversed(range(STARTS)):
        try:
            theirs = start()
            with closing(theirs.agent):
                if failure := theirs.failure:
                    message = f"ONNX Runtime won't load in {theirs.agent.name}, so there is nothing to compare with."
                    raise MeasureError("target-unreachable", message, "Name a build that works.", failure.message[:500])
                pair = Pair(setup, theirs, pending, baselines)
                jobs = [job for job in pending if not pair.has_other_file(job)]
                compared = pair.compare(jobs, cases, budget)
                yield theirs, compared
        except Unreachable:
            setup.ours.agent.end_child()  # If it was our own agent that was lost, this raises.
            if not starts_left:
                raise
            continue
        if not (pending := {job: measured[job] for job in jobs if job not in compared}):
            return
    message = f"The reference's process failed {STARTS} times over {next(iter(pending)).case.title}."
    raise MeasureError("target-unreachable", message, "Check that the host has memory for both builds, and run again.")


def _at_baseline_batches(setup: Setup, measured: Mapping[Job, Measurement]) -> dict[Job, Measurement]:
    """Run new cases at their nearest baseline's batch too, where only its stored outputs can show a difference."""
    results = {}
    for job, measurement in measured.items():
        result, comparison = measurement.result, measurement.comparison
        stored = comparison.baseline.result if comparison and comparison.baseline else None
        if not (comparison and stored and computes_alike(result, stored)) or stored.case.batch == job.case.batch:
            continue
        if result.model_hash != stored.model_hash or not (comparison.other or comparison.same_build):
            at_batch = replace(job, case=replace(job.case, batch=stored.case.batch, mode=stored.case.mode))
            if (again := setup.measure([at_batch])[at_batch].result).status == "ok":
                results[job] = replace(measurement, comparison=replace(comparison, at_baseline_batch=again))
    return results


def _unavailable(baseline: Baseline, error: OrtwatchError) -> Finding:
    message = (
        f"The build of the baseline, run {baseline.run}, can't be run beside this one, so only the history can judge "
        f"it. {error.finding.message}"
    )
    fix = "Keep its image or environment, or name a build to compare with by --against."
    return Finding("baseline-unavailable", "warning", message, fix, evidence=error.finding.evidence)
