"""Check that an imported entry has the properties of a measured one, on which later commands rely."""

import json
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError, create_model

from ortwatch.records.measurement import Allowance
from ortwatch.records.metric import METRICS
from ortwatch.records.suite import Tolerance
from ortwatch.runners.registry import runner_for
from ortwatch.transfer.records import PortableDecision, PortableEntry, PortableRun, Sketch
from ortwatch.verdicts.sketch import compare_generated_parts, compare_sketches

_Name = Annotated[str, Field(min_length=1)]
_Count = Annotated[int, Field(gt=0, lt=10**9)]
_Time = Annotated[AwareDatetime, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(2200, 1, 1, tzinfo=UTC))]
_Figure = Annotated[float, Field(ge=1e-15, le=1e15)]
"""The ratio of any two figures in this range is finite."""
_FIGURES: dict[str, Any] = {
    name: (_Figure | Annotated[float, Field(ge=0, le=0)] | None if metric.may_be_zero else _Figure | None, ...)
    for name, metric in METRICS.items()
}


class _Case(BaseModel):
    model: _Name
    provider: _Name
    batch: _Count
    concurrency: _Count
    threads: Annotated[int, Field(ge=0, lt=10**9)] | None


class _Result(BaseModel):
    case: _Case
    ratio: _Figure | None
    ratio_interval: tuple[_Figure, _Figure] | None
    baseline_p50_ms: _Figure | None
    device_share: Annotated[float, Field(ge=0, le=1)] | None
    max_abs_error: Annotated[float, Field(ge=0)] | None


_ResultWithFigures = create_model("_ResultWithFigures", __base__=_Result, **_FIGURES)


class _Settings(BaseModel):
    against: dict[str, Any] | Literal[""] | None = None
    paths: dict[str, Annotated[list[str], Field(min_length=1, max_length=2)]] = Field(default_factory=dict)
    half_weights: list[str] = Field(default_factory=list)


class _Run(BaseModel):
    uuid: _Name
    track: _Name
    number: _Count | None
    started: _Time
    finished: _Time
    settings: _Settings


class _Decision(BaseModel):
    time: _Time


def flaw_in(entry: PortableEntry) -> str | None:
    """Describe the first thing that is wrong with an entry, if anything is."""
    match entry:
        case Sketch():
            return None if _is_readable(entry.data) else "these stored outputs can't be read"
        case PortableRun():
            return next(_of_run(entry), None)
        case PortableDecision():
            return next(_of_decision(entry), None)


def _violations(model: type[BaseModel], record: object, prefix: str = "") -> Iterator[str]:
    try:
        model.model_validate(record, from_attributes=True)
    except ValidationError as error:
        detail = error.errors()[0]
        field = ".".join(part for part in map(str, detail["loc"]) if part.isidentifier())
        yield f"{prefix}{field} can't be {detail['input']!s:.60} ({detail['msg'][0].lower()}{detail['msg'][1:]})"


def _is_readable(sketch: bytes) -> bool:
    try:
        for compare in (compare_sketches, compare_generated_parts):
            compare(sketch, sketch, Allowance(Tolerance(), 0, 0))
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return False
    return True


def _of_run(portable: PortableRun) -> Iterator[str]:
    run = portable.run
    yield from _violations(_Run, run, "the run's ")
    try:
        json.dumps(run.settings, allow_nan=False)
    except ValueError:
        yield "the settings hold a number that isn't finite"
    if len(portable.outputs) != len(run.results):
        yield f"the run has {len(run.results)} results, and outputs for {len(portable.outputs)}"
    seen = set()
    for result, outputs in zip(run.results, portable.outputs, strict=False):
        where = f"in {result.case.title}, "
        if (key := result.case.key) in seen:
            yield f"the run has {result.case.title} twice"
        seen.add(key)
        yield from _violations(_ResultWithFigures, result, where)
        if result.ratio_interval and result.ratio_interval[0] > result.ratio_interval[1]:
            yield f"{where}the ratio's interval can't be {result.ratio_interval}"
        if len(result.samples) % 4:
            yield f"{where}the samples are cut short"
        if result.status != "ok" and result.passed:
            yield f"{where}a case that didn't run can't have passed"
        if result.status == "ok" and result.p50_ms is None and runner_for(run.target).takes_turns:
            yield f"{where}p50_ms is missing"
        if result.status == "ok" and outputs and result.device_share is None:
            yield f"{where}device_share is missing"


def _of_decision(portable: PortableDecision) -> Iterator[str]:
    action = portable.decision.action
    yield from _violations(_Decision, portable.decision)
    # A `retire` without a case is about the run's track.
    if action != "retire" and (portable.case is None) != (action in ("exclude", "include")):
        yield f"a decision to {action} is about {'a whole run' if portable.case else 'a case, and names none'}"
    if portable.case:
        yield from _violations(_Case, portable.case)
