"""Compare a target of a bisection with the first one, as `run --against` does."""

from collections.abc import Collection
from dataclasses import replace

from ortwatch.compare.builds import compare_with_target
from ortwatch.tasks.member import Member
from ortwatch.tasks.run_inference import Measured, comparison_setup


def compare_with_first(member: Member, first: Member, timed: Collection[str]) -> None:
    """Only the cases whose keys are in `timed` get a verdict on speed."""
    assert member.probed and isinstance(member.outcome, Measured)
    if not (measured := {job: member.cases[case] for case, job in member.jobs.items() if member.is_right(case)}):
        return
    setup = replace(comparison_setup(member.context, member.plan, member.probed), timed=timed)
    with member.context.quiet():
        compared = compare_with_target(setup, measured, first.plan.target)
    for job, measurement in compared.measured.items():
        if measurement.against_reference:  # It outranks the check against the first one's summary.
            measurement = replace(measurement, checks=tuple(c for c in measurement.checks if c.reference != "first"))
        member.cases[job.case.key] = measurement
    member.outcome, member.trouble = replace(member.outcome, missing=compared.missing), compared.error
