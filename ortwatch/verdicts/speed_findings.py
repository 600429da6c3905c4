"""Write a run's findings about speed: one for all the cases that it applies to."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ortwatch.records.baseline import Compared
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import Finding, Severity
from ortwatch.records.metric import as_change
from ortwatch.records.suite import SpeedSettings
from ortwatch.verdicts.series import MUCH_SLOWER
from ortwatch.verdicts.speed import is_bounded

_MOST_LINES = 6
_TICK_MS = 10
"""The kernel counts other threads' CPU time only this often, which is too coarse for shorter calls."""
_HOW = {
    "pairs": "Both builds were timed in turns.",
    "history": "This is the weaker test, from earlier runs: it was measured again, but a slower host looks the same.",
}
_FROM_HISTORY = Finding(
    "judged-from-history",
    "info",
    "With no other build to start, speed was judged from earlier runs. That weaker test misses small changes.",
)
Line = Callable[[Compared], str]


def speed_findings(
    cases: Sequence[Compared], settings: SpeedSettings, accept: str | None
) -> Iterator[tuple[Finding, list[Compared]]]:
    """Yield each finding with its cases. `accept` is None when the run mustn't be accepted for its speed."""
    groups: dict[tuple[Finding, Line | None], list[Compared]] = {}
    for case in cases:
        for key in _about(case, settings, accept):
            groups.setdefault(key, []).append(case)
    for (finding, line), group in groups.items():
        count = "1 case is" if len(group) == 1 else f"{len(group)} cases are"
        message = f"{count} {finding.message}\n{_lines(group, line)}" if line else finding.message
        yield replace(finding, message=message).about(case.result.case for case in group), group


def _about(case: Compared, settings: SpeedSettings, accept: str | None) -> Iterator[tuple[Finding, Line | None]]:
    """Yield a case's findings about speed. One with a line for each case gets their count before its message."""
    result, comparison = case.result, case.comparison
    severity: Severity = "error" if settings.gates(result.case.provider) else "warning"
    if comparison.host_ratio:
        message = "at least twice as slow as before in the baseline's own build, also in fresh processes."
        fix = "That is the host: check its load, driver, power limit and cooling." + _or("that is normal now", accept)
        yield Finding("host-slower", severity, message, fix), _host_slowdown
    if result.speed == "slower":
        message = f"slower on {result.case.provider}. {_HOW[comparison.by or 'history']}"
        fix = "Undo what changed." + _or("the cost is worth it", accept)
        yield Finding("slower", severity, message, fix), _slowdown
    elif result.speed == "faster":
        yield Finding("faster", "info", "faster.", accept and f"To hold later builds to this speed: {accept}"), _change
    elif result.speed == "same" and comparison.by == "history":
        yield _FROM_HISTORY, None
    elif result.speed == "inconclusive" and not (comparison.host_ratio and comparison.same_build):
        yield _inconclusive(case, settings, severity, accept)


def _inconclusive(
    case: Compared, settings: SpeedSettings, severity: Severity, accept: str | None
) -> tuple[Finding, Line | None]:
    result, estimate = case.result, case.comparison.estimate
    if not estimate.checkable:
        return Finding("speed-inconclusive", "warning", f"Speed can't be checked: {estimate.reason}."), None
    if is_bounded(result, settings):
        message = f"within the margin of {settings.margin:.0%}, though not shown to be as fast: {estimate.reason}."
        return Finding("speed-inconclusive", "warning", message), _change
    if case.comparison.by == "pairs":
        fix = "Raise `budget` in the suite's [speed] table, or measure on a quieter machine."
    else:
        fix = "Time it beside the earlier build: ortwatch run … --against TARGET"
        if (result.ratio or 1) >= MUCH_SLOWER:
            fix = f"It seems far slower, so undo what changed.\n{fix}" + _or("the cost is worth it", accept)
        else:
            fix += _or("this build is known to be good", accept)
    message = f"not shown to be within {settings.margin:.0%} of the reference's speed: {estimate.reason}."
    return Finding("speed-inconclusive", severity, message, fix), _change


def _or(condition: str, accept: str | None) -> str:
    return f"\nOr, if {condition}: {accept}" if accept else ""


def _lines(cases: Sequence[Compared], line: Line) -> str:
    ordered = sorted(cases, key=lambda case: -abs((case.result.ratio or 1) - 1))
    more = [f"- and {len(cases) - _MOST_LINES} more"] if len(cases) > _MOST_LINES else []
    return "\n".join([*(f"- {line(case)}" for case in ordered[:_MOST_LINES]), *more])


def _change(case: Compared) -> str:
    result, median_ratio = case.result, case.comparison.estimate.median_ratio
    ratio = f": {as_change(result.ratio, 1)}" if result.ratio else ""
    interval = " to ".join(as_change(end, 1) for end in result.ratio_interval or ())
    of_mean = f" for the mean call, and {as_change(median_ratio, 1)} for the median" if median_ratio else ""
    return f"{result.case.title}{ratio}" + (f" ({interval})" if interval else "") + of_mean


def _host_slowdown(case: Compared) -> str:
    return f"{case.result.case.title}: {case.comparison.host_ratio:.1f} times"


def _slowdown(case: Compared) -> str:
    result, estimate, operators = case.result, case.comparison.estimate, case.comparison.operators
    parts = [_change(case)]
    if operators:
        parts[0] += ", in " + ", ".join(f"{one.op} {one.delta_ms:+.3g} ms" for one in operators[:3])
    elif operators is not None:
        parts.append("no operator accounts for it")
    if operators is not None and result.case.provider == "cuda":
        parts[-1] += " (by a profile with blocking launches, which is untried on a GPU)"
    elif case.comparison.by == "pairs" and result.device_share and result.case.provider in NVIDIA_PROVIDERS:
        parts.append("ONNX Runtime's profile can't give this time on the GPU to operators")
    if estimate.median_ratio and result.samples and result.p50_ms:
        parts.append(f"the slowest call took {max(array('f', result.samples)) / result.p50_ms:.1f} times the median")
    if estimate.cpu_ratio and result.cpu_ms and (result.case.threads == 1 or result.cpu_ms > _TICK_MS):
        parts.append(f"CPU time {as_change(estimate.cpu_ratio)}")
    return "; ".join(parts)
