"""Judge memory, load time and first-inference time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ortwatch.records.baseline import Growth
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result


class _Limit(NamedTuple):
    """A figure has grown when it exceeds both this factor and this amount."""

    code: str
    wording: str
    unit: str
    factor: float
    amount: float


_LIMITS = {
    "load_ms": _Limit("load-slower", "takes much longer to load", "ms", 2.0, 250),
    "first_ms": _Limit("first-inference-slower", "takes much longer over its first inference", "ms", 3.0, 250),
    "host_mb": _Limit("memory-grew", "needs much more host memory", "MB", 1.3, 100),
    "gpu_mb": _Limit("memory-grew", "needs much more GPU memory", "MB", 1.3, 100),
}


GROWTH_CODES = frozenset(limit.code for limit in _LIMITS.values())


def grown(results: Sequence[Result], references: Sequence[Result], of_build: bool) -> Iterator[Growth]:
    """Compare several measurements of a case with several of its reference.

    Other work on the host only ever adds to a figure, so each side's smallest counts.
    """
    if (results[0].hardware, results[0].together) != (references[0].hardware, references[0].together):
        return
    for field, limit in _LIMITS.items():
        after, before = (_smallest(side, field) for side in (results, references))
        if after and before and after > max(before * limit.factor, before + limit.amount):
            yield Growth(field, before, after, of_build)


def _smallest(results: Sequence[Result], field: str) -> float | None:
    return min(filter(None, (getattr(result, field) for result in results)), default=None)


def growth_finding(result: Result, growth: Growth, accept: str | None) -> Finding:
    limit = _LIMITS[growth.field]
    code = limit.code
    message = f"{result.case.model} {limit.wording} on {result.case.provider}."
    evidence = f"{growth.before:,.0f} to {growth.after:,.0f} {limit.unit}, confirmed in fresh processes"
    if not growth.of_build:
        fix = "Check that your service's start-up time and memory limit still allow for it."
        return Finding(code, "warning", f"{message} The build isn't the cause.", fix, evidence=evidence)
    fix = f"Undo what changed, or if your service can afford it: {accept}" if accept else "Undo what changed."
    return Finding(code, "error", message, fix, evidence=evidence)
