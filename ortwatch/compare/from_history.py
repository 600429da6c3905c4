"""Compare cases with what the history holds, when their reference is this build or can't be started."""

from collections.abc import Mapping
from dataclasses import replace

from ortwatch.compare.setup import Measure, confirm_growth, with_best_times
from ortwatch.records.baseline import Baseline, Comparison, Estimate
from ortwatch.records.measurement import Measurement
from ortwatch.records.request import Progress
from ortwatch.records.run import Result
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.protocol import Job
from ortwatch.verdicts.builds import Side, is_same_build
from ortwatch.verdicts.regressions import has_new_file
from ortwatch.verdicts.series import host_slowdown, judge_series
from ortwatch.verdicts.speed import EMULATED, ONE_EMULATED, threshold_for


def compare_from_history(
    ours: Side,
    measured: Mapping[Job, Measurement],
    baselines: Mapping[Job, Baseline],
    settings: SpeedSettings,
    cases: int,
    measure: Measure,
    progress: Progress,
) -> dict[Job, Measurement]:
    """Return the measurements of the jobs in `baselines`, each with its comparison."""

    def compare(job: Job, result: Result) -> Comparison:
        return _compare(ours, job, result, baselines[job], settings, cases)

    def is_suspect(job: Job, result: Result) -> bool:
        comparison = compare(job, result)
        return comparison.estimate.speed == "slower" or comparison.host_ratio is not None

    # The times that were judged are the ones kept, or a spike would pass for noise on later nights.
    best = with_best_times({job: measured[job] for job in baselines}, is_suspect, measure, progress)
    results = {job: measurement.result for job, measurement in best.items() if measurement.result.status == "ok"}
    comparisons = {job: compare(job, result) for job, result in results.items()}
    own = [job for job in results if baselines[job].result.case == job.case]
    stored = {job: [baselines[job].on_inputs(results[job].inputs_hash)] for job in own}

    def of_build(job: Job) -> bool:
        new_local_file = not job.model.in_target and has_new_file(results[job], baselines[job].result)
        return not (comparisons[job].same_build or new_local_file)

    growth = confirm_growth(results, stored, measure, None, of_build)
    return best | {
        job: replace(best[job], comparison=replace(comparison, growth=growth.get(job, ())))
        for job, comparison in comparisons.items()
    }


def _compare(
    ours: Side, job: Job, result: Result, baseline: Baseline, settings: SpeedSettings, cases: int
) -> Comparison:
    stored, is_own = baseline.result, baseline.result.case == job.case
    new_build_file = job.model.in_target and has_new_file(result, stored)
    same_build = not new_build_file and is_same_build((baseline.build, baseline.environment), ours)
    comparison = Comparison(Estimate("no-baseline"), baseline=baseline, same_build=same_build)
    if same_build and not is_own:
        return comparison
    if ours[1].emulated:
        return replace(comparison, estimate=EMULATED if same_build or baseline.environment.emulated else ONE_EMULATED)
    if same_build and (ratio := host_slowdown(baseline, result, settings)):
        estimate = Estimate("inconclusive", ratio, reason="the host is much slower than it was")
        return replace(comparison, estimate=estimate, by="history", host_ratio=ratio)
    if same_build:
        return replace(comparison, estimate=Estimate("same"), by="identity")
    if not is_own:
        reason = "the track's baseline build was never timed with these settings, and can't be started"
        return replace(comparison, estimate=Estimate("inconclusive", reason=reason))
    in_series = replace(result, model_hash=stored.model_hash) if new_build_file else result
    estimate = judge_series(baseline, in_series, cases, threshold_for(settings, stored.p50_ms or 1))
    return replace(comparison, estimate=estimate, by="history")
