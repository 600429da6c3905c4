"""Decide the speed of TensorRT's cases, whose engines take minutes to build and differ from one build to the next."""

import time
from collections.abc import Callable, Collection, Mapping

from ortwatch.compare.looks import decide_in_pairs
from ortwatch.records.baseline import Estimate
from ortwatch.records.measurement import PairRatio
from ortwatch.records.run import ComparedBy
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.onnxruntime.session import builds_engines
from ortwatch.runners.protocol import Job

Pairs = tuple[Mapping[Job, PairRatio], float]
_FEWEST_PAIRS = 10
"""What an undecided case gets before the time to build its engines counts against the budget."""


def decide_with_engines(
    next_pairs: Callable[[Mapping[Job, float], int, bool], Pairs],
    reference_ms: Mapping[Job, float],
    identical: Collection[Job],
    settings: SpeedSettings,
    cases: int,
) -> dict[Job, tuple[Estimate, ComparedBy]]:
    """Decide as `decide_in_pairs` does. `next_pairs` is also told whether to build the engines again.

    One cached engine of each build may show that a case is as fast, which leaves the margin for an engine's luck.
    Any other outcome is set aside, and the case starts again with new engines in each pair.
    """

    def cached(efforts: Mapping[Job, float], number: int) -> Pairs:
        return next_pairs(efforts, number, False)

    def rebuilt(efforts: Mapping[Job, float], number: int) -> Pairs:
        started = time.monotonic()
        ratios, seconds = next_pairs(efforts, number, True)
        return ratios, seconds if number < _FEWEST_PAIRS else time.monotonic() - started

    # They are decided apart, or an unlucky engine would lower the evidence that the other cases' alarms need.
    engines = {job: ms for job, ms in reference_ms.items() if builds_engines(job)}
    others = {job: ms for job, ms in reference_ms.items() if job not in engines}
    decided = decide_in_pairs(cached, others, identical, settings, cases)
    first = decide_in_pairs(cached, engines, identical, settings, cases)
    decided |= {job: decision for job, decision in first.items() if decision[0].speed in ("same", "faster")}
    doubtful = {job: engines[job] for job in first if job not in decided}
    return decided | decide_in_pairs(rebuilt, doubtful, identical, settings, cases)
