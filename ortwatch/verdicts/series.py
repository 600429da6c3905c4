"""Judge speed from earlier runs alone, which is the weaker test, and notice lost gains and changed hosts."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from statistics import fmean, median

import numpy as np

from ortwatch.records.baseline import Baseline, Compared, Estimate, Point
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result
from ortwatch.records.suite import SpeedSettings
from ortwatch.verdicts.speed import FALSE_ALARMS, FALSE_PASSES, classify

FEWEST_RUNS = 5
ANCHOR_RUNS = 10
"""The baseline's level comes from its first runs only, so that it doesn't follow a slow drift."""
NOISE_RUNS = 40
MUCH_SLOWER = 2
"""The same build never passes when it takes this many times as long as it did."""
_NEAR = 1.5
"""Only times under this many times the first one can join the baseline's level."""
LEAST_NOISE = 0.01
"""A few runs in a row can agree more closely than any two nights will."""
_HOST_CHANGE = 0.1
_HOST_CHANGE_WITH_NO_HISTORY = 0.5


def series_of(baseline: Baseline, result: Result) -> list[Point]:
    """Return a result's earlier timings. They are by the steady clock if it and its baseline have that."""
    same = (result.hardware, result.model_hash, result.inputs_hash)
    points = [point for point in baseline.points if (point.hardware, point.model_hash, point.inputs_hash) == same]
    if not (baseline.result.steady_ms and result.steady_ms):
        return points
    return [
        replace(point, p50_ms=ms, baseline_p50_ms=_reference_ms(point, ms))
        for point in points
        if (ms := point.steady_ms)
    ]


def _reference_ms(point: Point, ms: float) -> float | None:
    """Return the reference's time in a paired run. With another verdict, the ratio may be that of the mean call."""
    return ms / point.ratio if point.baseline_p50_ms and point.ratio and point.speed in ("same", "faster") else None


def _time_of(baseline: Baseline, result: Result) -> float | None:
    """Return a result's time by the clock of its series."""
    return (baseline.result.steady_ms and result.steady_ms) or result.p50_ms


def baseline_times(baseline: Baseline, points: Sequence[Point]) -> list[float]:
    """Return the baseline build's first timings in a series, from its own runs and as the reference of a pair."""
    times = []
    later = {point.run for point in dropwhile(lambda point: point.run != baseline.run, baseline.points)}
    for point in points:
        same_build = point.compared_by == "identity" or point.build_id == baseline.build.id
        if point.run == baseline.run or (point.run in later and same_build and point.speed in ("same", "faster")):
            times.append(point.p50_ms)
        elif point.baseline_run == baseline.run and point.baseline_p50_ms:
            times.append(point.baseline_p50_ms)
    return [ms for ms in times if ms < _NEAR * times[0]][:ANCHOR_RUNS]


def noise_of(points: Sequence[Point]) -> tuple[float, int]:
    """Return the deviation of log times among runs of one build, and its degrees of freedom.

    Spikes count in full: it is they that would raise false alarms. Runs that were called slower or faster don't.
    """
    by_build: dict[object, list[float]] = {}
    by_baseline: dict[object, list[float]] = {}
    for point in points[-NOISE_RUNS:]:
        era = point.baseline_run or point.run
        if ms := point.baseline_p50_ms or (None if point.speed in ("slower", "faster") else point.p50_ms):
            by_build.setdefault(era if point.baseline_p50_ms else (era, point.build_id), []).append(math.log(ms))
            by_baseline.setdefault(era, []).append(math.log(ms))
    # Steps between builds are no noise. Only where hardly a build ran twice is there nothing else to go by.
    noise, degrees = _pooled(by_build.values())
    return (noise, degrees) if degrees >= FEWEST_RUNS - 1 else _pooled(by_baseline.values())


def _pooled(groups: Collection[list[float]]) -> tuple[float, int]:
    degrees = sum(len(logs) - 1 for logs in groups)
    squares = sum((log - fmean(logs)) ** 2 for logs in groups for log in logs)
    return max(math.sqrt(squares / max(degrees, 1)), LEAST_NOISE), degrees


def judge_series(baseline: Baseline, result: Result, cases: int, threshold: float) -> Estimate:
    """Compare another build's time with the baseline's earlier times, by the same interval as pairs get."""
    points = series_of(baseline, result)
    times = baseline_times(baseline, points)
    if not times or not (ms := _time_of(baseline, result)):
        return Estimate("inconclusive", reason="the baseline was never timed with these files on this hardware")
    ratio = ms / median(times)
    noise, degrees = noise_of(points)
    if degrees < FEWEST_RUNS - 1:
        return Estimate("inconclusive", ratio, reason=f"it takes {FEWEST_RUNS} runs to learn this hardware's noise")
    # The variance of a median of n normal values is about pi / 2n of one value's.
    error = noise * math.sqrt(1 + math.pi / 2 / len(times))
    estimate = classify(math.log(ratio), error, degrees, FALSE_ALARMS / cases, FALSE_PASSES, threshold)
    if estimate.speed != "inconclusive":
        return estimate
    return replace(estimate, reason="runs on different days vary too much to tell")


def host_slowdown(baseline: Baseline, result: Result, settings: SpeedSettings) -> float | None:
    """Return how many times slower than before the baseline's own build is, if that is twice or more.

    A busy host delays some calls and a slower one delays them all, so the fastest call must have slowed too.
    """
    times, stored = baseline_times(baseline, series_of(baseline, result)), baseline.on_inputs(result.inputs_hash)
    if not times or not (ms := _time_of(baseline, result)):
        return None
    level = median(times)
    if ms < max(MUCH_SLOWER * level, level + settings.floor_us / 1000):
        return None
    if (
        stored.samples
        and stored.hardware == result.hardware
        and _fastest(result) < _NEAR * min(_fastest(stored), level)
    ):
        return None
    return ms / level


def _fastest(result: Result) -> float:
    return float(np.frombuffer(result.samples, "<f4").min(initial=result.p50_ms or 0))


def lost_gains(cases: Sequence[Compared], threshold: float) -> Iterator[Finding]:
    """Warn when a build has lost the gain of a faster one that nobody accepted, which the baseline can't show."""
    lost: dict[int, list[Compared]] = {}
    for case in cases:
        result, baseline = case.result, case.baseline
        if not baseline or result.speed == "slower":
            continue
        if case.comparison.same_build or case.comparison.by == "identity":  # The same bytes are as fast as themselves.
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
            lost.setdefault(gains[-1], []).append(case)
    for run, losers in lost.items():
        message = f"The build of run {run} was faster than the baseline, and this one has lost that gain."
        fix = f"To see why: ortwatch compare {run} last"
        yield Finding("gain-lost", "warning", message, fix).about(loser.result.case for loser in losers)


def host_changed(cases: Sequence[Compared]) -> Iterator[Finding]:
    """Compare the baseline build's times with its earlier ones, since pairs and identity can't see a slower host."""
    hosts: dict[str | None, list[tuple[float, bool, Compared]]] = {}
    for case in cases:
        points = series_of(case.baseline, case.result) if case.baseline else []
        its_own = case.result if case.comparison.same_build else case.comparison.other
        ms = _time_of(case.baseline, its_own) if case.baseline and its_own else None
        times = baseline_times(case.baseline, points) if case.baseline else []
        if ms and times and not case.comparison.host_ratio:
            ratio, (noise, degrees) = ms / median(times), noise_of(points)
            limit = max(_HOST_CHANGE, 4 * noise) if degrees >= FEWEST_RUNS - 1 else _HOST_CHANGE_WITH_NO_HISTORY
            hosts.setdefault(case.result.hardware, []).append((ratio, max(ratio, 1 / ratio) > 1 + limit, case))
    for hardware, seen in hosts.items():
        moved = [(ratio, case) for ratio, beyond, case in seen if beyond]
        if len(moved) > len(seen) / 2:
            change = median(ratio for ratio, _ in moved) - 1
            amount = f"{abs(change):.0%} {'more' if change > 0 else 'less'}"
            message = f"The baseline's own build takes {amount} time on {hardware} than in its earlier runs."
            fix = "That is the host and not the build: check its load, driver, power limit and cooling."
            yield Finding("host-changed", "warning", message, fix).about(case.result.case for _, case in moved)
