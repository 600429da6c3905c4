"""Compare two builds' outputs on edge inputs, and where the outputs saturate, the tensors before their activation."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np

from ortwatch.data.arrays import Array
from ortwatch.records.finding import TargetError
from ortwatch.records.measurement import Allowance, Check, Failure
from ortwatch.records.request import Progress
from ortwatch.runners.onnxruntime.outputs import Spool
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job
from ortwatch.soak.edge_inputs import ODD_SIZES, EdgeInput, Thresholds, edge_inputs, nudged
from ortwatch.soak.variants import Inputs, Variants
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.verdicts.edges import differences, stands_out
from ortwatch.verdicts.outputs import between_builds, compare_runs

Outputs = dict[str, Array]
_EDGES_FOR_LOGITS = 1
_NUDGES = 2
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 20, 100
"""An edge input may keep a model's loop from ending, so the reference gets this long, and this many usual calls."""


@dataclass(frozen=True)
class Subject:
    """A model to compare, with each build's job for it."""

    variants: Variants
    theirs: Job
    allowance: Allowance
    saturated: bool
    rounding: tuple[Check, ...]
    """The reference's own errors on the usual inputs, if both builds run on one kind of NVIDIA GPU."""


@dataclass(frozen=True)
class Outcome:
    difference: Check | None = None
    logits_match: bool = False


@dataclass(frozen=True)
class _Pass:
    """One model's file in each build, and the inputs to give it."""

    subject: Subject
    ours: Job
    theirs: Job
    thresholds: Thresholds
    logits: Mapping[str, str] = field(default_factory=dict)
    """The outputs that were added to the file, and their names in a message. With any, only they are compared."""

    def edges(self) -> Iterator[EdgeInput]:
        variants = self.subject.variants
        edges = edge_inputs(variants, self.thresholds)
        if not self.logits:
            return edges
        usual = EdgeInput("the usual inputs", variants.feed(variants.least_batch))
        return chain([usual], islice(edges, _EDGES_FOR_LOGITS))


class _Caller:
    """Runs inputs in a job's session, and opens it again after a failure has ended it."""

    def __init__(self, agent: Agent, job: Job, logits: Mapping[str, str], timeout: float | None = None) -> None:
        self._agent, self._job, self._logits, self._timeout = agent, job.with_settings(mode="host"), logits, timeout
        self._session: Session | None = None
        self._load_failure: Failure | None = None

    def run(self, inputs: Inputs) -> Outputs | Failure:
        if self._load_failure:
            return self._load_failure
        try:
            self._session = self._session or Session(self._agent, self._job)
            outputs = self._session.run(inputs, self._timeout)[1]
        except ChildFailed as error:
            self._session, self._load_failure = None, error.failure if error.failure.stage != "run" else None
            return error.failure
        return {shown: outputs[name] for name, shown in self._logits.items()} or outputs

    def close(self) -> None:
        with suppress(ChildFailed):
            if self._session:
                self._session.close()


def compare_on_edges(ours: Agent, theirs: Agent, subjects: Sequence[Subject], progress: Progress) -> dict[Job, Outcome]:
    """Run every subject in the reference and then in this build, so that they never share a GPU."""
    passes = [each for subject in subjects for each in _passes(ours, theirs, subject)]
    wanted = []
    for done, each in enumerate(passes):
        progress(f"Running {each.ours.case.model} on edge inputs", done, 2 * len(passes))
        spool, variants = _reference_outputs(theirs, each), each.subject.variants
        taken = (edge.kind for edge, outputs in zip(each.edges(), spool, strict=True) if outputs)
        if variants.has_free_batch and all(kind == ODD_SIZES for kind in taken):
            passes[done] = replace(each, subject=replace(each.subject, variants=variants.with_fixed_batch()))
            spool = _reference_outputs(theirs, passes[done])
        wanted.append(spool)
    theirs.end_child()
    outcomes = {subject.variants.job: Outcome() for subject in subjects}
    for done, (each, spool) in enumerate(zip(passes, wanted, strict=True), len(passes)):
        progress(f"Running {each.ours.case.model} on edge inputs", done, 2 * len(passes))
        job = each.subject.variants.job
        if not outcomes[job].difference:
            difference, compared = _compare(ours, theirs, each, spool)
            outcomes[job] = Outcome(difference, bool(each.logits) and compared and not difference)
    ours.end_child()
    return outcomes


def _passes(ours: Agent, theirs: Agent, subject: Subject) -> Iterator[_Pass]:
    """A further output can stop a fusion and hide its fault, so the model as it is gets a pass of its own."""
    job, thresholds = subject.variants.job, Thresholds()
    with suppress(ChildFailed):
        path = theirs.models[subject.theirs.file.hash].path
        reply, _ = theirs.ask("thresholds", "load", job.model.timeout, path=path)
        thresholds = theirs.parse(Thresholds, reply.get("thresholds"))
    yield _Pass(subject, job, subject.theirs, thresholds)
    if subject.saturated and job.file.hash == subject.theirs.file.hash:
        with suppress(ChildFailed, TargetError):
            their_job, logits = with_logits(theirs, subject.theirs)
            if logits:
                yield _Pass(subject, with_logits(ours, job)[0], their_job, thresholds, logits)


def with_logits(agent: Agent, job: Job) -> tuple[Job, dict[str, str]]:
    path, folder = agent.models[job.file.hash].path, f"{agent.scratch}/logits/{job.file.hash}"
    reply, _ = agent.ask("expose_logits", "load", job.model.timeout, path=path, folder=folder)
    if not (logits := agent.parse(dict[str, str], reply.get("logits"))):
        return job, {}
    file = agent.examine(agent.parse(str, reply.get("path")))
    return replace(job, file=file), {name: shown for name, shown in logits.items() if name not in file.random_outputs}


def _reference(agent: Agent, each: _Pass, **settings: object) -> _Caller:
    patience = _PATIENCE_SECONDS + _PATIENCE_FACTOR * each.subject.variants.least_ms / 1000
    return _Caller(agent, each.theirs.with_settings(**settings), each.logits, min(patience, each.theirs.model.timeout))


def _reference_outputs(agent: Agent, each: _Pass) -> Spool:
    """Return the reference's outputs for each edge input, which are empty where it fails."""
    caller, spool = _reference(agent, each), Spool()
    for edge in each.edges():
        outputs = caller.run(edge.inputs)
        spool.add({} if isinstance(outputs, Failure) else outputs)
    caller.close()
    return spool


def _compare(ours: Agent, theirs: Agent, each: _Pass, wanted: Spool) -> tuple[Check | None, bool]:
    """Return the first difference that counts, and whether any input could be compared."""
    caller, compared = _Caller(ours, each.ours, each.logits), False
    usual = between_builds(each.subject.allowance, each.subject.rounding)
    for edge, reference in zip(each.edges(), wanted, strict=True):
        if not reference:
            continue
        found = _differences(caller, each, edge, reference, usual)
        if found is None:
            continue
        if not found:
            compared = True
            continue
        ours.end_child()
        witnesses = _witnesses(theirs, each, edge)
        allowance = usual if usual == each.subject.allowance else _allowance_on(edge, theirs, each, reference, found)
        caller = _Caller(ours, each.ours, each.logits)
        again = _differences(caller, each, edge, reference, allowance) if witnesses else None
        for name, check in (again or {}).items():
            if name in found and (not name or stands_out(name, check, reference, witnesses, allowance)):
                caller.close()
                return replace(check, difference=f"{check.difference}, on {edge.kind}"), True
    caller.close()
    return None, compared


def _allowance_on(edge: EdgeInput, agent: Agent, each: _Pass, reference: Outputs, names: Collection[str]) -> Allowance:
    """Return the tolerance between builds for these outputs. A GPU may round an edge input worse than usual."""
    allowance = each.subject.allowance
    on_cpu = _reference(agent, each, provider="cpu", options={}).run(edge.inputs)
    agent.end_child()
    if isinstance(on_cpu, Failure):
        return allowance
    checks = [compare_runs({n: reference[n]}, {n: on_cpu[n]}, allowance, "cpu") for n in names if n in on_cpu]
    return between_builds(allowance, [*each.subject.rounding, *checks])


def _differences(
    caller: _Caller, each: _Pass, edge: EdgeInput, reference: Outputs, allowance: Allowance
) -> dict[str, Check] | None:
    """Return what differs, by output, with a failure under an empty name. None means that nothing can be said."""
    outputs, subject = caller.run(edge.inputs), each.subject
    if not isinstance(outputs, Failure):
        random = {*each.ours.file.random_outputs, *each.theirs.file.random_outputs}
        return differences(outputs, reference, allowance, random)
    # Another file may rightly take other shapes, and a lack of memory is for the memory's own check to judge.
    if outputs.stage != "run" or outputs.killed or each.ours.file.hash != each.theirs.file.hash:
        return None
    said = "" if subject.variants.is_private else f" ({outputs.message[:300]})"  # An error may quote an input.
    return {"": Check("baseline", None, f"a call fails{said} where the reference's doesn't")}


def _witnesses(agent: Agent, each: _Pass, edge: EdgeInput) -> list[Outputs]:
    """Run the reference again in ways that change only its rounding. Return nothing if it then fails."""
    caller, random = _reference(agent, each), np.random.default_rng(0)
    runs = [caller.run(nudged(edge, random)) for _ in range(_NUDGES)]
    caller.close()
    unoptimised = _reference(agent, each, optimisation="none").run(edge.inputs)
    agent.end_child()
    if any(isinstance(run, Failure) for run in runs):
        return []
    return [run for run in (*runs, unoptimised) if not isinstance(run, Failure)]
