"""Define the metrics: the figures that are measured of every case.

The history's columns, the JSON, the exports, the trends, the report and the growth check all follow from `Figures`.
"""

from dataclasses import dataclass, fields, replace
from typing import Annotated, get_args


@dataclass(frozen=True)
class GrowthLimit:
    """A figure has grown too much when it exceeds its reference by both this factor and this amount."""

    factor: float
    amount: float
    code: str
    """The code of the finding."""
    wording: str
    """What the finding says about the model."""


@dataclass(frozen=True)
class Metric:
    title: str
    """Its name on the HTML page."""
    unit: str
    more: str = "slower"
    less: str = "faster"
    from_samples: bool = False
    """Whether it is computed from the timed samples, and so is replaced when a case is timed again."""
    may_be_zero: bool = False
    trend: str | None = None
    """Its name in `trend --metric`, if it has one."""
    page_digits: int = 3
    """The fewest significant digits that the HTML page keeps."""
    limit: GrowthLimit | None = None
    field: str = ""
    """Its name in a result, in the history, in the JSON and in exports. `METRICS` fills this in."""


SAMPLES_FOR = {"p90_ms": 44, "p99_ms": 460}
"""With fewer, there is over a 1% chance that no sample lies beyond the percentile."""
_MULTIPLE = 3
_LOAD = GrowthLimit(2.0, 250, "load-slower", "takes much longer to load")
_FIRST = GrowthLimit(3.0, 250, "first-inference-slower", "takes much longer over its first inference")
_HOST = GrowthLimit(1.3, 100, "memory-grew", "needs much more host memory")
_GPU = GrowthLimit(1.3, 100, "memory-grew", "needs much more GPU memory")


@dataclass(frozen=True)
class Figures:
    """The table of metrics, and the part of a result that holds their values. A new metric goes at the end."""

    load_ms: Annotated[float | None, Metric("Load time", "ms", may_be_zero=True, trend="load", limit=_LOAD)] = None
    first_ms: Annotated[float | None, Metric("First call", "ms", may_be_zero=True, limit=_FIRST)] = None
    p50_ms: Annotated[float | None, Metric("Median", "ms", from_samples=True, trend="p50", page_digits=5)] = None
    p90_ms: Annotated[float | None, Metric("p90", "ms", from_samples=True)] = None
    p99_ms: Annotated[float | None, Metric("p99", "ms", from_samples=True, trend="p99")] = None
    spread: Annotated[
        float | None, Metric("Spread", "", "larger", "smaller", from_samples=True, may_be_zero=True, page_digits=2)
    ] = None
    """The interquartile range, as a share of the median."""
    items_per_s: Annotated[
        float | None, Metric("Throughput", "items/s", "faster", "slower", from_samples=True, trend="throughput")
    ] = None
    host_mb: Annotated[
        float | None, Metric("Host memory", "MB", "larger", "smaller", may_be_zero=True, trend="memory", limit=_HOST)
    ] = None
    gpu_mb: Annotated[
        float | None, Metric("GPU memory", "MB", "larger", "smaller", may_be_zero=True, trend="gpu-memory", limit=_GPU)
    ] = None
    steady_ms: Annotated[float | None, Metric("Steady median", "ms", from_samples=True)] = None
    """The median call, less the time that it waited for a CPU because of other work."""
    cpu_ms: Annotated[float | None, Metric("CPU time", "ms", from_samples=True, may_be_zero=True)] = None
    """The CPU time of the mean call, in all threads."""


def as_change(ratio: float, decimals: int = 0) -> str:
    """Format a ratio as a change in percent, or a large one as a multiple, such as `470 times`."""
    if ratio >= _MULTIPLE:
        return f"{float(f'{ratio:.2g}'):,.{int(ratio < 9.95)}f} times"
    return f"{ratio - 1:+z.{decimals}%}"


METRICS: dict[str, Metric] = {
    figure.name: replace(get_args(figure.type)[1], field=figure.name) for figure in fields(Figures)
}
"""Every metric, by its field."""
TIMES_FIRST = sorted(METRICS.values(), key=lambda metric: not metric.from_samples)
TREND_METRICS = {metric.trend: metric for metric in TIMES_FIRST if metric.trend}
