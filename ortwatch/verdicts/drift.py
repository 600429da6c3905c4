"""What a comparison with the baseline alone can't see: a gain that was lost, and a host that changed."""

from collections.abc import Iterator, Sequence
from statistics import median

from ortwatch.records.baseline import Compared
from ortwatch.records.finding import Finding
from ortwatch.verdicts.series import FEWEST_RUNS, baseline_times, noise_of, series_of

_HOST_CHANGE = 0.1
_HOST_CHANGE_WITH_NO_HISTORY = 0.5


def lost_gains(cases: Sequence[Compared], threshold: float) -> Iterator[Finding]:
    """A faster build that nobody accepted leaves room for a later one to fall back unnoticed."""
    lost: dict[int, list[Compared]] = {}
    for each in cases:
        result, baseline = each.result, each.baseline
        if not baseline or result.speed == "slower":
            continue
        if each.comparison.same_build:  # Whatever the night's noise, that build is as fast as itself.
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
        yield Finding("gain-lost", "warning", message, fix, tuple(each.result.case.title for each in losers))


def host_changed(cases: Sequence[Compared]) -> Iterator[Finding]:
    """Pairs and identity can't see a slower host, so compare the baseline build's times with its earlier ones."""
    hosts: dict[str | None, list[tuple[float, bool, Compared]]] = {}
    for each in cases:
        points = series_of(each.baseline, each.result) if each.baseline else []
        ms = each.result.p50_ms if each.comparison.same_build else each.result.baseline_p50_ms
        times = baseline_times(each.baseline, points) if each.baseline else []
        if ms and times and not each.comparison.host_ratio:
            ratio, (noise, degrees) = ms / median(times), noise_of(points)
            limit = max(_HOST_CHANGE, 4 * noise) if degrees >= FEWEST_RUNS - 1 else _HOST_CHANGE_WITH_NO_HISTORY
            hosts.setdefault(each.result.hardware, []).append((ratio, max(ratio, 1 / ratio) > 1 + limit, each))
    for hardware, seen in hosts.items():
        moved = [(ratio, each) for ratio, beyond, each in seen if beyond]
        if len(moved) > len(seen) / 2:
            change = median(ratio for ratio, _ in moved) - 1
            amount = f"{abs(change):.0%} {'more' if change > 0 else 'less'}"
            message = f"The baseline's own build takes {amount} time on {hardware} than in its earlier runs."
            fix = "That is the host and not the build: check its load, driver, power limit and cooling."
            yield Finding("host-changed", "warning", message, fix, tuple(each.result.case.title for _, each in moved))
