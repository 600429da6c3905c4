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
from ortwatch.overview.counterparts import is_only_a_counterpart
from ortwatch.overview.page.columns import Scale, packed
from ortwatch.overview.records import Overview, RunSummary, TrackStatus
from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Build, Change, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.metric import TIMES_FIRST, Metric
from ortwatch.records.request import Selection
from ortwatch.records.run import Decision
from ortwatch.report import wording
from ortwatch.secrets.forms import redact
from ortwatch.trends.records import Trend
from ortwatch.verdicts.builds import changes_between, hardware

_ON_A_CPU = Case("", "", "cpu", 1)
_SCALES = {metric.field: Scale(metric.page_digits, not metric.unit) for metric in TIMES_FIRST}
_SCALES["ratio"] = Scale(4, is_share=True)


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
        **{name: scale.ranks(table.figures[name][order]) for name, scale in _SCALES.items()},
    }
    writer = _Writer(overview.selection)
    trends = {(trend.track, trend.case.key, trend.hardware): trend for trend in overview.trends}
    document = {
        "made": overview.made.timestamp(),
        "selection": [wording.printable(part) for part in _selected(overview.selection)],
        "runs": [writer.run(run) for run in overview.runs],
        "statuses": [writer.status(status) for status in overview.statuses],
        "groups": [writer.group(group, trends.get((group.track, group.case.key, group.hardware))) for group in groups],
        "outcomes": [outcome._asdict() for outcome in table.outcomes],
        "columns": [[name, _SCALES[name].decades() if name in _SCALES else None] for name in columns],
        "metrics": list(map(_metric, TIMES_FIRST)),
        **writer.tables(),
    }
    return document, b"".join(map(packed, columns.values()))


class _Writer:
    """Encodes records. Names and logs pass through `_texts` or `_shown`, which drop characters that reorder a line.

    Most values repeat from night to night, so a record holds their indexes in tables that have each value once.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._texts: dict[str | None, int] = defaultdict(count().__next__)
        self._changes: dict[Change, int] = defaultdict(count().__next__)
        self._titles: dict[tuple[str, ...], int] = defaultdict(count().__next__)
        self._findings: dict[Finding, int] = defaultdict(count().__next__)
        self._components: dict[tuple[str, str | None], int] = defaultdict(count().__next__)
        self._environments: dict[int, tuple[int, Environment]] = {}
        """By identity, since runs with the same environment share one record."""
        self._changed = cache(lambda changes: [self._changes[change] for change in changes])

    def tables(self) -> dict[str, object]:
        """Return the tables, once every record is encoded. Each comes before those to which it adds values."""
        return {
            "changes": list(map(_change, self._changes)),
            "findings": list(map(self._finding, self._findings)),
            "titles": [[self._texts[title] for title in titles] for titles in self._titles],
            "environments": [self._environment(environment) for _, environment in self._environments.values()],
            "components": [_component(name, value) for name, value in self._components],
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
            self._environments.setdefault(id(run.environment), (len(self._environments), run.environment))[0],
            self._changed(run.changes),
            [self._findings[finding] for finding in run.findings],
            list(map(_decision, run.decisions)),
        ]

    def status(self, status: TrackStatus) -> dict[str, object]:
        return {
            "gpu": _shown(status.gpu),
            "runs": status.runs,
            "health": status.health,
            "cause": status.cause,
            "errors": [self._findings[finding] for finding in status.errors],
            "since": {"number": status.since, "time": status.since_started.timestamp(), "runs": status.runs_since},
            "changes": None if status.changes is None else self._changed(status.changes),
            "missedDays": status.missed_interval and status.missed_interval.days,
            "retirement": status.retirement and _decision(status.retirement),
            "asOf": status.as_of and status.as_of.timestamp(),
        }

    def group(self, group: Group, trend: Trend | None) -> dict[str, object]:
        case = group.case
        names = {"track": group.track, "hardware": group.hardware, "settings": ", ".join(_settings(case))}
        names |= {"suite": case.suite, "model": case.model, "provider": case.provider, "title": case.title}
        return {
            **{key: _shown(name) for key, name in names.items()},
            "batch": case.batch,
            "size": group.size,
            "onlyCounterpart": is_only_a_counterpart(self._selection, case.provider, group.hardware),
            "baseline": trend and trend.baseline_run,
            "steps": list(self._steps(trend)) if trend else [],
        }

    def _steps(self, trend: Trend) -> Iterator[dict[str, object]]:
        for point in trend.change_points:
            yield {
                "run": point.run.number,
                "previous": trend.runs[max(point.step.index - 1, 0)].number,
                "span": [point.earliest.number, point.latest.number],
                "before": float(point.step.before),
                "after": float(point.step.after),
                "changes": self._changed(point.changes),
            }

    def _environment(self, environment: Environment) -> list[list[int]]:
        facts = [self._texts[fact] for fact in _facts(environment)]
        return [facts, [self._components[component] for component in _components(environment)]]

    def _finding(self, finding: Finding) -> list[int]:
        words = finding.code, finding.severity, finding.message, finding.fix, finding.evidence, finding.cause
        return [self._titles[finding.cases], *(self._texts[word] for word in words)]


def _shown(text: str | None) -> str | None:
    return text and wording.printable(text)


def _decision(decision: Decision) -> list[object]:
    return [decision.action, decision.time.timestamp(), _shown(decision.author), _shown(decision.reason)]


def _change(change: Change) -> list[str | None]:
    return [_shown(text) for text in (change.component, wording.version(change.before), wording.version(change.after))]


def _metric(metric: Metric) -> dict[str, object]:
    names = {"field": metric.field, "trend": metric.trend, "title": metric.title}
    return {**names, "unit": metric.unit, "code": metric.limit and metric.limit.code}


def _components(environment: Environment) -> list[tuple[str, str | None]]:
    """Return every name and value that `compare` looks at in an environment, the likeliest cause of a change first."""
    bare = Environment(environment.onnxruntime, sessions={model: {} for model in environment.sessions})
    changes = changes_between((Build(), bare), (Build(), environment), both_asked_for_cuda=True)
    return [("onnxruntime", environment.onnxruntime), *((change.component, change.after) for change in changes)]


def _component(name: str, value: str | None) -> list[str | None]:
    """Encode a component. Its value is redacted as that of a change is, which is stricter than for an environment."""
    return [_shown(name), _shown(wording.version(value and redact(value)))]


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
