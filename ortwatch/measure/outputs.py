"""Runs every sample of a case, and checks the answers against the suite's and the CPU's."""

import hashlib
from dataclasses import dataclass, replace

from ortwatch.agent import tensors
from ortwatch.data.arrays import Array, to_wire
from ortwatch.data.feeds import Feed
from ortwatch.data.inputs import is_random
from ortwatch.measure.job import Job
from ortwatch.measure.session import Session
from ortwatch.measure.spool import Spool
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Allowance, Check, Measurement
from ortwatch.targets.agent import Agent, ChildFailed
from ortwatch.verdicts import outputs
from ortwatch.verdicts.sketch import make_sketch


@dataclass(frozen=True)
class Answers:
    """A case's outputs, one entry a feed. They can be large, so they live only until they are checked."""

    inferences: list[dict[str, Array]]
    inputs_hash: str


def collect_answers(session: Session) -> Answers:
    job, digest, inferences = session.job, hashlib.sha256(), []
    if job.case.mode == "alternating":  # The other batches are part of what it is fed.
        digest.update(repr(job.feeds.batches).encode())
    for feed in job.feeds.all(job.case.batch):
        index, blob = tensors.pack(to_wire(feed.inputs))
        digest.update(repr(index).encode())
        digest.update(blob)
        inferences.append(session.run(feed.inputs)[1])
    return Answers(inferences, digest.hexdigest())


def check_answers(job: Job, measurement: Measurement, answers: Answers) -> Measurement:
    allowance = outputs.allowance_for(job.case, job.model.tolerance, job.file.half)
    checks = [
        _located(outputs.compare(given, feed.expected, allowance, "expected"), feed)
        for given, feed in zip(answers.inferences, job.feeds.all(job.case.batch), strict=True)
        if feed.expected
    ]
    result = replace(
        measurement.result,
        inputs_hash=answers.inputs_hash,
        first_values=outputs.first_values(answers.inferences[0]),
        sketch=make_sketch(answers.inferences),
    )
    return replace(
        measurement,
        result=result,
        checks=(outputs.worst(checks),) if checks else (),
        allowance=None if is_random(job.model, job.file) else allowance,
        saturated=all(map(outputs.is_saturated, answers.inferences)),
        partly_read=len(answers.inferences[0]) < len(job.file.outputs),
    )


def check_against_cpu(agent: Agent, job: Job, measurement: Measurement, answers: Answers) -> Measurement:
    """It may cost the child, so call it when no other session is open."""
    if measurement.allowance is None:
        return measurement
    try:
        session = Session(agent, replace(job, case=replace(job.case, provider="cpu", mode="host", options={})))
        checks = [
            _located(outputs.compare(given, session.run(feed.inputs)[1], measurement.allowance, "cpu"), feed)
            for given, feed in zip(answers.inferences, job.feeds.all(job.case.batch), strict=True)
        ]
        session.close()
    except ChildFailed as error:
        message = f"The CPU can't run {job.case.model}, so there is nothing of its own to check these outputs against."
        fix = "Give the model `expected` outputs in a suite."
        warning = Finding("no-cpu-reference", "warning", message, fix, evidence=error.failure.message[:500])
        return replace(measurement, findings=(*measurement.findings, warning))
    return replace(measurement, checks=(*measurement.checks, outputs.worst(checks)))


def compare_values(ours: Agent, job: Job, theirs: Agent, their_job: Job, allowance: Allowance) -> Check:
    """Run every feed in both builds, and compare our outputs with theirs value by value.

    One build's session is open at a time, and both children are ended. It may raise `ChildFailed`.
    """
    wanted, given = _run_alone(theirs, their_job), _run_alone(ours, job)
    if len(given) != len(wanted):
        return Check("baseline", None, f"the samples fill {len(given)} batches, and filled {len(wanted)}")
    return outputs.worst(
        [
            _located(outputs.compare_runs(now, before, allowance, "baseline"), feed)
            for now, before, feed in zip(given, wanted, job.feeds.all(job.case.batch), strict=True)
        ]
    )


def _run_alone(agent: Agent, job: Job) -> Spool:
    session, spool = Session(agent, job), Spool()
    for feed in job.feeds.all(job.case.batch):
        spool.add(session.run(feed.inputs)[1])
    agent.end_child()
    return spool


def _located(check: Check, feed: Feed) -> Check:
    return (
        replace(check, difference=f"{check.difference}, in {feed.where}") if check.difference and feed.where else check
    )
