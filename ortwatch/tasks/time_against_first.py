"""Times a target of a bisection beside the first one, as `run --against` does."""

from collections.abc import Collection
from dataclasses import replace

from ortwatch.records.finding import OrtwatchError
from ortwatch.tasks.comparisons import Comparisons
from ortwatch.tasks.member import Member


def time_against_first(member: Member, first: Member, cases: Collection[str]) -> None:
    assert member.probed
    measured = {member.jobs[case]: member.cases[case] for case in member.jobs if case in cases and member.ran(case)}
    if not measured:
        return
    try:
        with member.context.quiet():
            Comparisons(member.context, member.plan, member.probed, measured).with_target(first.plan.target)
    except OrtwatchError as error:
        member.trouble = error.finding
    for job, each in measured.items():
        # Only its speed is wanted: the outputs were compared already.
        comparison = each.comparison and replace(each.comparison, other=None)
        member.cases[job.case.key] = replace(each, comparison=comparison)
