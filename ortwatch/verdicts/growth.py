"""Judge memory, load time and first-inference time."""

from collections.abc import Iterator, Sequence

from ortwatch.records.baseline import Growth
from ortwatch.records.finding import Finding
from ortwatch.records.metric import METRICS
from ortwatch.records.run import Result
from ortwatch.verdicts.soak import COST_CODES

_LIMITS = {name: metric.limit for name, metric in METRICS.items() if metric.limit}
GROWTH_CODES = frozenset(limit.code for limit in _LIMITS.values()) | COST_CODES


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
    message = f"{result.case.model} {limit.wording} on {result.case.provider}."
    evidence = f"{growth.before:,.0f} to {growth.after:,.0f} {METRICS[growth.field].unit}, confirmed in fresh processes"
    if not growth.of_build:
        fix = "Check that your service's start-up time and memory limit still allow for it."
        return Finding(limit.code, "warning", f"{message} The build isn't the cause.", fix, evidence=evidence)
    fix = f"Undo what changed, or if your service can afford it: {accept}" if accept else "Undo what changed."
    if result.case.provider == "tensorrt" and METRICS[growth.field].unit == "ms":
        fix = f"If the image ships TensorRT engines, check that they are there and fit this TensorRT and GPU.\n{fix}"
    return Finding(limit.code, "error", message, fix, evidence=evidence)
