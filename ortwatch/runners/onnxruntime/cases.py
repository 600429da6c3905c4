"""Measure cases on one agent: placement, load, first inference, latency, memory and outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count, groupby

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Environment
from ortwatch.records.measurement import Calls, Failure, Measurement, Placement
from ortwatch.records.metric import SAMPLES_FOR
from ortwatch.records.request import Progress
from ortwatch.records.run import Result
from ortwatch.runners.onnxruntime.outputs import (
    CaseOutputs,
    check_against_cpu,
    check_outputs,
    collect_outputs,
    find_random,
    inputs_hash,
)
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job, companions, loaded_together
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.targets.transport.probe import note_loaded_libraries
from ortwatch.verdicts.builds import hardware
from ortwatch.verdicts.cases import operator_list, place
from ortwatch.verdicts.throttling import slowest_throttled

WARM_UP_SECONDS = 0.01
DEVICE_WARM_UP_SECONDS = 0.2
"""A GPU that was idle needs this long to raise its clocks."""
ENOUGH_SAMPLES = 5000


def place_jobs(
    agent: Agent, environment: Environment, jobs: Sequence[Job], progress: Progress
) -> dict[Job, Placement | Failure]:
    """Check that each job loads, and find which of its nodes run on its provider.

    This needs profiling, which is slow, so it uses sessions that are never timed.
    """
    placed: dict[Job, Placement | Failure] = {}
    known: dict[tuple[str, str, str], Placement | Failure] = {}
    for done, job in enumerate(jobs):
        key = job.case.suite, job.case.model, job.case.provider
        if key not in known:
            progress(f"Loading {job.case.model} on {job.case.provider}", done, len(jobs))
        placed[job] = outcome = known.get(key) or _place(agent, environment, job)
        # A failed inference concerns only this batch. Any other outcome holds for the model's other cases too.
        if isinstance(outcome, Placement) or outcome.stage != "run":
            known[key] = outcome
    agent.end_child()
    return placed


def _place(agent: Agent, environment: Environment, job: Job) -> Placement | Failure:
    case = job.case
    if case.ort_provider not in environment.providers:
        has = ", ".join(environment.providers)
        return Failure(
            "absent", "load", f"ONNX Runtime {environment.onnxruntime} has no {case.ort_provider}, only {has}."
        )
    try:
        session = Session(agent, replace(job, case=replace(case, mode="host")), profile=True, engine="shipped")
        session.run(job.feeds.first(case.batch).inputs)
        placement = replace(place(case, *session.end_profile()), has_shipped_engines=session.has_shipped_engines)
        session.close()
    except ChildFailed as error:
        return error.failure
    if not placement.device_share:
        left = f" The CPU ran {operator_list(placement.cpu_operators)}." if placement.cpu_operators else ""
        return Failure("fell-back", "load", f"{case.provider} loaded, but took no node of {case.model}.{left}")
    return placement


def measure_jobs(
    agent: Agent, environment: Environment, placed: Mapping[Job, Placement | Failure], progress: Progress
) -> dict[Job, Measurement]:
    measured = {
        job: failed(job, outcome, environment) for job, outcome in placed.items() if isinstance(outcome, Failure)
    }
    placements = {job: outcome for job, outcome in placed.items() if isinstance(outcome, Placement)}
    done = count()

    def announce(job: Job) -> None:
        progress(f"Timing {job.case.title}", next(done), len(placements))

    for provider, jobs in groupby(placements, key=lambda job: job.case.provider):
        for group in loaded_together(jobs):
            members, idle = {job: placements[job] for job in group}, companions(group, placements)
            measured |= _measure_group(agent, environment, members, idle, announce, progress)
            if provider in NVIDIA_PROVIDERS:  # CUDA starts once in a process, and keeps memory until that ends.
                agent.end_child()
        agent.end_child()  # So that one provider's memory doesn't count in the next one's.
    return {job: measured[job] for job in placed}


def failed(job: Job, failure: Failure, environment: Environment) -> Measurement:
    inputs = inputs_hash(job) if failure.stage == "run" else None  # Only an inference can be their fault.
    return Measurement(Result(job.case, "failed", hardware(job.settings, environment), job.file.hash, inputs), failure)


def _measure_group(
    agent: Agent,
    environment: Environment,
    group: Mapping[Job, Placement],
    idle: list[Job],
    announce: Callable[[Job], None],
    progress: Progress,
) -> dict[Job, Measurement]:
    """Measure jobs whose sessions are open at once, with the `idle` ones only loaded."""
    # A failure fails only the case that met it. A new child then loads the others again, and goes on.
    measured: dict[Job, Measurement] = {}
    collected: dict[Job, CaseOutputs] = {}
    to_load = [*group, *idle]
    while waiting := [job for job in group if job not in measured]:
        current = waiting[0]
        try:
            sessions = {}
            for current in to_load:
                # Unless engines are shipped, building one is part of a service's load or first inference.
                sessions[current] = Session(agent, current, engine="rebuilt" if current in waiting else "timed")
            for current in waiting:
                announce(current)
                timed = _time(sessions[current], group[current], hardware(current.settings, environment), progress)
                collected[current] = collect_outputs(sessions[current])
                measured[current] = timed
            note_loaded_libraries(agent)
            for current in sessions:
                sessions[current].close()
        except ChildFailed as error:
            to_load.remove(current)
            collected.pop(current, None)
            measured[current] = failed(current, error.failure, environment)
    for job in list(collected):
        measured[job] = _with_output_checks(agent, environment, measured[job], collected.pop(job))
    shipping = {job: measured[job] for job in group if group[job].has_shipped_engines and not measured[job].failure}
    return {job: measured[job] for job in group} | _with_shipped_starts(agent, environment, shipping)


def _with_shipped_starts(
    agent: Agent, environment: Environment, measured: Mapping[Job, Measurement]
) -> dict[Job, Measurement]:
    """Take the start-up times from the engines that the target ships, so that losing them shows as a slower start."""
    done = {}
    if measured:
        agent.end_child()
    for job, measurement in measured.items():
        try:
            session = Session(agent, job, engine="shipped")
            first_ms, _ = session.run(job.feeds.first(job.case.batch).inputs)
            session.close()
        except ChildFailed as error:
            done[job] = failed(job, error.failure, environment)
        else:
            result = replace(measurement.result, load_ms=session.load_ms, first_ms=first_ms)
            done[job] = replace(measurement, result=result)
    return done


def _with_output_checks(
    agent: Agent, environment: Environment, measurement: Measurement, collected: CaseOutputs
) -> Measurement:
    try:
        collected = find_random(agent, collected)
    except ChildFailed as error:
        return failed(collected.job, error.failure, environment)
    measurement = check_outputs(measurement, collected)
    return measurement if collected.job.case.provider == "cpu" else check_against_cpu(agent, measurement, collected)


def _time(session: Session, placement: Placement, hardware: str, progress: Progress) -> Measurement:
    job = session.job
    first_ms, _ = session.run(job.feeds.first(job.case.batch).inputs)
    calls = _timed_calls(session, progress)
    memory, _ = session.agent.ask("memory", "run", job.model.timeout)
    with session.agent.checking_reply():
        host_mb, gpu_mb = session.agent.parse(tuple[float | None, float | None], (memory["host_mb"], memory["gpu_mb"]))
    result = Result(
        job.case,
        "ok",
        hardware=hardware,
        model_hash=job.file.hash,
        load_ms=session.load_ms,
        first_ms=first_ms,
        host_mb=host_mb,
        gpu_mb=gpu_mb,
        together=job.model.together,
        device_share=placement.device_share,
        cpu_operators=placement.cpu_operators,
        steady_ms=float(np.median(calls["steady"])),
        cpu_ms=float(calls["cpu"].mean()),
    )
    return Measurement(
        with_times(result, calls["wall"]),
        steady_mean_ms=float(calls["steady"].mean()),
        throttled=slowest_throttled(session.gpu_states),
    )


def with_times(result: Result, samples: NDArray[np.float64]) -> Result:
    p25, p50, p75, p90, p99 = map(float, np.percentile(samples, [25, 50, 75, 90, 99]))
    return replace(
        result,
        p50_ms=p50,
        p90_ms=p90 if len(samples) >= SAMPLES_FOR["p90_ms"] else None,
        p99_ms=p99 if len(samples) >= SAMPLES_FOR["p99_ms"] else None,
        spread=(p75 - p25) / p50,
        items_per_s=result.case.batch * result.case.concurrency * 1000 / float(samples.mean()),
        samples=samples.astype("<f4").tobytes(),
    )


def _timed_calls(session: Session, progress: Progress) -> Calls:
    model = session.job.model
    session.prepare()
    session.time(WARM_UP_SECONDS if session.job.case.provider == "cpu" else DEVICE_WARM_UP_SECONDS, ENOUGH_SAMPLES)
    calls = session.time(model.seconds, max(ENOUGH_SAMPLES, model.samples))
    while len(calls) < model.samples:  # In blocks, since the time limit is for a hang and not for a slow model.
        if calls["wall"].sum() > 1000:
            progress(f"Timing the calls of {session.job.case.title}", len(calls), model.samples)
        calls = np.concatenate([calls, session.time(1.0, model.samples - len(calls))])
    return calls
