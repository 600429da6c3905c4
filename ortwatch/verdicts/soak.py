"""Judge a soak: leaks, answers that change, the cost of new shapes, and threads beyond the CPU quota."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from statistics import median
from typing import NamedTuple

from ortwatch.records.baseline import Comparison
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result
from ortwatch.records.soak import Instability, Reading, ShapeCost, Soak, Trial

WINDOWS = 3
"""Memory must grow in this many windows of calls, and in every one. An arena or a cache grows in steps, and settles."""
TRIALS = 3
"""How many fresh processes of each build it takes to call something new."""
COST_CODES = frozenset({"memory-leak", "new-shape-slower", "cpu-throttled"})

_GAUGES = {"host": {"heap": 8_000, "resident": 32_000}, "GPU": {"gpu": 1_000_000}}
"""For each kind of memory, its readings, and the bytes by which one must grow in a window."""
_LEAST_PER_CALL = 16
_LEAST_PER_SHAPE = 250_000
"""ONNX Runtime keeps a plan of its memory for every shape that it has met, which takes less than this."""
_NEW_LEAK_FACTOR = 3
_SHAPE_COSTS = {
    "changed_shape": ("when the call before it had another shape", 0.5, 0.2),
    "first_call": ("the first time that it meets a shape", 1.0, 1.0),
}
"""Each cost in words, and what it must grow by: a share of the usual call, and milliseconds."""
_OTHER_RELEASE = "Another release of ONNX Runtime may not do it."
_UNSTABLE = {
    "repeated": (
        "doesn't always give the same answer to the same input",
        f"{_OTHER_RELEASE} If the changes are harmless, widen `tolerance`.",
    ),
    "callers": (
        "gives other answers when several callers share its session",
        "A session for each caller, or a lock around each call, avoids it.",
    ),
    "kept": (
        "changes an answer after returning it, once its inputs are freed and others have run",
        "Copying the outputs as soon as a call returns avoids it.",
    ),
}
"""Each kind of instability in words, and its fix."""


class Leak(NamedTuple):
    memory: str
    by_shapes: bool


def leaks(trials: Sequence[Trial]) -> list[Leak]:
    """Return the leaks that every trial shows. One with calls would show with new shapes too, so it stands for both."""
    shown = [[Leak(memory, by_shapes) for by_shapes in (False, True)] for memory in _GAUGES]
    found = ([leak for leak in kinds if all(_is_steady(trial, leak) for trial in trials)] for kinds in shown)
    return [kinds[0] for kinds in found if kinds]


def _readings(trial: Trial, leak: Leak) -> Sequence[Reading]:
    return trial.with_new_shapes if leak.by_shapes else trial.with_new_values


def _windows(readings: Sequence[Reading], gauge: str) -> list[tuple[int, int]]:
    """Return the bytes that were added and the calls that were made between each two readings."""
    return [(getattr(new, gauge) - getattr(old, gauge), new.calls - old.calls) for old, new in pairwise(readings)]


def _is_steady(trial: Trial, leak: Leak) -> bool:
    for gauge, least in _GAUGES[leak.memory].items():
        windows, least = _windows(_readings(trial, leak), gauge), max(least, _LEAST_PER_SHAPE * leak.by_shapes)
        if len(windows) >= WINDOWS and all(
            calls and added >= max(least, calls * _LEAST_PER_CALL) for added, calls in windows
        ):
            return True
    return False


def _rate(readings: Sequence[Reading], memory: str) -> float:
    """Return the bytes that a call adds, by the gauge that sees most of them."""
    rates = [[added / calls for added, calls in _windows(readings, gauge) if calls] for gauge in _GAUGES[memory]]
    return max((median(each) for each in rates if each), default=0)


def _is_new_leak(soak: Soak, leak: Leak) -> bool | None:
    ours, theirs = ([_readings(trial, leak) for trial in side] for side in (soak.trials, soak.reference))
    if theirs and all(len(readings) < 2 for readings in theirs):
        return None
    before = max((_rate(readings, leak.memory) for readings in theirs), default=0)
    return min(_rate(readings, leak.memory) for readings in ours) > _NEW_LEAK_FACTOR * before


def _instabilities(trials: Sequence[Trial]) -> list[Instability]:
    """Return one instability of each kind. Answers that change by themselves explain the other kinds too."""
    found = {each.when: each for trial in reversed(trials) for each in trial.instabilities}
    return [found["repeated"]] if "repeated" in found else list(found.values())


def _is_new_instability(soak: Soak, instability: Instability) -> bool:
    return all(each.when not in ("repeated", instability.when) for each in _instabilities(soak.reference))


def shape_costs(soak: Soak) -> Iterator[tuple[str, ShapeCost, float]]:
    """Yield each cost that every trial puts far above the reference's: its wording, our least, and the reference's."""
    for name, (wording, share, least_ms) in _SHAPE_COSTS.items():
        ours, theirs = ([getattr(trial, name) for trial in side] for side in (soak.trials, soak.reference))
        if None in ours or None in theirs:
            continue
        before = max(median([cost.extra_ms for cost in theirs] or [0]), 0)
        if all(cost.extra_ms > before + max(before, share * cost.usual_ms, least_ms) for cost in ours):
            yield wording, min(ours, key=lambda cost: cost.extra_ms), before


def _spare_threads(trial: Trial) -> int:
    return max(trial.threads - max(math.floor(trial.cpu_quota), 1), 0) if trial.cpu_quota else 0


def _throttled_share(trial: Trial) -> float:
    readings = (*trial.with_new_values, *trial.with_new_shapes)
    periods = readings[-1].periods - readings[0].periods if readings else 0
    return (readings[-1].throttled - readings[0].throttled) / periods if periods > 0 else 0


def _is_newly_throttled(soak: Soak) -> bool | None:
    if _spare_threads(soak.trials[0]) <= max(map(_spare_threads, soak.reference), default=0):
        return False
    return any(map(_throttled_share, soak.trials)) or None


def shows_something_new(soak: Soak) -> bool:
    """Say whether our trials show anything that the reference's so far don't."""
    return (
        any(_is_new_leak(soak, leak) for leak in leaks(soak.trials))
        or any(_is_new_instability(soak, each) for each in _instabilities(soak.trials))
        or any(shape_costs(soak))
        or bool(_is_newly_throttled(soak))
        or _crashes_alone(soak)
    )


def _crashes_alone(soak: Soak) -> bool:
    ours, theirs = ([trial.crash_on_made_up for trial in side] for side in (soak.trials, soak.reference))
    return all(ours) and not any(theirs)


def soak_findings(result: Result, soak: Soak, comparison: Comparison | None, accept: str) -> Iterator[Finding]:
    """Report what a soak shows. Where the reference is this very build, it has the same faults."""
    case, baseline = result.case, comparison and comparison.baseline
    subject, way_out = f"{case.model} on {case.provider}", f"Or, if your service can live with it: {accept}"
    # Both builds run a new file, so what they share is still new to the track.
    is_new_file = bool(baseline and baseline.result.model_hash != result.model_hash)
    for finding, is_new in _faults(subject, soak):
        is_unstable = finding.code == "outputs-unstable"
        is_shared = (comparison and comparison.same_build) or (soak.reference and is_new is not None)
        if soak.reference and is_new:
            message, fix = f"{finding.message} The reference doesn't.", f"Undo what changed. {finding.fix}\n{way_out}"
            yield replace(finding, severity="error", message=message, fix=fix)
        elif is_unstable and (is_new_file or not (is_shared or (baseline and baseline.was_unstable))):
            yield replace(finding, severity="error", fix=f"{finding.fix}\n{way_out}")
        elif is_shared or is_unstable:
            yield replace(finding, message=f"{finding.message} So does the reference.")
        else:
            yield finding
    if soak.reference and _crashes_alone(soak):
        message = f"{subject} crashes on fresh values or shapes. The reference doesn't."
        evidence = f"The process {soak.trials[0].crash_on_made_up}."
        yield Finding("outputs-unstable", "error", message, f"Undo what changed.\n{way_out}", evidence=evidence)
    if soak.trials[0].is_cut_short:
        message = f"The soak of {subject} ran out of time or memory, and left out its last steps."
        yield Finding("soak-cut-short", "info", message, "Raise `soak` (seconds) in a suite, or give it more memory.")


def _faults(subject: str, soak: Soak) -> Iterator[tuple[Finding, bool | None]]:
    """Yield each fault as a warning, and whether the reference lacks it. None means that its trials can't tell."""
    for leak in leaks(soak.trials):
        message = f"{subject} takes ever more {leak.memory} memory{' for new shapes' if leak.by_shapes else ''}."
        fix = "Padding the inputs to a few shapes bounds it." if leak.by_shapes else _OTHER_RELEASE
        evidence = _leak_in_words(soak.trials[-1], leak)
        yield Finding("memory-leak", "warning", message, fix, evidence=evidence), _is_new_leak(soak, leak)
    for each in _instabilities(soak.trials):
        what, fix = _UNSTABLE[each.when]
        finding = Finding("outputs-unstable", "warning", f"{subject} {what}.", fix, evidence=each.evidence)
        yield finding, _is_new_instability(soak, each)
    for wording, cost, before in islice(shape_costs(soak), bool(soak.reference)):
        message, fix = f"{subject} is much slower {wording}.", "Padding the inputs to one shape avoids it."
        evidence = f"{cost.extra_ms:.3g} ms on top of {cost.usual_ms:.3g} ms, where the reference adds {before:.2f} ms"
        yield Finding("new-shape-slower", "warning", message, fix, evidence=evidence), True
    if spare := _spare_threads(trial := soak.trials[0]):
        message = f"{subject} computes with {trial.threads} threads under a CPU quota of {trial.cpu_quota:g}."
        fix = f"Set intra_op_num_threads = {trial.threads - spare} in the application, and `threads` in the suite."
        evidence = f"throttled in {max(map(_throttled_share, soak.trials)):.0%} of the scheduler's periods"
        yield Finding("cpu-throttled", "warning", message, fix, evidence=evidence), _is_newly_throttled(soak)


def _leak_in_words(trial: Trial, leak: Leak) -> str:
    rate = _rate(_readings(trial, leak), leak.memory)
    if leak.by_shapes:
        return f"{_size(2 * rate)} for each new shape"  # Like each new input, it is run twice.
    if trial.with_same_values and _rate(trial.with_same_values, leak.memory) < rate / 2:
        return f"{_size(2 * rate)} a call with new values, {_size(7200 * rate)} an hour at one such call a second"
    return f"{_size(rate)} a call, {_size(3600 * rate)} an hour at one call a second"


def _size(count: float) -> str:
    rounded = float(f"{count:.2g}")
    unit, factor = next((pair for pair in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if rounded >= pair[1]), ("bytes", 1))
    return f"{rounded / factor:,g} {unit}"
