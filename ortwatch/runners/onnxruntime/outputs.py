"""Run every sample of a case, and check the outputs against the suite's, the CPU's or another build's."""

import hashlib
import json
import tempfile
import time
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from ortwatch.agent import tensors
from ortwatch.data.arrays import Array, from_wire, to_wire
from ortwatch.data.feeds import Feed
from ortwatch.data.inputs import unreadable_outputs
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.measurement import Allowance, Check, Measurement
from ortwatch.records.model_file import LAYOUT, output_of
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.verdicts import outputs
from ortwatch.verdicts.outputs import not_finite_finding, unexpected_not_finite
from ortwatch.verdicts.sketch import make_sketch

IN_MEMORY_BYTES = 4 << 20
"""Outputs up to this size never touch the disk."""

REPEATS, REPEAT_SECONDS = 1000, 1.0
"""An output of a random operator counts as constant once it has stayed the same for this many runs or seconds."""


class Spool:
    """Keeps a case's outputs in a temporary file, so that only one inference's are in memory at a time.

    Add every inference's outputs, then iterate over them any number of times. The file is removed with the object.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._count = 0
        weakref.finalize(self, _discard, self._file)

    def add(self, outputs: Mapping[str, Array]) -> None:
        index, data = tensors.pack(to_wire(outputs))
        try:
            self._file.write(json.dumps(index).encode() + b"\n")
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            message = f"A case's outputs can't be kept in a temporary file while they are checked: {error.strerror}."
            fix = "Set TMPDIR to a folder with room for twice the outputs of all samples, or use fewer samples."
            raise MeasureError("file-unwritable", message, fix) from None
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Array]]:
        offset = 0
        for _ in range(self._count):
            self._file.seek(offset)
            index = json.loads(self._file.readline())
            data = self._file.read(sum(entry["size"] for entry in index))
            offset = self._file.tell()
            yield from_wire(tensors.unpack(index, data))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing tries again to write what a full disk has refused.
        file.close()


@dataclass(frozen=True)
class CaseOutputs:
    job: Job
    inferences: Spool
    """The outputs of each feed."""
    random: frozenset[str] = frozenset()
    """The outputs that depend on a random operator, and were seen to vary."""

    def with_feeds(self) -> Iterator[tuple[dict[str, Array], Feed]]:
        return zip(self.inferences, self.job.feeds.all(self.job.case.batch), strict=True)


def collect_outputs(session: Session) -> CaseOutputs:
    job, inferences = session.job, Spool()
    for feed in job.feeds.all(job.case.batch):
        inferences.add(session.run(feed.inputs)[1])
    return CaseOutputs(job, inferences)


def inputs_hash(job: Job) -> str:
    digest = hashlib.sha256()
    if job.case.mode == "alternating":  # The other batch sizes are part of this case's inputs.
        digest.update(repr(job.feeds.batches).encode())
    for feed in job.feeds.all(job.case.batch):
        index, blob = tensors.pack(to_wire(feed.inputs))
        digest.update(repr(index).encode())
        digest.update(blob)
    return digest.hexdigest()


def find_random(agent: Agent, collected: CaseOutputs) -> CaseOutputs:
    """Repeat the inferences to see which of the outputs that depend on a random operator really vary.

    A runtime may draw random values once per process, so this replaces the child. Call it when no session is open.
    """
    job = collected.job
    suspects = steady = set(job.file.random_outputs) - set(unreadable_outputs(job.file))
    if not suspects:
        return collected
    agent.fresh_child()
    session, allowance = Session(agent, job, engine="timed"), replace(allowance_of(job), generated=False)
    repeats, deadline = 0, time.monotonic() + REPEAT_SECONDS
    while steady and (not repeats or (repeats < REPEATS and time.monotonic() < deadline)):
        for first, feed in collected.with_feeds():
            again = session.run(feed.inputs)[1]
            steady = {
                name
                for name in steady
                if not outputs.compare_runs(_only(again, {name}), _only(first, {name}), allowance, "cpu").difference
            }
            if not steady:
                break
        repeats += len(collected.inferences)
    session.close()
    return replace(collected, random=frozenset(suspects - steady))


def check_outputs(measurement: Measurement, collected: CaseOutputs) -> Measurement:
    """Check for NaN and infinity and against `expected`, and add the sketch that the history keeps."""
    job, allowance = collected.job, allowance_of(collected.job)
    unread, expected_checks = unreadable_outputs(job.file), []
    expected: set[str] = set()
    not_finite: dict[str, str] = {}
    for given, feed in collected.with_feeds():
        if feed.expected:
            expected.update(feed.expected)
            check = outputs.compare(given, feed.expected, replace(allowance, generated=False), "expected")
            expected_checks.append(_located(check, feed))
        for name, value in unexpected_not_finite(given, feed.expected):
            not_finite.setdefault(name, _in_feed(value, feed))
    if expected_checks:
        unchecked = {*collected.random, *unread, *(not_finite if allowance.generated else ())} - expected
        expected_checks.append(Check("expected", None, unchecked=tuple(sorted(unchecked))))
    findings = [not_finite_finding(job.case.model, not_finite, allowance.generated)] if not_finite else []
    if collected.random:
        message = f"Random outputs of {job.case.model} are compared with no other run's: "
        fix = "Export it with the noise as an input, or set the noise to zero."
        findings.append(Finding("outputs-random", "warning", f"{message}{', '.join(sorted(collected.random))}.", fix))
    first = {name: values for name, values in next(iter(collected.inferences)).items() if not name.endswith(LAYOUT)}
    result = replace(
        measurement.result,
        inputs_hash=inputs_hash(job),
        first_values={} if job.model.recorded else outputs.first_values(first),
        sketch=_sketch_of(collected),
    )
    return replace(
        measurement,
        result=result,
        checks=(outputs.worst(expected_checks),) if expected_checks else (),
        allowance=allowance,
        saturated=all(map(outputs.is_saturated, collected.inferences)),
        findings=(*measurement.findings, *findings),
    )


def check_against_cpu(agent: Agent, measurement: Measurement, collected: CaseOutputs) -> Measurement:
    """Compare the outputs with the CPU provider's. This may end the child, so call it when no session is open."""
    job = collected.job
    on_cpu = job.with_settings(provider="cpu", mode="host", options={})
    try:
        wanted = _run_alone(agent, on_cpu)
    except ChildFailed as error:
        message = f"The CPU can't run {job.case.model}, so there is nothing of its own to check these outputs against."
        fix = "Give the model `expected` outputs in a suite."
        warning = Finding("no-cpu-reference", "warning", message, fix, evidence=error.failure.message[:500])
        return replace(measurement, findings=(*measurement.findings, warning))
    check = _compare(collected, wanted, allowance_of(job), "cpu")
    if check.difference and job.settings.optimisation != "none":
        # The CPU's own fusions round otherwise, most of all in a quantised model. The graph as written is right too.
        with suppress(ChildFailed):
            plain = _run_alone(agent, on_cpu.with_settings(optimisation="none"))
            again = _compare(collected, plain, allowance_of(job), "cpu")
            check, wanted = (check, wanted) if again.difference else (again, plain)
    if job.case.provider in NVIDIA_PROVIDERS:
        measurement = replace(measurement, cpu_sketch=_sketch_of(wanted))
    return replace(measurement, checks=(*measurement.checks, check))


def _sketch_of(collected: CaseOutputs) -> bytes:
    job = collected.job
    return make_sketch(collected.inferences, collected.random, unreadable_outputs(job.file), job.model.recorded)


def compare_values(ours: Agent, job: Job, theirs: Agent, their_job: Job, allowance: Allowance) -> Check:
    """Run every feed in both builds, and compare our outputs with theirs value by value.

    One build's session is open at a time, and both children are ended. It may raise `ChildFailed`.
    """
    wanted = _run_alone(theirs, their_job)
    theirs.end_child()
    given = _run_alone(ours, job)
    ours.end_child()
    return _compare(given, wanted, allowance, "baseline")


def _run_alone(agent: Agent, job: Job) -> CaseOutputs:
    session = Session(agent, job, engine="timed")
    collected = collect_outputs(session)
    session.close()
    return find_random(agent, collected)


def _compare(ours: CaseOutputs, theirs: CaseOutputs, allowance: Allowance, reference: outputs.Reference) -> Check:
    names, their_names = ([value.name for value in collected.job.file.outputs] for collected in (ours, theirs))
    if difference := outputs.other_outputs(names, their_names):
        return Check(reference, None, difference)
    if (count := len(ours.inferences)) != len(theirs.inferences):
        return Check(reference, None, f"the samples fill {count} batches, and filled {len(theirs.inferences)}")
    steady = set(names) - ours.random - theirs.random
    checks = [
        outputs.compare_randomness(ours.random, theirs.random, reference),
        Check(reference, None, unchecked=tuple(unreadable_outputs(ours.job.file))),
    ]
    for (given, feed), wanted in zip(ours.with_feeds(), theirs.inferences, strict=True):
        check = outputs.compare_runs(_only(given, steady), _only(wanted, steady), allowance, reference)
        checks = [outputs.worst([*checks, _located(check, feed)])]
    return outputs.worst(checks)


def allowance_of(job: Job) -> Allowance:
    allowance = outputs.allowance_for(job.settings, job.model.tolerance, job.file.half)
    return replace(allowance, generated=job.feeds.generated, private=job.model.recorded)


def _only(parts: Mapping[str, Array], names: Collection[str]) -> dict[str, Array]:
    return {part: values for part, values in parts.items() if output_of(part) in names}


def _located(check: Check, feed: Feed) -> Check:
    return replace(check, difference=_in_feed(check.difference, feed)) if check.difference else check


def _in_feed(text: str, feed: Feed) -> str:
    return f"{text}, in {feed.where}" if feed.where else text
