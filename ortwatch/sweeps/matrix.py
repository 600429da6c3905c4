"""Take many targets through the pipeline, compare them, and name the fastest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ortwatch.records.finding import Finding
from ortwatch.records.pipeline import MATRIX, Reference, TargetRun
from ortwatch.sweeps.records import Entry, Matrix, Row, Sweep
from ortwatch.sweeps.targets import check_sweep, list_targets, names_cuda, prepare_targets, with_providers
from ortwatch.sweeps.timing import TimedRuns, time_targets
from ortwatch.verdicts.builds import asks_for_cuda
from ortwatch.verdicts.providers import cuda_skipped
from ortwatch.verdicts.runs import worst_of

if TYPE_CHECKING:
    from ortwatch.flows.pipeline import Pipeline

_ALL_RULED_OUT = Finding(
    "all-ruled-out",
    "error",
    "The version tables rule out every combination, so nothing was measured.",
    "Change the axes. For other builds of ONNX Runtime than pip's default ones, pass --force.",
)


def run_matrix(sweep: Sweep, pipeline: "Pipeline") -> Matrix:
    """Measure, compare and rank the targets. Wrong input raises `InputError`, and any other error is a run."""
    with pipeline.locked(lambda: check_sweep(sweep), sweep.targets):
        listed = pipeline.step(list_targets, sweep)
        if not (entries := [entry for entry in listed if not entry.ruled_out]):
            return Matrix(tuple(map(Row, listed)), "error", findings=(_ALL_RULED_OUT,))
        runs = pipeline.step(prepare_targets, pipeline.context, entries, [_plan(pipeline, entry) for entry in entries])
        runs = [run if run.errors or run.findings else pipeline.measure(run) for run in runs]
        timed = pipeline.step(time_targets, pipeline.context, _compare(pipeline, runs))
        pipeline.context.close()
        rows = _rows(pipeline, entries, timed)
    fastest, in_order = timed.timings.fastest(*timed.contenders()), iter(rows)
    return Matrix(
        rows=tuple(Row(entry) if entry.ruled_out else next(in_order) for entry in listed),
        verdict=worst_of(row.run.verdict for row in rows if row.run),
        fastest=tuple(rows[place] for place in fastest),
        decided=all(estimate.speed != "inconclusive" for estimate in fastest.values()),
        rounds=len(timed.timings.rounds),
    )


def _plan(pipeline: "Pipeline", entry: Entry) -> TargetRun:
    """Plan a target's run. An axis for CUDA requires that provider, or an unused version would be said to work."""
    run = pipeline.plan(entry.request, MATRIX)
    return with_providers(run, lambda model: ("cpu", "cuda")) if names_cuda(entry.axes) else run


def _compare(pipeline: "Pipeline", runs: Sequence[TargetRun]) -> list[TargetRun]:
    """Compare each case with the first target that gets it right, preferring those on which everything works."""
    candidates = sorted((run for run in runs if run.runner and run.runner.takes_turns), key=lambda run: not run.works)
    compared = []
    for run in runs:
        cases: dict[int, list[str]] = {}
        for case in run.jobs if run.runner and run.runner.takes_turns and not run.errors else ():
            place = next((at for at, other in enumerate(candidates) if other.is_right(case) and not other.errors), None)
            if place is not None and candidates[place] is not run:
                cases.setdefault(place, []).append(case)
        for place, keys in cases.items():
            run = pipeline.compare(run, candidates[place], keys, ())  # All the targets are timed together afterwards.
        compared.append(run)
    return compared


def _requiring_cuda(runs: Sequence[TargetRun]) -> list[TargetRun]:
    """Give an error to each target that skipped CUDA while others ran it, or it would pass on its CPU alone."""
    paired = [run for run in runs if run.measurements and run.runner and run.runner.takes_turns]
    without = [run for run in paired if not asks_for_cuda(each.result for each in run.measurements.values())]
    faulty = {run.plan.uuid for run in without if len(without) < len(paired) and not run.errors}
    return [
        replace(run, errors=(replace(cuda_skipped(run.environment), severity="error"),))
        if run.plan.uuid in faulty
        else run
        for run in runs
    ]


def _rows(pipeline: "Pipeline", entries: Sequence[Entry], timed: TimedRuns) -> list[Row]:
    """Judge and save each target's run."""
    held = [timed.references(place) for place in range(len(entries))]
    used = {other for references in held for other in references.values()}
    reference = used.pop() if len(used) == 1 else None  # Where none works, each case may have its own.
    runs, (_, every_case), rows = _requiring_cuda(timed.runs), timed.contenders(), []
    for place, (entry, run, others) in enumerate(zip(entries, runs, held, strict=True)):
        by_model: dict[tuple[str, str], dict[str, int]] = {}
        for key, other in others.items():
            by_model.setdefault((run.jobs[key].case.suite, run.jobs[key].case.model), {})[key] = other
        if reference is not None and others:
            first = runs[reference]
            run = replace(run, reference=Reference(first.plan.target.name, first.build, first.environment))
        is_whole = reference is not None and others.keys() == every_case
        speed = timed.timings.estimate(place, others, len(runs) - 1) if is_whole else None
        speeds = {name: timed.timings.estimate(place, cases, len(by_model)) for name, cases in by_model.items()}
        rows.append(Row(entry, pipeline.save(run.plan, pipeline.judge(run)), place == reference, speed, speeds))
    return rows
