"""Run an application's models on generated inputs too. Those aren't private, so the history can keep the outputs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ortwatch.data.inputs import fit_inputs, unreadable_outputs
from ortwatch.records.finding import InputError
from ortwatch.records.measurement import Measurement
from ortwatch.runners.onnxruntime.outputs import allowance_of, inputs_hash
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.verdicts.sketch import compare_sketches, generated_part, make_sketch

_MOST_VALUES = 4096
"""It is stored again with each run's digests, and those are new whenever the application's inputs are."""
_LEAST_SECONDS, _PATIENCE = 5, 50
"""A generated input may keep a loop from ending. A call gets this long, or this many times a recorded call's time."""


def with_generated_outputs(agent: Agent, measured: Mapping[Job, Measurement]) -> dict[Job, Measurement]:
    """Return the recorded CPU cases with longer sketches. Every run checks other providers against the CPU."""
    parts: dict[str, bytes] = {}
    done = {}
    for job, measurement in measured.items():
        result = measurement.result
        if job.model.recorded and job.case.provider == "cpu" and result.status == "ok":
            if job.case.model not in parts:
                seconds = max(_LEAST_SECONDS, _PATIENCE * (result.first_ms or 0) / 1000)
                parts[job.case.model] = _on_generated_inputs(agent, job, min(seconds, job.model.timeout))
            done[job] = replace(measurement, result=replace(result, sketch=result.sketch + parts[job.case.model]))
    if done:
        agent.end_child()  # What these calls have loaded must not count among the build's files.
    return done


def _on_generated_inputs(agent: Agent, recorded: Job, timeout: float) -> bytes:
    """Return nothing if the model refuses such inputs, or is unstable on them."""
    with suppress(InputError, ChildFailed):
        model = replace(recorded.model, recorded=False, batches=(1,))
        feeds = fit_inputs(model, recorded.file)
        job = replace(recorded, case=replace(recorded.case, batch=feeds.batches[0]), model=model, feeds=feeds)
        session = Session(agent, job)
        calls = [session.run(feeds.first(job.case.batch).inputs, timeout)[1] for _ in range(2)]
        session.close()
        skipped = job.file.random_outputs, unreadable_outputs(job.file)
        first, again = (make_sketch([outputs], *skipped, most=_MOST_VALUES) for outputs in calls)
        if not compare_sketches(again, first, allowance_of(job)).difference:
            return generated_part(inputs_hash(job), first)
    return b""
