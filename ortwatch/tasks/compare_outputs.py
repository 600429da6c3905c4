"""Holds each target's outputs against those of the first one that works."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ortwatch.records.finding import Finding, MeasureError
from ortwatch.runners.onnxruntime.outputs import compare_values
from ortwatch.targets.transport.agent import ChildFailed
from ortwatch.tasks.member import Member
from ortwatch.verdicts.sketch import compare_sketches


def compare_outputs(members: Sequence[Member], running: bool) -> None:
    """A case's reference is the first of them that runs it, and meets what the suite expects of it.

    While the targets are `running`, a large output is compared value by value.
    """
    for case in {case for member in members for case in member.cases}:
        if reference := next((member for member in members if member.is_right(case)), None):
            for member in members:
                if member is not reference and member.ran(case):
                    _compare(member, reference, case, running)


def _compare(member: Member, reference: Member, case: str, running: bool) -> None:
    ours, theirs = member.cases[case], reference.cases[case]
    if ours.allowance and theirs.allowance:
        check = compare_sketches(ours.result.sketch, theirs.result.sketch, ours.allowance)
        if running and not (check.complete or check.difference) and member.probed and reference.probed:
            sides = member.probed.agent, member.jobs[case], reference.probed.agent, reference.jobs[case]
            with suppress(ChildFailed, MeasureError):  # The outputs then stay unchecked.
                check = compare_values(*sides, ours.allowance)
        member.cases[case] = replace(ours, checks=(*ours.checks, replace(check, reference="first")))
    if ours.result.model_hash != theirs.result.model_hash:
        message = f"The file of {ours.result.case.model} isn't the one in {reference.entry.name}."
        fix = "To compare only the targets, name a model on this machine."
        member.note(case, Finding("model-changed", "warning", message, fix))
