"""Encode an overview as the JSON document and the columns that script/history.js reads."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import count

import numpy as np
from numpy.typing import NDArray

from ortwatch.data.selection import Filters
from ortwatch.overview.records import Overview, RunSummary, TrackStatus
from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Change, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.metric import METRICS
from ortwatch.records.request import Selection
from ortwatch.report import wording
from ortwatch.trends.records import Trend
from ortwatch.verdicts.builds import hardware

_DECADES = 20
"""On each side of 1."""
_ON_A_CPU = Case("", "", "cpu", 1)
_DIGITS = {name: metric.page_digits for name, metric in METRICS.items() if metric.page_digits} | {"ratio": 4}


def quantised(values: NDArray[np.float64], digits: int) -> NDArray[np.int64]:
    """Return each value's rank among the numbers of so many significant digits, or 0 if unknown or not positive."""
    known = (values > 10.0**-_DECADES) & (values < 10.0**_DECADES)
    values = np.where(known, values, 1)
    decade, least = np.floor(np.log10(values)), 10 ** (digits - 1)
    ranks = (decade + _DECADES) * 9 * least + np.rint(values / 10**decade * least) - least + 1
    return np.where(known, ranks, 0).astype(np.int64)


def packed(column: NDArray[np.int64]) -> bytes:
    """Encode a column as bytes that compress well, for script/unpack.js.

    They are the differences of neighbours, with the sign in the lowest bit: all first bytes, then all second ones.
    """
    steps = np.diff(column, prepend=0)
    unsigned = ((steps << 1) ^ (steps >> 63)).astype("<u4")
    return unsigned.view(np.uint8).reshape(-1, 4).T.tobytes()


@dataclass(frozen=True)
class Group:
    """The results of one track, case and kind of hardware: a series with its failures."""

    track: str
    case: Case
    hardware: str | None
    size: int


def grouped(overview: Overview) -> tuple[list[Group], NDArray[np.intp], NDArray[np.int64]]:
    """Return the groups; the table's rows, group by group and oldest first; and the place of each one's run."""
    table, runs = overview.results, overview.runs
    numbers = np.array([run.head.number for run in runs], np.int64)
    by_number = np.argsort(numbers)
    place = by_number[np.searchsorted(numbers, table.run, sorter=by_number)]
    tracks: dict[str, int] = {}
    track = np.array([tracks.setdefault(run.head.track, len(tracks)) for run in runs], np.int64)[place]
    kinds, kind = _hardware(overview, place)
    order = np.lexsort((place, table.case, kind, track))
    keys = np.array([track, kind, table.case])[:, order]
    starts = np.flatnonzero(np.diff(keys, axis=1, prepend=-1).any(axis=0))
    groups = [
        Group(runs[place[row]].head.track, table.cases[table.case[row]], kinds[kind[row]], int(size))
        for row, size in zip(order[starts], np.diff(starts, append=len(order)), strict=True)
    ]
    return groups, order, place[order]


def _hardware(overview: Overview, place: NDArray[np.int64]) -> tuple[list[str | None], NDArray[np.int64]]:
    """Return the kinds of hardware, and the one that each result was meant for.

    A case that didn't run may name no hardware, or the CPU for a lost GPU.
    """
    table = overview.results
    kinds = {name: code for code, name in enumerate(table.kinds_of_hardware)}
    usual = {number: status.gpu for status in overview.statuses for number in status.runs}
    gpus, cpus = [], []
    for run in overview.runs:
        seen = run.environment
        gpus.append(kinds.setdefault(seen.gpus[0].name if seen.gpus else usual.get(run.head.number), len(kinds)))
        cpus.append(kinds.setdefault(hardware(_ON_A_CPU, seen) if seen.cpu else None, len(kinds)))
    gpu, cpu = np.array([gpus, cpus], np.int64)[:, place]
    on_gpu = np.isin(table.case, [code for code, case in table.cases.items() if case.provider in NVIDIA_PROVIDERS])
    ran = np.array([outcome.status == "ok" for outcome in table.outcomes], bool)[table.outcome]
    unnamed = (table.hardware == kinds.get(None, -1)) | (table.hardware == cpu)
    return list(kinds), np.where(~ran & unnamed, np.where(on_gpu, gpu, cpu), table.hardware)


def payload(overview: Overview) -> tuple[dict[str, object], bytes]:
    table = overview.results
    groups, order, run_places = grouped(overview)
    columns = {
        "run": run_places,
        "outcome": table.outcome[order],
        "baseline_run": np.nan_to_num(table.figures["baseline_run"][order]).astype(np.int64),
        **{name: quantised(table.figures[name][order], digits) for name, digits in _DIGITS.items()},
    }
    writer = _Writer()
    trends = {(trend.track, trend.case.key, trend.hardware): trend for trend in overview.trends}
    document = {
        "made": overview.made.timestamp(),
        "selection": [wording.printable(part) for part in _selected(overview.selection)],
        "runs": [writer.run(run) for run in overview.runs],
        "statuses": [writer.status(status) for status in overview.statuses],
        "groups": [writer.group(group, trends.get((group.track, group.case.key, group.hardware))) for group in groups],
        "outcomes": [outcome._asdict() for outcome in table.outcomes],
        "columns": [[name, _DIGITS.get(name)] for name in columns],
        **writer.tables(),
    }
    return document, b"".join(map(packed, columns.values()))


class _Writer:
    """Encodes records. Names and logs pass through `_texts` or `_shown`, which drop characters that reorder a line.

    Most values repeat from night to night, so a record holds their indexes in tables that have each value once.
    """

    def __init__(self) -> None:
        self._texts: dict[str | None, int] = defaultdict(count().__next__)
        self._changes: dict[Change, int] = defaultdict(count().__next__)
        self._titles: dict[tuple[str, ...], int] = defaultdict(count().__next__)
        self._findings: dict[Finding, int] = defaultdict(count().__next__)
        self._environments: dict[tuple[str | None, ...], int] = defaultdict(count().__next__)
        self._changed = cache(lambda changes: [self._changes[change] for change in changes])

    def tables(self) -> dict[str, object]:
        """Return the tables, once every record is encoded. Each comes before those to which it adds values."""
        return {
            "changes": list(map(_change, self._changes)),
            "findings": list(map(self._finding, self._findings)),
            "titles": [[self._texts[title] for title in titles] for titles in self._titles],
            "environments": [[self._texts[fact] for fact in facts] for facts in self._environments],
            "texts": list(map(_shown, self._texts)),
        }

    def run(self, run: RunSummary) -> list[object]:
        """Encode a run as a list, since thousands of runs would repeat the keys."""
        head = run.head
        names = head.purpose, head.verdict, head.suite, head.target, head.track, head.host
        return [
            head.number,
            int(head.started.timestamp()),
            [self._texts[name] for name in names],
            _shown(head.label),
            _shown(head.build_id and wording.version(head.build_id)),
            [int(flag) for flag in (head.in_trends, head.imported, head.excluded)],
            self._environments[_facts(run.environment)],
            self._changed(run.changes),
            [self._findings[finding] for finding in run.findings],
            [[each.action, each.time.timestamp(), _shown(each.author), _shown(each.reason)] for each in run.decisions],
        ]

    def status(self, status: TrackStatus) -> dict[str, object]:
        return {
            "gpu": _shown(status.gpu),
            "runs": status.runs,
            "health": status.health,
            "cause": status.cause,
            "errors": [self._findings[finding] for finding in status.errors],
            "since": status.since,
            "changes": None if status.changes is None else self._changed(status.changes),
            "missedDays": status.missed_interval and status.missed_interval.days,
        }

    def group(self, group: Group, trend: Trend | None) -> dict[str, object]:
        case = group.case
        names = {"track": group.track, "hardware": group.hardware, "settings": ", ".join(_settings(case))}
        names |= {"suite": case.suite, "model": case.model, "provider": case.provider}
        return {
            **{key: _shown(name) for key, name in names.items()},
            "batch": case.batch,
            "size": group.size,
            "baseline": trend and trend.baseline_run,
            "steps": list(self._steps(trend)) if trend else [],
        }

    def _steps(self, trend: Trend) -> Iterator[dict[str, object]]:
        for point in trend.change_points:
            yield {
                "run": point.run.number,
                "previous": trend.runs[point.step.index - 1].number,
                "before": float(point.step.before),
                "after": float(point.step.after),
                "changes": self._changed(point.changes),
            }

    def _finding(self, finding: Finding) -> list[int]:
        words = finding.code, finding.severity, finding.message, finding.fix, finding.evidence, finding.cause
        return [self._titles[finding.cases], *(self._texts[word] for word in words)]


def _shown(text: str | None) -> str | None:
    return text and wording.printable(text)


def _change(change: Change) -> list[str | None]:
    return [_shown(text) for text in (change.component, wording.version(change.before), wording.version(change.after))]


def _facts(environment: Environment) -> tuple[str | None, ...]:
    gpus = ", ".join(gpu.name for gpu in environment.gpus)
    return environment.onnxruntime, wording.software(environment), environment.os, environment.cpu, gpus


def _settings(case: Case) -> Iterator[str]:
    """Yield the settings that tell a case from others of the same model, provider and batch."""
    if case.mode != "host":
        yield case.mode
    if case.threads:
        yield wording.counted(case.threads, "thread")
    if case.optimisation != "all":
        yield f"optimisation {case.optimisation}"
    if case.concurrency > 1:
        yield f"{case.concurrency} callers"
    yield from (f"{name}={value}" for name, value in {**case.dims, **case.options, **case.session}.items())


def _selected(selection: Selection) -> Iterator[str]:
    for name, value in zip(Filters.__annotations__, vars(selection).values(), strict=True):
        if isinstance(value, datetime):
            yield f"{name} {value.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        elif value:
            yield f"{name} {' or '.join(map(str, value))}"
