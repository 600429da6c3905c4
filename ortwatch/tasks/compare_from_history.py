"""Judges speed from earlier runs, when there is no other build to start."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from ortwatch.measure.cases import measure_jobs
from ortwatch.measure.job import Job
from ortwatch.records.baseline import Baseline, Comparison, Estimate
from ortwatch.records.measurement import Measurement
from ortwatch.records.progress import Progress
from ortwatch.records.run import Result
from ortwatch.records.suite import SpeedSettings
from ortwatch.tasks.compare_by_pairs import EMULATED
from ortwatch.tasks.context import Context
from ortwatch.tasks.load_sessions import place_on
from ortwatch.tasks.probe_environment import Probed
from ortwatch.verdicts.changes import Side, is_same_software
from ortwatch.verdicts.series import judge_series
from ortwatch.verdicts.speed import threshold_for

PAUSES = (1, 3)
"""Seconds before each further measurement of a case that seems slower, for a burst of other work to pass."""
_TIMES = ("p50_ms", "p90_ms", "p99_ms", "spread", "items_per_s", "samples")


def compare_from_history(
    context: Context,
    ours: Probed,
    measured: Mapping[Job, Measurement],
    baselines: Mapping[str, Baseline],
    settings: SpeedSettings,
    cases: int,
) -> dict[Job, Measurement]:
    def measure(jobs: list[Job]) -> dict[Job, Measurement]:
        return measure_jobs(ours.agent, ours.environment, place_on(context, ours, jobs), context.progress)

    side = ours.build, ours.environment
    return judge_from_history(context.progress, side, measured, baselines, settings, cases, measure)


def judge_from_history(
    progress: Progress,
    ours: Side,
    measured: Mapping[Job, Measurement],
    baselines: Mapping[str, Baseline],
    settings: SpeedSettings,
    cases: int,
    measure_again: Callable[[list[Job]], Mapping[Job, Measurement]],
) -> dict[Job, Measurement]:
    def judge(job: Job, result: Result) -> Estimate:
        baseline = baselines[job.case.key]
        unchanged = is_same_software((baseline.build, baseline.environment), ours)
        threshold = threshold_for(settings, baseline.result.p50_ms or 1)
        return EMULATED if ours[1].emulated else judge_series(baseline, result, cases, threshold, unchanged)

    compared = dict(measured)
    estimates = {job: judge(job, each.result) for job, each in measured.items() if each.result.status == "ok"}
    for pause in PAUSES:
        if not (suspects := [job for job, estimate in estimates.items() if estimate.speed == "slower"]):
            break
        progress(f"Measuring again what seems slower ({len(suspects)})", 0, 0)
        time.sleep(pause)
        again = measure_again(suspects)
        for job in suspects:
            if again[job].result.status != "ok":
                compared[job] = again[job]
                del estimates[job]
            elif (again[job].result.p50_ms or 0) < (compared[job].result.p50_ms or 0):
                # The times that were judged are the ones kept, or a spike would pass for noise on later nights.
                times = {name: getattr(again[job].result, name) for name in _TIMES}
                compared[job] = replace(compared[job], result=replace(compared[job].result, **times))
                estimates[job] = judge(job, compared[job].result)
    for job, estimate in estimates.items():
        compared[job] = replace(
            compared[job], comparison=Comparison(estimate, None if estimate is EMULATED else "history")
        )
    return compared
