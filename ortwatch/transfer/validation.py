"""What is true of every run that we measure, and that later commands rely on. A run from a file is held to it."""

import json
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime

from ortwatch.records.case import Case
from ortwatch.records.measurement import Allowance
from ortwatch.records.run import Result
from ortwatch.records.serial import record_of
from ortwatch.records.suite import Tolerance
from ortwatch.targets.container.trtexec import FLAGS_OPTION
from ortwatch.transfer.records import PortableDecision, PortableEntry, PortableRun, Sketch
from ortwatch.verdicts.sketch import compare_sketches

_LARGEST_INTEGER = 10**9 - 1
_LEAST, _MOST = 1e-15, 1e15
"""A ratio of any two figures in this range is finite."""
_POSITIVE = ("p50_ms", "p90_ms", "p99_ms", "items_per_s", "ratio", "baseline_p50_ms")
_POSITIVE_OR_ZERO = ("load_ms", "first_ms", "spread", "host_mb", "gpu_mb")
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


def flaw_in(entry: PortableEntry) -> str | None:
    match entry:
        case Sketch():
            return None if _is_readable(entry.data) else "these stored outputs can't be read"
        case PortableRun():
            return next(_of_run(entry), None)
        case PortableDecision():
            return next(_of_decision(entry), None)


def _is_readable(sketch: bytes) -> bool:
    try:
        compare_sketches(sketch, sketch, Allowance(Tolerance(), 0, 0))
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return False
    return True


def _of_run(portable: PortableRun) -> Iterator[str]:
    run = portable.run
    yield from _of_time(run.started)
    yield from _of_time(run.finished)
    if not run.uuid or not run.track:
        yield "the run has no UUID or no track"
    if run.number is not None and not 0 < run.number <= _LARGEST_INTEGER:
        yield f"{run.number} can't be a run's number"
    if not isinstance(run.settings.get("against") or {}, dict):
        yield "settings.against isn't an object"
    try:
        record_of(dict[str, tuple[str] | tuple[str, str]], run.settings.get("paths", {}))
    except ValueError:
        yield "settings.paths doesn't hold each model's files"
    try:
        json.dumps(run.settings, allow_nan=False)
    except ValueError:
        yield "the settings hold a number that isn't finite"
    if len(portable.outputs) != len(run.results):
        yield f"the run has {len(run.results)} results, and outputs for {len(portable.outputs)}"
    seen = set()
    for result, outputs in zip(run.results, portable.outputs, strict=False):
        if (key := result.case.key) in seen:
            yield f"the run has {result.case.title} twice"
        seen.add(key)
        for flaw in (*_of_case(result.case), *_of_result(result, outputs)):
            yield f"in {result.case.title}, {flaw}"


def _of_result(result: Result, outputs: str | None) -> Iterator[str]:
    figures = vars(result)
    for name in (*_POSITIVE, *_POSITIVE_OR_ZERO):
        value = figures[name]
        if value is not None and not _LEAST <= value <= _MOST and (value or name in _POSITIVE):
            yield f"{name} can't be {value:g}"
    if result.ratio_interval and not _LEAST <= result.ratio_interval[0] <= result.ratio_interval[1] <= _MOST:
        yield f"the ratio's interval can't be {result.ratio_interval}"
    if not 0 <= (result.device_share or 0) <= 1:
        yield f"device_share can't be {result.device_share:g}"
    if (result.max_abs_error or 0) < 0:
        yield f"max_abs_error can't be {result.max_abs_error:g}"
    if len(result.samples) % 4:
        yield "the samples are cut short"
    if result.status != "ok" and result.passed:
        yield "a case that didn't run can't have passed"
    if result.status == "ok" and result.p50_ms is None and FLAGS_OPTION not in result.case.options:
        yield "p50_ms is missing"
    if result.status == "ok" and outputs and result.device_share is None:
        yield "device_share is missing"


def _of_case(case: Case) -> Iterator[str]:
    if not case.model or not case.provider:
        yield "the model or the provider has no name"
    if not 0 < case.batch <= _LARGEST_INTEGER:
        yield f"batch can't be {case.batch}"
    if not 0 <= (case.threads or 0) <= _LARGEST_INTEGER:
        yield f"threads can't be {case.threads}"


def _of_decision(portable: PortableDecision) -> Iterator[str]:
    action = portable.decision.action
    yield from _of_time(portable.decision.time)
    if (portable.case is None) != (action in ("exclude", "include")):
        yield f"a decision to {action} is about {'a whole run' if portable.case else 'a case, and names none'}"
    if portable.case:
        yield from _of_case(portable.case)


def _of_time(time: datetime) -> Iterator[str]:
    if time.tzinfo is None:
        yield f"the time {time.isoformat()} has no zone"
    elif not _EARLIEST <= time < _LATEST:
        yield f"the time {time.isoformat()} can't be right"
