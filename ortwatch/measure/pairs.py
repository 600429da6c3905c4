"""Times two builds in pairs of fresh processes, until each case is decided or the time is up."""

import time
from collections.abc import Mapping
from dataclasses import replace

from ortwatch.measure.job import Job
from ortwatch.measure.rounds import Rounds
from ortwatch.records.baseline import Estimate
from ortwatch.records.measurement import Failure
from ortwatch.records.progress import Progress
from ortwatch.targets.agent import Agent
from ortwatch.verdicts.speed import LOOKS, is_settled, judge_pairs, needs_a_look


def time_pairs(
    rounds: Rounds, ours: Agent, thresholds: Mapping[Job, float], cases: int, budget: float, progress: Progress
) -> dict[Job, Estimate | Failure]:
    """`rounds` has the other build first. `cases` counts all that the run compares. A failure is one of `ours`."""
    outcomes: dict[Job, Estimate | Failure] = {}
    ratios: dict[Job, list[float]] = {job: [] for job in thresholds}
    deadline = time.monotonic() + budget
    for pair in range(1, LOOKS[-1] + 1):
        undecided = [job for job in thresholds if job not in outcomes]
        if not undecided:
            break
        progress(f"Comparing {len(undecided)} undecided, pair {pair}", len(outcomes), len(thresholds))
        started = time.monotonic()
        # The cases that stay undecided are the noisy ones, and get the time of those that have left.
        outcome = rounds.run(undecided, effort=1 + sum(pair > look for look in LOOKS[1:3]))
        for job, log_ratios in outcome.log_ratios.items():
            ratios[job].append(float(log_ratios[1]))
        for job, (agent, failure) in outcome.failures.items():
            reason = f"the other build's process {failure.kind} while the two were timed"
            outcomes[job] = failure if agent is ours else outcomes.get(job, Estimate("inconclusive", reason=reason))
        time_is_up = 2 * time.monotonic() - started > deadline
        for job in undecided:
            last = pair == LOOKS[-1] or (time_is_up and not needs_a_look(ratios[job], thresholds[job]))
            if job not in outcomes and (last or pair in LOOKS):
                estimate = judge_pairs(ratios[job], cases, thresholds[job])
                if last and estimate.speed == "inconclusive":
                    outcomes[job] = replace(estimate, reason=f"{pair} pairs of processes weren't enough to tell")
                elif last or is_settled(estimate, thresholds[job]):
                    outcomes[job] = estimate
    return outcomes
