"""Measure either build again in a fresh process, to confirm what one noisy sample made seem worse."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from ortwatch.records.baseline import Growth
from ortwatch.records.measurement import Measurement
from ortwatch.records.metric import METRICS
from ortwatch.records.pipeline import Plan
from ortwatch.records.request import Progress
from ortwatch.records.run import Result
from ortwatch.runners.protocol import Job, Runner, companions, loaded_together
from ortwatch.verdicts.growth import grown

Measure = Callable[[Iterable[Job]], Mapping[Job, Measurement]]
"""Measures some jobs in a fresh process of one build."""


@dataclass(frozen=True)
class Setup:
    """What all of a run's comparisons need."""

    plan: Plan
    ours: Runner
    progress: Progress
    timed: Collection[str] | None = None
    """The keys of the cases whose speed is compared. None stands for all."""


PAUSES = (1, 3)
"""Seconds before each further timing, for a burst of other work to pass."""
FRESH_PROCESSES = 3
_LONGER_SECONDS = 0.5
_TIMES = (*(name for name, metric in METRICS.items() if metric.from_samples), "samples")


def with_best_times(
    measured: Mapping[Job, Measurement], is_suspect: Callable[[Job, Result], bool], measure: Measure, progress: Progress
) -> dict[Job, Measurement]:
    """Time the suspects again until they are cleared, and keep each one's best times, or its failure."""
    best = dict(measured)
    for pause in PAUSES:
        suspects = [job for job, each in best.items() if each.result.status == "ok" and is_suspect(job, each.result)]
        if not suspects:
            break
        progress(f"Measuring again what seems slower ({len(suspects)})", 0, 0)
        time.sleep(pause)
        for job, again in measure_longer(measure, suspects).items():
            if again.result.status != "ok":
                best[job] = again
            elif _usual_ms(again.result) < _usual_ms(best[job].result):
                times = {name: getattr(again.result, name) for name in _TIMES}
                best[job] = replace(best[job], result=replace(best[job].result, **times))
    return best


def measure_longer(measure: Measure, jobs: Iterable[Job]) -> dict[Job, Measurement]:
    """Time jobs for long enough to meet a quiet moment on a busy host."""
    longer = {
        job: replace(job, model=replace(job.model, seconds=max(job.model.seconds, _LONGER_SECONDS))) for job in jobs
    }
    measured = measure(longer.values())
    return {job: measured[own] for job, own in longer.items()}


def _usual_ms(result: Result) -> float:
    return result.steady_ms or result.p50_ms or 0


def confirm_growth(
    results: Mapping[Job, Result],
    references: Mapping[Job, list[Result]],
    ours: Measure,
    theirs: Measure | None,
    of_build: Callable[[Job], bool],
) -> dict[Job, tuple[Growth, ...]]:
    """Return the growth in memory and start-up time that shows again in fresh processes.

    Any of a job's `references` can raise the suspicion. With `theirs`, the reference build is then measured again too.
    Once a figure is confirmed for a model on a provider, the model's other cases aren't measured for it.
    """
    confirmed: dict[Job, tuple[Growth, ...]] = {}
    known: set[tuple[str, str, str, str]] = set()
    for group in loaded_together(results):
        for job in group:
            subject, result = (job.case.suite, job.case.model, job.case.provider), results[job]
            suspected = {each.field for other in references.get(job, []) for each in grown([result], [other], True)}
            if not (fields := {field for field in suspected if (*subject, field) not in known}):
                continue
            jobs = [*group, *companions(group, results)]
            after, before = [result], [] if theirs else references[job]
            for _ in range(FRESH_PROCESSES):
                after.append(ours(jobs)[job].result)
                before += [theirs(jobs)[job].result] if theirs else []
            confirmed[job] = tuple(each for each in grown(after, before, of_build(job)) if each.field in fields)
            known |= {(*subject, each.field) for each in confirmed[job]}
    return confirmed
