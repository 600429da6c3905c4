"""Find again the edge input on which the gate saw a difference that the case's own inputs don't show."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ortwatch.causes.sides import Inputs, Outcome, Side
from ortwatch.causes.suspects import Suspect
from ortwatch.causes.symptoms import Differs, Fails, Symptom
from ortwatch.records.finding import TargetError
from ortwatch.soak.edge_inputs import Thresholds, edge_inputs
from ortwatch.soak.edges import with_logits
from ortwatch.soak.models import variants_of
from ortwatch.targets.transport.agent import ChildFailed
from ortwatch.verdicts.outputs import compare_runs

Fault = tuple[Symptom, Side, Side, Outcome, Outcome]
"""The symptom, the bad and the good side, and what each gave."""


def edge_fault(suspect: Suspect, ours: Side, theirs: Side) -> Fault | None:
    """Return the fault on the input whose error is the one that the gate reported, or else on the first that has one.

    The gate passes over an input on which the reference is as sensitive, so the first may not be the one.
    """
    differs = Differs.in_job(ours.job, rounding=suspect.measurement.rounding)
    reported = suspect.measurement.on_edge_inputs
    assert reported
    first = None
    for bad, good, feeds in _passes(suspect, ours, theirs):
        for shown, wanted in zip(_run_all(bad, feeds), _run_all(good, feeds), strict=True):
            symptom = Fails(shown.failure) if shown.failure else differs
            if symptom.score(shown, lambda: wanted):  # noqa: B023
                fault = symptom, bad, good, shown, wanted
                if _has_error(differs, shown, wanted, reported.max_abs_error):
                    return fault
                first = first or fault
    return first


def _passes(suspect: Suspect, ours: Side, theirs: Side) -> Iterator[tuple[Side, Side, list[Inputs]]]:
    """Yield the sides with the edge inputs, and then with the tensors before their last activation as outputs too."""
    variants, thresholds = variants_of(suspect.job, suspect.measurement), Thresholds()
    with suppress(ChildFailed):
        reply, _ = ours.agent.ask("thresholds", "load", ours.deadline.left(), path=ours.job.file.path)
        thresholds = ours.agent.parse(Thresholds, reply.get("thresholds"))
    feeds: list[Inputs] = [edge.inputs for edge in edge_inputs(variants, thresholds)]
    yield ours, theirs, feeds
    with suppress(ChildFailed, TargetError):
        bad, good = (replace(side, job=with_logits(side.agent, side.job)[0]) for side in (ours, theirs))
        if bad.job is not ours.job:
            yield bad, good, [variants.feed(variants.least_batch), *feeds]


def _run_all(side: Side, feeds: Sequence[Inputs]) -> list[Outcome]:
    """Go on after a failure, since either build may rightly refuse an edge input."""
    outcomes: list[Outcome] = []
    while rest := feeds[len(outcomes) :]:
        for outcome in side.run_each(rest):
            outcomes.append(outcome)
            if outcome.failure:
                break
    return outcomes


def _has_error(differs: Differs, shown: Outcome, wanted: Outcome, error: float | None) -> bool:
    if shown.failure:
        return error is None
    checks = (
        compare_runs({name: shown.outputs[name]}, {name: wanted.outputs[name]}, differs.allowance, "baseline")
        for name in differs.errors(shown, wanted)
    )
    return any(math.isclose(check.max_abs_error or 0, error or 0, rel_tol=1e-3) for check in checks)
