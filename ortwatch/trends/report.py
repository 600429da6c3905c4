"""Show trends as sparklines in a terminal, and as JSON."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from rich.console import Console

from ortwatch.records.metric import TREND_METRICS, as_change
from ortwatch.report import wording
from ortwatch.report.console import plain, say
from ortwatch.report.document import Document
from ortwatch.trends.records import ChangePoint, RunHead, Trend

BLOCKS, ASCII = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_LEAST_RANGE = math.log(1.2)
"""The smallest range of a sparkline, so that noise of a percent or two looks flat."""
_MOST_CHANGES = 4
_LABEL = 10


def sparkline(values: NDArray[np.float64], width: int, glyphs: str, levels: Iterable[float] = ()) -> str:
    """Draw a series as one line of characters, on a log scale that has room for `levels` and clips spikes.

    Points that share a column are drawn as their median.
    """
    columns = _columns(len(values), width)
    known = values > 0
    if not known.any():
        return ""
    heights = {at: np.median(np.log(values[known & (columns == at)])) for at in np.unique(columns[known]).tolist()}
    usual = [*np.percentile(list(heights.values()), [10, 90]), *map(math.log, levels)]
    span = max(max(usual) - min(usual), _LEAST_RANGE)
    low = (max(usual) + min(usual) - span) / 2
    steps = {at: round(float((height - low) / span) * (len(glyphs) - 1)) for at, height in heights.items()}
    return "".join(
        glyphs[min(max(steps[at], 0), len(glyphs) - 1)] if at in steps else " " for at in range(columns[-1] + 1)
    )


def marks(indexes: Iterable[int], points: int, width: int) -> str:
    """Return the line that goes under a sparkline, with a caret at each of these points."""
    marked = set(_columns(points, width)[list(indexes)].tolist())
    return "".join("^" if at in marked else " " for at in range(min(points, width)))


def _columns(points: int, width: int) -> NDArray[np.int64]:
    return np.arange(points, dtype=np.int64) * min(points, width) // points


def trends_document(trends: Sequence[Trend], metric: str) -> Document:
    return {"metric": metric, "unit": TREND_METRICS[metric].unit, "series": list(map(_series, trends))}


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
                **_place(point.run),
                "ratio": point.step.ratio,
                "before": point.step.before,
                "after": point.step.after,
                "paired_ratio": paired[point.step.index],
                "changes": list(map(asdict, point.changes)),
                "earliest_run": point.earliest.number,
                "latest_run": point.latest.number,
            }
            for point in trend.change_points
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
    values, ratios, unit = trend.figures[trend.metric], trend.figures["paired_ratio"], TREND_METRICS[metric].unit
    width, glyphs = min(max(console.width - 34, 10), 60), ASCII if console.options.ascii_only else BLOCKS
    span = f"{wording.counted(len(values), 'run')}, {_day(trend.runs[0])} to {_day(trend.runs[-1])}"
    console.print(plain(f"\n{name}  ") + plain(span, "dim"), soft_wrap=True)
    levels = [level for point in trend.change_points for level in (point.step.before, point.step.after)]
    _line(console, metric, sparkline(values, width, glyphs, levels), f"last {wording.figure(values[-1])} {unit}")
    if metric == "p50" and len(paired := np.flatnonzero(~np.isnan(ratios))):
        when = "on baseline" if paired[-1] == len(ratios) - 1 else f"at run {trend.runs[paired[-1]].number}"
        _line(console, "in pairs", sparkline(ratios, width, glyphs), f"{as_change(ratios[paired[-1]])} {when}")
    if trend.change_points:
        _line(console, "", marks([point.step.index for point in trend.change_points], len(values), width), "")
    for point in trend.change_points:
        _show_change_point(console, point, metric, ratios[point.step.index] if metric == "p50" else math.nan)


def _line(console: Console, label: str, drawing: str, note: str) -> None:
    say(console, f"  {label:{_LABEL}} {drawing}  {note}".rstrip())


def _show_change_point(console: Console, point: ChangePoint, metric: str, paired: float) -> None:
    step, run, words = point.step, point.run, TREND_METRICS[metric]
    word = words.more if step.ratio > 1 else words.less
    build = run.label or wording.version(run.build_id)
    levels = f"{wording.figure(step.before)} -> {wording.figure(step.after)} {words.unit}"
    verdict = plain(f"{word} {as_change(step.ratio)}", "red" if word in ("slower", "larger") else "green")
    where = plain(f", {levels}, at build {build} (run {run.number})")
    console.print(plain(f"  ^ {_day(run)} ") + verdict + where, soft_wrap=True)
    changes = [wording.change(change) for change in point.changes[:_MOST_CHANGES]]
    if len(point.changes) > _MOST_CHANGES:
        changes.append(f"{len(point.changes) - _MOST_CHANGES} more in --json")
    notes = ["; ".join(changes) or "No change in the build, the host or the files is on record."]
    if point.earliest.number != point.latest.number:
        span = f"run {point.earliest.number} to run {point.latest.number}"
        notes.append(f"The step may be anywhere from {span}, so all their changes count.")
    notes += [] if math.isnan(paired) else [f"Timed in pairs, it was {as_change(paired)} on its baseline."]
    for note in notes:
        for line in textwrap.wrap(note, max(console.width - 4, 20), break_long_words=False, break_on_hyphens=False):
            say(console, f"    {line}", "dim")


def _day(run: RunHead) -> str:
    return f"{run.started.astimezone():%Y-%m-%d}"
