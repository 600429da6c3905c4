"""The steps of a matrix, in order."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from ortwatch.flows.pipeline import Steps
from ortwatch.orchestration.lock import host_lock
from ortwatch.records.finding import Finding
from ortwatch.sweeps.records import Matrix, Row, Sweep
from ortwatch.sweeps.targets import list_targets, names_cuda, prepare_targets
from ortwatch.sweeps.timing import Timings, contenders, references, time_targets
from ortwatch.tasks.check_input import check_sweep
from ortwatch.tasks.compare_outputs import compare_outputs
from ortwatch.tasks.member import Member
from ortwatch.verdicts.builds import asks_for_cuda
from ortwatch.verdicts.providers import cuda_skipped
from ortwatch.verdicts.runs import worst_first

_ALL_RULED_OUT = Finding(
    "all-ruled-out",
    "error",
    "The version tables rule out every combination, so nothing was measured.",
    "Change the axes. For other builds of ONNX Runtime than pip's default ones, pass --force.",
)


def run_matrix(sweep: Sweep, steps: Steps) -> Matrix:
    """Wrong input raises `InputError` and saves nothing. A target's trouble is a run that says so."""
    with host_lock(steps.progress, lambda: check_sweep(sweep)), ExitStack() as contexts:
        entries = steps.step(list_targets, sweep)
        if not (members := [steps.plan(entry) for entry in entries if not entry.ruled_out]):
            return Matrix(tuple(map(Row, entries)), "error", findings=(_ALL_RULED_OUT,))
        for member in members:
            _require_cuda_of_its_axes(member)
        steps.step(prepare_targets, members, steps.progress)
        for member in members:
            contexts.enter_context(member.context)
            if member.outcome is None:
                steps.measure(member)
        working, _ = contenders(members)
        preferred = sorted(members, key=lambda member: member not in working)
        steps.step(compare_outputs, preferred, True)
        timings = steps.step(time_targets, preferred, members[0].plan.suite.speed, steps.progress, steps.quiet)
        contexts.close()
        _fault_those_without_cuda(members)
        rows = _rows(steps, members, preferred, timings)
    fastest, in_order = timings.fastest(*contenders(members)), iter(rows.values())
    return Matrix(
        rows=tuple(Row(entry) if entry.ruled_out else next(in_order) for entry in entries),
        verdict=worst_first(row.run for row in rows.values() if row.run)[0].verdict,
        fastest=tuple(rows[member] for member in fastest),
        decided=all(estimate.speed != "inconclusive" for estimate in fastest.values()),
        rounds=len(timings.rounds),
    )


def _require_cuda_of_its_axes(member: Member) -> None:
    """A version of CUDA that was never used mustn't be said to work."""
    if names_cuda(member.entry.axes):
        suite = member.plan.suite
        models = tuple(replace(model, providers=model.providers or ("cpu", "cuda")) for model in suite.models)
        member.plan = replace(member.plan, suite=replace(suite, models=models))


def _fault_those_without_cuda(members: Sequence[Member]) -> None:
    """With no provider named, a target that sees no GPU would pass on its CPU, beside others that were held to CUDA."""
    on_cuda = [each for each in members if asks_for_cuda(case.result for case in each.cases.values())]
    for member in members:
        if on_cuda and member not in on_cuda and member.cases and member.probed:
            member.trouble = member.trouble or replace(cuda_skipped(member.probed.environment), severity="error")


def _rows(steps: Steps, members: list[Member], preferred: list[Member], timings: Timings[Member]) -> dict[Member, Row]:
    """Judges and saves each."""
    held = {member: references(preferred, member) for member in members}
    used = {other for each in held.values() for other in each.values()}
    reference = used.pop() if len(used) == 1 else None  # Where none works, each case may have its own.
    _, everything = contenders(members)
    rows = {}
    for member, others in held.items():
        by_model: dict[tuple[str, str], dict[str, Member]] = {}
        for key, other in others.items():
            case = member.jobs[key].case
            by_model.setdefault((case.suite, case.model), {})[key] = other
        is_whole = reference and others.keys() == everything
        rows[member] = Row(
            member.entry,
            steps.save(member, steps.judge(_ungated(member), reference)),
            is_reference=member is reference,
            speed=timings.estimate(member, others, len(members) - 1) if is_whole else None,
            model_speeds={name: timings.estimate(member, each, len(by_model)) for name, each in by_model.items()},
        )
    return rows


def _ungated(member: Member) -> Member:
    """Being slower than another target is no failure."""
    suite = member.plan.suite
    member.plan = replace(member.plan, suite=replace(suite, speed=replace(suite.speed, gate=())))
    return member
