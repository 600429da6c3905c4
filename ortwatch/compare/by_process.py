"""Compare cases with a reference whose runner can't be paused, such as trtexec: whole processes take turns."""

import random
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ortwatch.compare.looks import decide_in_pairs
from ortwatch.compare.setup import Setup
from ortwatch.records.baseline import Baseline, Comparison, Estimate
from ortwatch.records.measurement import Measurement, PairRatio
from ortwatch.records.run import Result
from ortwatch.runners.protocol import Job, Runner
from ortwatch.verdicts.builds import is_same_build
from ortwatch.verdicts.growth import grown
from ortwatch.verdicts.regressions import is_same_model
from ortwatch.verdicts.series import host_slowdown
from ortwatch.verdicts.speed import pair_ratio

_FEWEST_PAIRS = 10
"""What an undecided case gets before the budget counts, since a process has no turns to show its variance."""
_ACCIDENTS = ("hung", "crashed", "gpu-out-of-memory")


def compare_by_process(
    setup: Setup,
    theirs: Runner,
    measured: Mapping[Job, Measurement],
    baselines: Mapping[Job, Baseline],
    cases: int,
    budget: float,
) -> dict[Job, Measurement]:
    """Return the jobs' measurements with their comparisons."""
    ours, speed = setup.ours, replace(setup.plan.suite.speed, budget=budget)
    seen = {
        runner: {job: [each[job]] for job in measured}
        for runner, each in ((ours, measured), (theirs, theirs.measure(measured)))
    }
    theirs.rest()

    def next_pairs(jobs: Mapping[Job, float], number: int) -> tuple[dict[Job, PairRatio], float]:
        started = time.monotonic()
        for job in jobs if number > 1 else ():  # Each build has been measured once already.
            for runner in random.sample([theirs, ours], 2):
                seen[runner][job].append(runner.measure([job])[job])
                runner.rest()
        latest = {job: (seen[theirs][job][-1].result, seen[ours][job][-1].result) for job in jobs}
        ratios = {
            job: pair_ratio(*map(_as_one_turn, pair)) for job, pair in latest.items() if all(map(_is_timed, pair))
        }
        return ratios, time.monotonic() - started if number >= _FEWEST_PAIRS else 0

    times = {job: ms for job in measured if (ms := seen[theirs][job][0].result.p50_ms)}
    is_itself = is_same_build((theirs.build, theirs.environment), (ours.build, ours.environment))
    decided = decide_in_pairs(next_pairs, times, list(times) if is_itself else (), speed, cases)
    compared = {}
    for job in measured:
        before, after = ([each.result for each in seen[runner][job]] for runner in (theirs, ours))
        baseline, last = baselines.get(job), seen[ours][job][-1]
        comparison = Comparison(_untimed(last, seen[theirs][job][0], baseline), other=before[0], baseline=baseline)
        if job in decided:
            is_own = baseline and baseline.result.case == job.case
            host_ratio = min(host_slowdown(baseline, each, speed) or 0 for each in before) if baseline and is_own else 0
            estimate, by = decided[job]
            growth = tuple(grown(after, before, of_build=True))
            comparison = replace(comparison, estimate=estimate, by=by, growth=growth, host_ratio=host_ratio or None)
        compared[job] = replace(measured[job] if last.result.status == "ok" else last, comparison=comparison)
    return compared


def _is_timed(result: Result) -> bool:
    return bool(result.samples)


def _as_one_turn(result: Result) -> list[tuple[float, float, float]]:
    samples = np.frombuffer(result.samples, "<f4")
    return [(float(np.median(samples)), float(samples.mean()), 0)]


def _untimed(ours: Measurement, theirs: Measurement, baseline: Baseline | None) -> Estimate:
    """Return the estimate of a case that the pairs didn't decide."""
    if ours.comparison:
        return ours.comparison.estimate  # The runner has said why it takes no times.
    refuses_it = theirs.result.status == "failed" and not any(cause.code in _ACCIDENTS for cause in theirs.causes)
    if refuses_it and not (baseline and is_same_model(ours.result, baseline.result)):
        return Estimate("no-baseline")
    return Estimate("inconclusive", reason="the reference can't time it")
