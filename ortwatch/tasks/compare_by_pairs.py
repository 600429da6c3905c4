"""Starts another build beside this one, and compares the cases in pairs of processes."""

import math
from collections.abc import Mapping
from dataclasses import replace

from ortwatch.measure.cases import failed, measure_jobs
from ortwatch.measure.job import Job
from ortwatch.measure.pairs import time_pairs
from ortwatch.measure.profiles import slower_operators
from ortwatch.measure.rounds import Rounds
from ortwatch.records.baseline import Comparison, Estimate
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Failure, Measurement
from ortwatch.records.run import Result
from ortwatch.records.suite import SpeedSettings
from ortwatch.tasks.context import Context
from ortwatch.tasks.load_sessions import place_on
from ortwatch.tasks.probe_environment import Probed
from ortwatch.verdicts.speed import threshold_for

EMULATED = Estimate("inconclusive", reason="the target is emulated, so its times say nothing of real hardware")
EXCLUSIVE = "The GPU is in exclusive-process mode."


def compare_by_pairs(
    context: Context,
    ours: Probed,
    theirs: Probed,
    measured: Mapping[Job, Measurement],
    settings: SpeedSettings,
    cases: int,
) -> dict[Job, Measurement]:
    """`measured`, each with its comparison, or with a failure if it met one only now."""
    others = _measure_other(context, ours, theirs, list(measured))
    times = {job: other.p50_ms for job, other in others.items() if other.p50_ms and measured[job].result.status == "ok"}
    outcomes: Mapping[Job, Estimate | Failure] = dict.fromkeys(times, EMULATED)
    exclusive = any(gpu.exclusive for gpu in ours.environment.gpus)
    apart = {job: EXCLUSIVE for job in times if exclusive and job.case.provider in NVIDIA_PROVIDERS}
    if times and not (ours.environment.emulated or theirs.environment.emulated):
        cpus = sorted(set(ours.environment.cpus) & set(theirs.environment.cpus))
        slowest = {job: max(ms, measured[job].result.p50_ms or 0) for job, ms in times.items()}
        rounds = Rounds([theirs.agent, ours.agent], slowest, cpus, apart)
        thresholds = {job: threshold_for(settings, ms) for job, ms in times.items()}
        outcomes = time_pairs(rounds, ours.agent, thresholds, cases, settings.budget, context.progress)
    compared = {}
    for done, (job, measurement) in enumerate(measured.items()):
        other = others[job] if others[job].status == "ok" else None
        outcome = outcomes.get(job, Estimate("inconclusive", reason=f"{theirs.agent.name} can't run it"))
        if isinstance(outcome, Failure):
            measurement, outcome = failed(job, outcome, ours.environment), Estimate("inconclusive")
        if job in apart:
            measurement = replace(
                measurement, findings=(*measurement.findings, timed_apart("The two builds", apart[job]))
            )
        comparison = Comparison(outcome, "pairs" if outcome.ratio else None, other)
        if outcome.speed == "slower" and outcome.ratio:
            context.progress(f"Profiling {job.case.title}", done, len(measured))
            # Two estimates of the other build's time. Noise only adds to one, so the smaller is the better.
            ms = min(times[job], (measurement.result.p50_ms or math.inf) / outcome.ratio)
            operators = slower_operators(theirs.agent, ours.agent, job, ms, outcome.ratio)
            comparison = replace(comparison, operators=operators)
        compared[job] = replace(measurement, comparison=comparison)
    ours.agent.end_child()
    return compared


def timed_apart(who: str, reason: str) -> Finding:
    message = f"{who} couldn't be loaded at once, so they took turns by process, which is noisier."
    fix = "If the line above isn't about memory or a busy device, it may be a fault that comes and goes."
    return Finding("timed-apart", "warning", message, fix, evidence=reason[:500])


def _measure_other(context: Context, ours: Probed, theirs: Probed, jobs: list[Job]) -> dict[Job, Result]:
    """Its outputs, placement and memory, with this run's very files. Its speed is left to the pairs, so be brief."""
    for file in {job.file.hash: job.file for job in jobs}.values():
        theirs.agent.upload({name: ours.agent.download(path) for name, path in file.files.items()})
    brief = {
        job: replace(
            job, model=replace(job.model, seconds=min(job.model.seconds, 0.03), samples=min(job.model.samples, 3))
        )
        for job in jobs
    }
    measured = measure_jobs(
        theirs.agent, theirs.environment, place_on(context, theirs, list(brief.values())), context.progress
    )
    return {job: measured[brief[job]].result for job in jobs}
