"""Results in the groups that are shown together, and the totals of models that were loaded together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ortwatch.records.run import Result


@dataclass(frozen=True)
class Total:
    suite: str
    provider: str
    batch: int
    mode: str
    load_ms: float
    p50_ms: float
    """One batch through every model, in turn."""
    host_mb: float | None
    gpu_mb: float | None


def groups(results: Sequence[Result]) -> list[list[Result]]:
    """By suite, provider, batch and mode. Suites of a single model share their groups."""
    models = Counter(suite for suite, _ in {(result.case.suite, result.case.model) for result in results})
    grouped: dict[tuple[str, str, int, str], list[Result]] = {}
    for result in results:
        case = result.case
        alone = models[case.suite] == 1 and case.suite == case.model
        grouped.setdefault(("" if alone else case.suite, case.provider, case.batch, case.mode), []).append(result)
    return list(grouped.values())


def total(group: Sequence[Result], results: Sequence[Result]) -> Total | None:
    """None unless all the suite's models ran, and together: a total with one missing would look like a gain."""
    case = group[0].case
    models = {result.case.model for result in results if result.case.suite == case.suite}
    if not 1 < len(group) == len(models) or not all(result.together and result.status == "ok" for result in group):
        return None
    return Total(
        case.suite,
        case.provider,
        case.batch,
        case.mode,
        load_ms=sum(result.load_ms or 0 for result in group),
        p50_ms=sum(result.p50_ms or 0 for result in group),
        host_mb=max((result.host_mb for result in group if result.host_mb), default=None),
        gpu_mb=max((result.gpu_mb for result in group if result.gpu_mb), default=None),
    )
