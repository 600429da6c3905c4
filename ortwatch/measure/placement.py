"""Proves that each case loads, and that its provider takes its nodes. Profiling is slow, so it has its own session."""

from collections.abc import Sequence
from dataclasses import replace

from ortwatch.measure.job import Job
from ortwatch.measure.session import Session
from ortwatch.records.environment import Environment
from ortwatch.records.measurement import Failure, Placement
from ortwatch.records.progress import Progress
from ortwatch.targets.agent import Agent, ChildFailed
from ortwatch.verdicts.placement import operator_list, place


def place_jobs(
    agent: Agent, environment: Environment, jobs: Sequence[Job], progress: Progress
) -> dict[Job, Placement | Failure]:
    placed: dict[Job, Placement | Failure] = {}
    known: dict[tuple[str, str, str], Placement | Failure] = {}
    for done, job in enumerate(jobs):
        key = job.case.suite, job.case.model, job.case.provider
        if key not in known:
            progress(f"Loading {job.case.model} on {job.case.provider}", done, len(jobs))
        placed[job] = outcome = known.get(key) or _place(agent, environment, job)
        # A failed inference is this batch's alone. Everything else holds for the model's other cases too.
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
        session = Session(agent, replace(job, case=replace(case, mode="host")), profile=True)
        session.run(job.feeds.first(case.batch).inputs)
        placement = place(case, *session.end_profile())
        session.close()
    except ChildFailed as error:
        return error.failure
    if not placement.device_share:
        left = f" The CPU ran {operator_list(placement.cpu_operators)}." if placement.cpu_operators else ""
        return Failure("fell-back", "load", f"{case.provider} loaded, but took no node of {case.model}.{left}")
    return placement
