"""Soak each model once on each provider, and where that shows something, soak it in the reference too."""

from collections.abc import Mapping
from dataclasses import replace

from ortwatch.records.measurement import Measurement
from ortwatch.records.request import Progress
from ortwatch.records.soak import Soak, Trial
from ortwatch.runners.protocol import Job
from ortwatch.soak.trial import run_trial
from ortwatch.soak.variants import Variants
from ortwatch.targets.transport.probe import Probed
from ortwatch.verdicts.soak import TRIALS, leaks, shape_costs, shows_something_new

CONFIRMING_EFFORT = 2


def soak_models(side: Probed, measured: Mapping[Job, Measurement], progress: Progress) -> dict[Job, Measurement]:
    """Return the measurement of each model's quickest case on each provider, with its soak."""
    ran = [job for job, measurement in measured.items() if job.model.soak and measurement.result.status == "ok"]
    quickest: dict[tuple[str, str, str], Job] = {}
    for job in sorted(ran, key=lambda job: (job.case.batch, job.case.concurrency, sum(job.case.dims.values()))):
        quickest.setdefault(subject_of(job), job)
    soaked = {}
    for done, job in enumerate(quickest.values()):
        progress(f"Soaking {job.case.model} on {job.case.provider}", done, len(quickest))
        variants = variants_of(job, measured[job])
        trials = [run_trial(side, variants)]
        if leaks(trials):
            trials.append(_in_a_fresh_process(side, variants))
        soaked[job] = replace(measured[job], soak=Soak(tuple(trials)))
    if soaked:
        side.agent.end_child()  # What a soak has loaded must not count among the build's files.
    return soaked


def subject_of(job: Job) -> tuple[str, str, str]:
    return job.case.suite, job.case.model, job.case.provider


def variants_of(job: Job, measurement: Measurement) -> Variants:
    return Variants(job, measurement.result.steady_ms or measurement.result.p50_ms or 1)


def soak_reference(
    ours: tuple[Probed, Job], theirs: tuple[Probed, Job], measurement: Measurement, progress: Progress
) -> Measurement:
    """Soak the reference until it shows all that this build did, or has had `TRIALS` chances to."""
    soak, case = measurement.soak, measurement.result.case
    while soak and len(soak.reference) < TRIALS and shows_something_new(soak):
        progress(f"Soaking {case.model} on {case.provider} in both builds", len(soak.reference), TRIALS)
        if soak.reference and any(shape_costs(soak)):
            trial = _in_a_fresh_process(ours[0], variants_of(ours[1], measurement))
            soak = replace(soak, trials=(*soak.trials, trial))
        trial = _in_a_fresh_process(theirs[0], variants_of(theirs[1], measurement))
        soak = replace(soak, reference=(*soak.reference, trial))
    return replace(measurement, soak=soak)


def _in_a_fresh_process(side: Probed, variants: Variants) -> Trial:
    side.agent.end_child()
    trial = run_trial(side, variants, CONFIRMING_EFFORT)
    side.agent.end_child()
    return trial
