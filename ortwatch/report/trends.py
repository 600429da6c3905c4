"""Trends, for a terminal and as JSON."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby

import numpy as np
from rich.console import Console

from ortwatch.records.metric import METRICS
from ortwatch.records.trend import ChangePoint, RunHead, Trend
from ortwatch.report import wording
from ortwatch.report.console import plain, say
from ortwatch.report.document import SCHEMA, Document
from ortwatch.report.sparkline import ASCII, BLOCKS, marks, sparkline

_MOST_CHANGES = 4
_LABEL = 10


def trends_document(trends: Sequence[Trend], metric: str) -> Document:
    return {"schema": SCHEMA, "metric": metric, "unit": METRICS[metric].unit, "series": list(map(_series, trends))}


def _series(trend: Trend) -> Document:
    values = trend.figures[trend.metric].tolist()
    paired = [None if math.isnan(ratio) else ratio for ratio in trend.figures["paired_ratio"].tolist()]
    return {
        "track": trend.track,
        "hardware": trend.hardware,
        **asdict(trend.case),
        "baseline_run": trend.baseline_run,
        "points": [
            {**_place(run), "value": value, "paired_ratio": ratio}
            for run, value, ratio in zip(trend.runs, values, paired, strict=True)
        ],
        "change_points": [
            {
                **_place(each.run),
                "ratio": each.step.ratio,
                "before": each.step.before,
                "after": each.step.after,
                "paired_ratio": paired[each.step.index],
                "changes": list(map(asdict, each.changes)),
            }
            for each in trend.change_points
        ],
    }


def _place(run: RunHead) -> Document:
    return {"run": run.number, "time": run.started.isoformat(), "build": run.label, "build_id": run.build_id}


def show_trends(console: Console, trends: Sequence[Trend], metric: str) -> None:
    for (track, hardware), some in groupby(trends, lambda trend: (trend.track, trend.hardware)):
        group = list(some)
        say(console, f"{track} on {hardware or 'unknown hardware'}", "bold")
        for trend, name in zip(group, wording.case_names([trend.case for trend in group]), strict=True):
            _show_trend(console, trend, name, metric)
        console.print()
    steps = sum(len(trend.change_points) for trend in trends)
    say(console, f"{len(trends)} series, {wording.counted(steps, 'change point')}.")


def _show_trend(console: Console, trend: Trend, name: str, metric: str) -> None:
    values, ratios, unit = trend.figures[trend.metric], trend.figures["paired_ratio"], METRICS[metric].unit
    width, glyphs = min(max(console.width - 34, 10), 60), ASCII if console.options.ascii_only else BLOCKS
    span = f"{wording.counted(len(values), 'run')}, {_day(trend.runs[0])} to {_day(trend.runs[-1])}"
    console.print(plain(f"\n{name}  ") + plain(span, "dim"), soft_wrap=True)
    levels = [level for each in trend.change_points for level in (each.step.before, each.step.after)]
    _line(console, metric, sparkline(values, width, glyphs, levels), f"last {wording.figure(values[-1])} {unit}")
    if metric == "p50" and len(paired := np.flatnonzero(~np.isnan(ratios))):
        when = "on baseline" if paired[-1] == len(ratios) - 1 else f"at run {trend.runs[paired[-1]].number}"
        _line(console, "in pairs", sparkline(ratios, width, glyphs), f"{wording.percent(ratios[paired[-1]])} {when}")
    if trend.change_points:
        _line(console, "", marks([each.step.index for each in trend.change_points], len(values), width), "")
    for each in trend.change_points:
        _show_change_point(console, each, metric, ratios[each.step.index] if metric == "p50" else math.nan)


def _line(console: Console, label: str, drawing: str, note: str) -> None:
    say(console, f"  {label:{_LABEL}} {drawing}  {note}".rstrip())


def _show_change_point(console: Console, point: ChangePoint, metric: str, paired: float) -> None:
    step, run, words = point.step, point.run, METRICS[metric]
    word = words.more if step.ratio > 1 else words.less
    build = run.label or wording.version(run.build_id)
    levels = f"{wording.figure(step.before)} -> {wording.figure(step.after)} {words.unit}"
    verdict = plain(f"{word} {wording.percent(step.ratio)}", "red" if word in ("slower", "larger") else "green")
    where = plain(f", {levels}, at build {build} (run {run.number})")
    console.print(plain(f"  ^ {_day(run)} ") + verdict + where, soft_wrap=True)
    changes = [wording.change(change) for change in point.changes[:_MOST_CHANGES]]
    if len(point.changes) > _MOST_CHANGES:
        changes.append(f"{len(point.changes) - _MOST_CHANGES} more in --json")
    notes = ["; ".join(changes) or "No change in the build, the host or the files is on record."]
    notes += [] if math.isnan(paired) else [f"Timed in pairs, it was {wording.percent(paired)} on its baseline."]
    for note in notes:
        for line in textwrap.wrap(note, max(console.width - 4, 20), break_long_words=False, break_on_hyphens=False):
            say(console, f"    {line}", "dim")


def _day(run: RunHead) -> str:
    return f"{run.started.astimezone():%Y-%m-%d}"
