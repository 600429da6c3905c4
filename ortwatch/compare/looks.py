"""Time pairs of fresh processes, and look at each case now and then, until it is decided."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from statistics import median

from ortwatch.records.baseline import Estimate
from ortwatch.records.measurement import PairRatio
from ortwatch.records.run import ComparedBy
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.protocol import Job
from ortwatch.verdicts.speed import (
    FEWEST_FOR_AN_ALARM,
    LOOKS,
    is_settled,
    judge_pairs,
    needs_more_processes,
    process_noise,
    seems_slower,
    threshold_for,
)

_MORE_EFFORT_AFTER = (7, 15)
_CLEARLY = 4 / 3
"""Times the threshold. No number of pairs would settle a case that is slower by just the threshold."""
_LEAST_EFFORT = 0.25
"""Enough to see a change past the margin, which is all that identity has to."""
_MOST_ONCE_FAILED = 15
"""Pairs. More would change a case's label at best, and not the run's verdict."""
_OVERTIME = 3
"""Times the budget, for the cases that would otherwise refuse the build without having shown that it is slower."""


def decide_in_pairs(
    next_pairs: Callable[[Mapping[Job, float], int], tuple[Mapping[Job, PairRatio], float]],
    reference_ms: Mapping[Job, float],
    identical: Collection[Job],
    settings: SpeedSettings,
    cases: int,
) -> dict[Job, tuple[Estimate, ComparedBy]]:
    """Return each job's estimate, and how it was reached. A job whose timing failed is left out.

    `next_pairs` is given an effort for each undecided job, and the pair's number. It returns a ratio for each job that
    didn't fail, and the seconds that count against the budget. `identical` are the jobs that load the same bytes in
    both builds, and `cases` counts all that the run compares. Until one is found slower, a case that
    seems so gets all the pairs that it needs.
    """
    decided: dict[Job, tuple[Estimate, ComparedBy]] = {}
    pairs: dict[Job, list[PairRatio]] = {job: [] for job in reference_ms}
    spent, has_failed, in_overtime = 0.0, False, set[Job]()
    for count in range(1, LOOKS[-1] + 1):
        if not (undecided := [job for job in pairs if job not in decided]):
            break
        thresholds = {job: threshold_for(settings, reference_ms[job]) for job in undecided}
        is_a_glance = count <= LOOKS[0] and all(job in identical for job in undecided)
        efforts = {job: _LEAST_EFFORT if is_a_glance else _effort(pairs[job], thresholds[job]) for job in undecided}
        ratios, seconds = next_pairs(efforts, count)
        for job in undecided:
            if job in ratios:
                pairs[job].append(ratios[job])
            else:
                del pairs[job], thresholds[job]
        spent += seconds
        is_spent = count >= FEWEST_FOR_AN_ALARM and spent + seconds > settings.budget
        noise = process_noise(pairs.values())
        gated = [job for job in ratios if settings.gates(job.case.provider)]
        if count in LOOKS and count >= FEWEST_FOR_AN_ALARM and not has_failed:
            strictly = (judge_pairs(pairs[job], noise, cases, thresholds[job], settings.margin) for job in gated)
            has_failed = any(estimate.speed == "slower" for estimate in strictly)
        is_spent = is_spent or (has_failed and count >= _MOST_ONCE_FAILED)
        has_overtime = not has_failed and count < LOOKS[-1] and spent + seconds <= _OVERTIME * settings.budget
        for job, threshold in thresholds.items():
            is_suspect = job in gated and not has_failed and seems_slower(pairs[job], threshold * _CLEARLY)
            last, may_go_on = count == LOOKS[-1] or (is_spent and not is_suspect), has_overtime and job in gated
            if count not in LOOKS and (not last or (may_go_on and job in in_overtime)):
                continue
            estimate = judge_pairs(pairs[job], noise, None if has_failed else cases, threshold, settings.margin)
            # Each further look is another chance for a slower build, so those must point lower.
            limit = max(settings.margin / (1 if count == LOOKS[0] else 2), threshold)
            if job in identical and estimate.speed != "slower" and not seems_slower(pairs[job], limit):
                decided[job] = Estimate("same", math.exp(median(pair.median.value for pair in pairs[job]))), "identity"
            elif last and may_go_on and _would_refuse(estimate, max(settings.margin, threshold)):
                in_overtime.add(job)
            elif last and estimate.speed == "inconclusive":
                decided[job] = replace(estimate, reason=f"{count} pairs of processes weren't enough to tell"), "pairs"
            elif last or is_settled(estimate, threshold):
                decided[job] = estimate, "pairs"
    return decided


def _would_refuse(estimate: Estimate, margin: float) -> bool:
    return estimate.speed == "inconclusive" and not (estimate.interval and estimate.interval[1] < 1 + margin)


def _effort(pairs: Sequence[PairRatio], threshold: float) -> float:
    """Return how precise a case's next pair should be.

    One that seems slower needs several pairs whatever they show, so those can be rough. The cases that then stay
    undecided are the noisy ones, and get the time of those that have left, unless it is their processes that differ.
    """
    if 0 < len(pairs) < FEWEST_FOR_AN_ALARM:
        excess = median(pair.median.value for pair in pairs) / math.log1p(threshold)
        return _LEAST_EFFORT if excess > 3 else 0.5 if excess > 1 else 1
    if len(pairs) >= FEWEST_FOR_AN_ALARM and needs_more_processes(pairs):
        return 0.5
    return 1 + sum(len(pairs) >= look for look in _MORE_EFFORT_AFTER)
