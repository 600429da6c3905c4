"""What a run has to say about speed: one finding for all the cases that it applies to."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from ortwatch.records.baseline import Baseline, Comparison
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result
from ortwatch.records.suite import SpeedSettings
from ortwatch.verdicts.series import baseline_times, noise_of, series_of

K = TypeVar("K", bound=Hashable)
_MOST_LINES = 6
_HOST_CHANGE = 0.1
_HOST_CHANGE_WITH_NO_HISTORY = 0.5
_HOW = {
    "pairs": "Both builds were timed in turns.",
    "history": "This is the weaker test, from earlier runs: it was measured again, but a slower host looks the same.",
}


@dataclass(frozen=True)
class Compared:
    result: Result
    comparison: Comparison
    baseline: Baseline | None


def is_gated(result: Result, settings: SpeedSettings) -> bool:
    return settings.gate is None or result.case.provider in settings.gate


def speed_findings(
    cases: Sequence[Compared], build_id: str | None, settings: SpeedSettings, accept: str
) -> Iterator[Finding]:
    for (provider, by), slower in _grouped(
        cases, "slower", lambda each: (each.result.case.provider, each.comparison.by)
    ):
        message = f"{_count(slower)} slower on {provider}. {_HOW[by or 'history']}\n{_lines(slower, _slowdown)}"
        gated = is_gated(slower[0].result, settings)
        fix = f"Undo what changed, or if the cost is worth it: {accept}"
        yield Finding("slower", "error" if gated else "warning", message, fix, _titles(slower))
    for _, faster in _grouped(cases, "faster", lambda each: None):
        message = f"{_count(faster)} faster.\n{_lines(faster, _change)}"
        yield Finding("faster", "info", message, f"To hold later builds to this speed: {accept}", _titles(faster))
    for (by, reason), unsure in _grouped(
        cases, "inconclusive", lambda each: (each.comparison.by, each.comparison.estimate.reason)
    ):
        fixes = {
            "pairs": "Raise `budget` in the suite's [speed] table, or measure on a quieter machine.",
            "history": "Name a build to time beside this one with --against, or let more runs gather.",
        }
        yield Finding(
            "speed-inconclusive", "warning", f"Speed is inconclusive: {reason}.", fixes.get(by or ""), _titles(unsure)
        )
    if by_history := [each for each in cases if each.comparison.by == "history" and each.result.speed == "same"]:
        message = (
            "With no other build to start, speed was judged from earlier runs. That weaker test misses small changes."
        )
        yield Finding("judged-from-history", "info", message, cases=_titles(by_history))
    yield from _lost_gains(cases, build_id, settings.threshold)
    yield from _host_changed(cases)


def _grouped(cases: Sequence[Compared], speed: str, key: Callable[[Compared], K]) -> list[tuple[K, list[Compared]]]:
    groups: dict[K, list[Compared]] = {}
    for each in cases:
        if each.result.speed == speed:
            groups.setdefault(key(each), []).append(each)
    return list(groups.items())


def _titles(cases: Sequence[Compared]) -> tuple[str, ...]:
    return tuple(each.result.case.title for each in cases)


def _count(cases: Sequence[Compared]) -> str:
    return "1 case is" if len(cases) == 1 else f"{len(cases)} cases are"


def _lines(cases: Sequence[Compared], line: Callable[[Compared], str]) -> str:
    ordered = sorted(cases, key=lambda each: -abs((each.result.ratio or 1) - 1))
    more = [f"- and {len(cases) - _MOST_LINES} more"] if len(cases) > _MOST_LINES else []
    return "\n".join([*(f"- {line(each)}" for each in ordered[:_MOST_LINES]), *more])


def _change(each: Compared) -> str:
    result = each.result
    low, high = result.ratio_interval or (1, 1)
    return f"{result.case.title}: {(result.ratio or 1) - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"


def _slowdown(each: Compared) -> str:
    operators = each.comparison.operators
    if operators:
        return f"{_change(each)}, in " + ", ".join(f"{one.op} {one.delta_ms:+.3g} ms" for one in operators[:3])
    if each.comparison.by == "pairs" and each.result.case.provider in NVIDIA_PROVIDERS:
        return f"{_change(each)}; ONNX Runtime's profile can't give a GPU's time to operators"
    return _change(each) + ("" if operators is None else "; no operator accounts for it")


def _lost_gains(cases: Sequence[Compared], build_id: str | None, threshold: float) -> Iterator[Finding]:
    """A faster build that nobody accepted leaves room for a later one to fall back unnoticed."""
    lost: dict[int, list[Compared]] = {}
    for each in cases:
        result, baseline = each.result, each.baseline
        if not baseline or result.speed == "slower":
            continue
        if baseline.build.id == build_id:  # Whatever the night's noise, that build is as fast as itself.
            ratio = low = 1.0
        else:
            ratio, low = result.ratio or 0, min(result.ratio_interval or [0])
        gains = [
            point.run
            for point in series_of(baseline, result)
            if (point.baseline_run, point.speed, point.compared_by) == (baseline.run, "faster", "pairs")
            and low > (point.ratio_high or 1)
            and ratio > (point.ratio or 1) * (1 + threshold)
        ]
        if gains:
            lost.setdefault(gains[-1], []).append(each)
    for run, losers in lost.items():
        message = f"The build of run {run} was faster than the baseline, and this one has lost that gain."
        fix = f"To see why: ortwatch compare {run} last"
        yield Finding("gain-lost", "warning", message, fix, _titles(losers))


def _host_changed(cases: Sequence[Compared]) -> Iterator[Finding]:
    """Pairs cancel a slower host, so the baseline build's times are held against its own earlier ones."""
    hosts: dict[str | None, list[tuple[float, bool, Compared]]] = {}
    for each in cases:
        points = series_of(each.baseline, each.result) if each.baseline else []
        if each.baseline and each.result.baseline_p50_ms and (times := baseline_times(each.baseline, points)):
            ratio, (noise, degrees) = each.result.baseline_p50_ms / median(times), noise_of(points)
            limit = max(_HOST_CHANGE, 4 * noise) if degrees >= 4 else _HOST_CHANGE_WITH_NO_HISTORY
            hosts.setdefault(each.result.hardware, []).append((ratio, max(ratio, 1 / ratio) > 1 + limit, each))
    for hardware, seen in hosts.items():
        moved = [(ratio, each) for ratio, beyond, each in seen if beyond]
        if len(moved) > len(seen) / 2:
            change = median(ratio for ratio, _ in moved) - 1
            message = f"The baseline's own build takes {change:+.0%} time on {hardware}, against its earlier runs."
            fix = "That is the host and not the build: check its load, driver, power limit and cooling."
            yield Finding("host-changed", "warning", message, fix, _titles([each for _, each in moved]))
