"""Time two builds in pairs of fresh processes, until each case is decided or its budget is spent."""

from collections.abc import Mapping
from dataclasses import replace

from ortwatch.measure.job import Job
from ortwatch.measure.rounds import Rounds
from ortwatch.records.baseline import Estimate
from ortwatch.records.measurement import Failure
from ortwatch.records.progress import Progress
from ortwatch.records.suite import SpeedSettings
from ortwatch.targets.agent import Agent
from ortwatch.verdicts.speed import LOOKS, is_settled, judge_pairs, seems_slower, threshold_for


def time_pairs(
    rounds: Rounds, reference_ms: Mapping[Job, float], settings: SpeedSettings, cases: int, progress: Progress
) -> dict[Job, Estimate | tuple[Agent, Failure]]:
    """Return each job's estimate, or the failure that ended its timing and the agent that met it.

    `rounds` has the reference first, and `cases` counts all that the run compares. Only the time of the timed calls
    counts against the budget. Every case gets its first look, and one that seems slower gets all that it needs.
    """
    outcomes: dict[Job, Estimate | tuple[Agent, Failure]] = {}
    ratios: dict[Job, list[float]] = {job: [] for job in reference_ms}
    spent = 0.0
    for pair in range(1, LOOKS[-1] + 1):
        if not (undecided := [job for job in ratios if job not in outcomes]):
            break
        progress(f"Comparing {len(undecided)} undecided, pair {pair}", len(outcomes), len(ratios))
        # The cases that stay undecided are the noisy ones, and get the time of those that have left.
        timed = rounds.run(undecided, effort=1 + sum(pair > look for look in LOOKS[1:3]))
        outcomes |= timed.failures
        spent += timed.seconds
        is_spent = pair >= LOOKS[0] and spent + timed.seconds > settings.budget
        for job in timed.log_ratios.keys() - outcomes:
            ratios[job].append(float(timed.log_ratios[job][1]))
            threshold = threshold_for(settings, reference_ms[job])
            is_suspect = settings.gates(job.case.provider) and seems_slower(ratios[job], threshold)
            last = pair == LOOKS[-1] or (is_spent and not is_suspect)
            if last or pair in LOOKS:
                estimate = judge_pairs(ratios[job], cases, threshold)
                if last and estimate.speed == "inconclusive":
                    outcomes[job] = replace(estimate, reason=f"{pair} pairs of processes weren't enough to tell")
                elif last or is_settled(estimate, threshold):
                    outcomes[job] = estimate
    return outcomes
