"""Hold a result to its suite's `[limits]`, which need no baseline."""

from collections.abc import Iterator, Mapping

from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import Finding
from ortwatch.records.metric import METRICS
from ortwatch.records.run import Result


def excess(result: Result, limits: Mapping[str, float]) -> dict[str, float]:
    """Return each figure that is past its limit. The limit of a rate is the least that it may be."""
    figures = {name: value for name in limits if (value := getattr(result, name)) is not None}
    return {
        name: value
        for name, value in figures.items()
        if (value < limits[name] if METRICS[name].more == "faster" else value > limits[name])
    }


def limit_findings(result: Result, limits: Mapping[str, float]) -> Iterator[Finding]:
    model = result.case.model
    for name, value in excess(result, limits).items():
        side = "under" if value < limits[name] else "over"
        message = f"{name} of {model} is {side} its limit of {limits[name]:g}."
        fix = "If the limit no longer applies, change it under [limits]."
        yield Finding("over-limit", "error", message, fix, evidence=f"{result.case.title}: {value:.4g}")
    for name in limits:
        if getattr(result, name) is None and (name != "gpu_mb" or result.case.provider in NVIDIA_PROVIDERS):
            message = f"{name} of {model} has a limit, and can't be measured in this target."
            yield Finding("limit-unchecked", "error", message, "Remove that limit, or use another target.")
