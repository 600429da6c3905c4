"""Compare each case with its reference, which is started beside this build wherever that is possible."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from ortwatch.compare.by_pairs import Pair
from ortwatch.compare.by_process import compare_by_process
from ortwatch.compare.earlier_builds import find_earlier, require_providers, require_same_build
from ortwatch.compare.from_history import compare_from_history
from ortwatch.compare.rounding import with_stored_rounding
from ortwatch.compare.setup import Setup
from ortwatch.data.suites import models_inside
from ortwatch.records.baseline import Baseline
from ortwatch.records.finding import Finding, MeasureError, OrtwatchError
from ortwatch.records.measurement import Measurement
from ortwatch.records.pipeline import Counterpart, Reference, TargetRun
from ortwatch.records.suite import Suite
from ortwatch.runners.protocol import Job, Runner
from ortwatch.targets.target import Target
from ortwatch.targets.transport.connection import Unreachable
from ortwatch.verdicts.builds import is_same_build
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
    reference: Reference | None = None
    missing: tuple[str, ...] = ()
    """The models in the reference's `target:` folders that this build lacks."""
    errors: tuple[Finding, ...] = ()
    """What cut the comparisons short. All that was compared before it still counts."""
    counterparts: dict[str, Counterpart] = field(default_factory=dict)


@dataclass(frozen=True)
class _Compared:
    """Some cases that were compared with a reference that is still running."""

    theirs: Runner
    measured: dict[Job, Measurement]
    their_jobs: Mapping[Job, Job] = field(default_factory=dict)

    def counterparts(self, target: Target) -> dict[str, Counterpart]:
        jobs = {job.case.key: self.their_jobs[job] for job in self.measured if job in self.their_jobs}
        return {key: Counterpart(target, self.theirs.build, job, self.theirs) for key, job in jobs.items()}


def compare_with_target(
    setup: Setup, measured: Mapping[Job, Measurement], target: Target, running: TargetRun | None = None
) -> Comparisons:
    """`running` is the reference's own run, in a sweep. Its agent and its measurements are used again."""
    ours, suite, outcome = setup.ours, setup.plan.suite, Comparisons(dict(measured))
    start = partial(type(ours), setup.plan, target, setup.progress)
    try:
        for compared in _side_by_side(setup, start, running, measured, {}, len(measured), 1):
            theirs, counterparts = compared.theirs, outcome.counterparts | compared.counterparts(target)
            is_itself = is_same_build((theirs.build, theirs.environment), (ours.build, ours.environment))
            findings = [_SAME_BUILD] if is_itself and not running else []
            findings += lost_gpu(suite.models, theirs.environment, ours.environment)
            reference = Reference(target.name, theirs.build, theirs.environment)
            missing = _lost_models(setup, theirs)
            results = outcome.measured | compared.measured
            outcome = Comparisons(results, tuple(findings), reference, tuple(missing), counterparts=counterparts)
    except OrtwatchError as error:
        return replace(outcome, errors=(error.finding,))
    return outcome


def _lost_models(setup: Setup, theirs: Runner) -> set[str]:
    return _model_names(setup.plan.suite, theirs) - _model_names(setup.plan.suite, setup.ours)


def _model_names(suite: Suite, runner: Runner) -> set[str]:
    inside = models_inside(suite, runner.probed.agent.list_models) if runner.probed else ()
    return {*(model.name for model in inside), *runner.environment.sessions}


def compare_with_baselines(setup: Setup, measured: Mapping[Job, Measurement]) -> Comparisons:
    """Cases can have different baseline builds, as when a run was accepted for some models only."""
    ours, results, findings = (setup.ours.build, setup.ours.environment), dict(measured), []
    chosen = {job: found for job in measured if (found := _baseline_of(measured[job], setup.plan.baselines))}
    watched = {baseline.result.case.model for baseline in setup.plan.baselines.values()}
    missing: set[str] = set()
    counterparts: dict[str, Counterpart] = {}
    errors: tuple[Finding, ...] = ()
    builds: dict[object, dict[Job, Measurement]] = {}
    for job, baseline in chosen.items():
        if not is_same_build((baseline.build, baseline.environment), ours):
            key = baseline.build.id, baseline.build.place, baseline.environment.app_note
            builds.setdefault(key, {})[job] = measured[job]
    try:
        for group in builds.values():
            baseline = chosen[next(iter(group))]
            try:
                for earlier, compared in _beside_baseline(setup, group, chosen, len(builds)):
                    results |= compared.measured
                    counterparts |= compared.counterparts(earlier)
                    missing |= watched & _lost_models(setup, compared.theirs)
            except OrtwatchError as error:
                setup.ours.rest()  # If it was our own agent that was lost, this raises.
                findings.append(_unavailable(baseline, error))
        rest = {job: baseline for job, baseline in chosen.items() if not results[job].comparison}
        speed = setup.plan.suite.speed
        results |= compare_from_history(ours, results, rest, speed, len(chosen), setup.ours.measure, setup.progress)
        results |= with_stored_rounding(results, rest, setup.ours.measure)
        results |= _at_baseline_batches(setup, results)
        if chosen:
            setup.ours.rest()
    except OrtwatchError as error:
        errors = (error.finding,)
    return Comparisons(results, tuple(findings), None, tuple(missing), errors, counterparts)


def _baseline_of(measurement: Measurement, baselines: Mapping[str, Baseline]) -> Baseline | None:
    """A new model file that fails is tried in the baseline's build too, to tell whose fault that is."""
    result = measurement.result
    if result.status == "ok":
        return baseline_for(result, baselines)
    own = baselines.get(result.case.key)
    return own if own and own.result.model_hash != result.model_hash else None


def _beside_baseline(
    setup: Setup, group: Mapping[Job, Measurement], baselines: Mapping[Job, Baseline], references: int
) -> Iterator[tuple[Target, _Compared]]:
    """Compare cases with their baseline's build: where it was measured if it is still there, or else its kept copy."""
    baseline, pending = baselines[next(iter(group))], dict(group)
    ours = setup.ours.build, setup.ours.environment
    targets = find_earlier(setup.plan.target, ours, baseline)

    def restart(earlier: Target) -> Runner:
        theirs = type(setup.ours)(setup.plan, earlier, setup.progress)
        try:
            require_same_build(earlier, (theirs.build, theirs.environment), baseline, ours)
        except MeasureError:
            theirs.close()
            raise
        return theirs

    for earlier in targets:
        try:
            start = partial(restart, earlier)
            for compared in _side_by_side(setup, start, None, pending, baselines, len(baselines), references):
                theirs = compared.theirs
                for job in compared.measured:
                    require_same_build(earlier, (theirs.build, theirs.environment), baselines[job], ours)
                require_providers(earlier, baseline, compared.measured)
                pending = {job: measurement for job, measurement in pending.items() if job not in compared.measured}
                yield earlier, compared
            return
        except OrtwatchError:
            if earlier is targets[-1]:
                raise
            setup.ours.rest()  # If it was our own agent that was lost, this raises.


def _side_by_side(
    setup: Setup,
    start: Callable[[], Runner],
    running: TargetRun | None,
    measured: Mapping[Job, Measurement],
    baselines: Mapping[Job, Baseline],
    cases: int,
    references: int,
) -> Iterator[_Compared]:
    """Yield the running reference and what was compared with it. It is started again for the cases that lost it."""
    pending, budget = dict(measured), setup.plan.suite.speed.budget / references
    for starts_left in reversed(range(STARTS)):
        try:
            with nullcontext(running.runner) if running and running.runner else closing(start()) as theirs:
                if not theirs.probed:
                    yield _Compared(theirs, compare_by_process(setup, theirs, pending, baselines, cases, budget))
                    return
                if failure := theirs.probed.failure:
                    message = f"ONNX Runtime won't load in {theirs.probed.agent.name}, so nothing can be compared."
                    raise MeasureError("target-unreachable", message, "Name a build that works.", failure.message[:500])
                pair = Pair(setup, theirs, pending, baselines, running.measurements if running else {})
                jobs = [job for job in pending if not pair.has_other_file(job)]
                compared = pair.compare(jobs, cases, budget)
                yield _Compared(theirs, compared, pair.their_jobs)
        except Unreachable:
            setup.ours.rest()  # If it was our own agent that was lost, this raises.
            if not starts_left:
                raise
            running = None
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
        if (
            not (measurement.allowance and comparison and stored and computes_alike(result, stored))
            or stored.case.batch == job.case.batch
        ):
            continue
        ran_there = comparison.other is not None and comparison.other.status == "ok"
        if result.model_hash != stored.model_hash or not (ran_there or comparison.same_build):
            at_batch = replace(job, case=replace(job.case, batch=stored.case.batch, mode=stored.case.mode))
            if (again := setup.ours.measure([at_batch])[at_batch].result).status == "ok":
                results[job] = replace(measurement, comparison=replace(comparison, at_baseline_batch=again))
    return results


def _unavailable(baseline: Baseline, error: OrtwatchError) -> Finding:
    message = (
        f"The build of the baseline, run {baseline.run}, can't be run beside this one, so only the history can judge "
        f"it. {error.finding.message}"
    )
    fix = "Keep its image or environment, or name a build to compare with by --against."
    if error.finding.code in ("gpu-not-shared", "quota-exceeded", "pod-not-schedulable") and error.finding.fix:
        fix = error.finding.fix  # The image is there.
    return Finding("baseline-unavailable", "warning", message, fix, evidence=error.finding.evidence)
