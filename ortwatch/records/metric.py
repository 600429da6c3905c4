"""The figures that a trend can follow."""

from typing import NamedTuple


class Metric(NamedTuple):
    field: str
    """Of a result."""
    unit: str
    more: str
    less: str


METRICS = {
    "p50": Metric("p50_ms", "ms", "slower", "faster"),
    "p99": Metric("p99_ms", "ms", "slower", "faster"),
    "throughput": Metric("items_per_s", "items/s", "faster", "slower"),
    "load": Metric("load_ms", "ms", "slower", "faster"),
    "memory": Metric("host_mb", "MB", "larger", "smaller"),
    "gpu-memory": Metric("gpu_mb", "MB", "larger", "smaller"),
}
