"""What a run has to say about speed: one finding for all the cases that it applies to."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from ortwatch.records.baseline import Compared
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result
from ortwatch.records.suite import SpeedSettings

K = TypeVar("K", bound=Hashable)
_MOST_LINES = 6
_HOW = {
    "pairs": "Both builds were timed in turns.",
    "history": "This is the weaker test, from earlier runs: it was measured again, but a slower host looks the same.",
}


def is_gated(result: Result, settings: SpeedSettings) -> bool:
    return settings.gate is None or result.case.provider in settings.gate


def speed_findings(cases: Sequence[Compared], settings: SpeedSettings, accept: str) -> Iterator[Finding]:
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
            "history": f"Compare by --against, or let more runs gather. To start from this run: {accept}",
        }
        yield Finding(
            "speed-inconclusive", "warning", f"Speed is inconclusive: {reason}.", fixes.get(by or ""), _titles(unsure)
        )
    if by_history := [each for each in cases if each.comparison.by == "history" and each.result.speed == "same"]:
        message = (
            "With no other build to start, speed was judged from earlier runs. That weaker test misses small changes."
        )
        yield Finding("judged-from-history", "info", message, cases=_titles(by_history))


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
