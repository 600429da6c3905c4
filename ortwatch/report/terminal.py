"""Runs, for a terminal or a CI log."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from ortwatch.records.run import Result, Run
from ortwatch.report import wording
from ortwatch.report.console import VERDICT_STYLES, plain, say, show_findings, show_table, table
from ortwatch.report.totals import groups, total
from ortwatch.report.wording import figure

_OUTPUTS = {"match": ("match", "green"), "differ": ("DIFFER", "bold red"), "unchecked": ("-", "")}
_SPEED_STYLES = {"slower": "bold red", "faster": "green", "inconclusive": "yellow"}
_SUMMARY = ("load ms", "p50 ms", "items/s", "first value", "outputs", "speed")
_DETAILS = ("first ms", "p90 ms", "p99 ms", "spread", "host MB", "GPU MB", "device")


def show_run(console: Console, run: Run, details: bool = False) -> None:
    say(console, f"{run.suite} on {run.target}" + (f", build {run.build.label}" if run.build.label else ""), "bold")
    hardware = dict.fromkeys(result.hardware for result in run.results if result.hardware)
    if about := "; ".join(filter(None, [wording.software(run.environment), *hardware])):
        say(console, about, "dim")
    if details:
        say(console, f"{run.purpose} on {run.track}, {run.started.astimezone():%Y-%m-%d %H:%M}, {run.host}", "dim")
    if run.results:
        _show_results(console, run.results, _SUMMARY, _summary)
    if run.results and details:
        _show_results(console, run.results, _DETAILS, _details)
    show_findings(console, run.findings)
    console.print()
    say(console, wording.closing_line(run), VERDICT_STYLES[run.verdict])


def _show_results(
    console: Console, results: Sequence[Result], columns: Sequence[str], cells: Callable[[Result], list[Text]]
) -> None:
    made = table(["", *columns], left=["", "outputs", "speed"])
    grouped = groups(results)
    several_suites = len({group[0].case.suite for group in grouped}) > 1
    for group in grouped:
        case = group[0].case
        suite = case.suite if several_suites and case.suite != case.model else None
        heading = [suite, case.provider, f"batch {case.batch}", case.mode != "host" and case.mode]
        made.add_row(plain(", ".join(part for part in heading if part), "bold"))
        for result in group:
            rest = cells(result) if result.status == "ok" else [_status(result)]
            made.add_row(plain(f" {result.case.model}"), *rest)
        if columns is _SUMMARY and (together := total(group)):
            memory = f"{figure(together.host_mb)} MB" + (f"+{figure(together.gpu_mb)} GPU" if together.gpu_mb else "")
            figures = together.load_ms, together.p50_ms, together.batch * 1000 / together.p50_ms
            made.add_row(plain(f" together, {memory}"), *map(figure, figures), style="dim")
    console.print()
    show_table(console, made)


def _status(result: Result) -> Text:
    return plain("FAILED", "bold red") if result.status == "failed" else plain("skipped", "yellow")


def _summary(result: Result) -> list[Text]:
    return [
        *(plain(figure(value)) for value in (result.load_ms, result.p50_ms, result.items_per_s)),
        plain(wording.first_value(result)),
        plain(*_OUTPUTS[result.outputs]),
        plain(wording.speed(result), _SPEED_STYLES.get(result.speed or "", "")),
    ]


def _details(result: Result) -> list[Text]:
    shares = ["-" if share is None else f"{share:.0%}" for share in (result.spread, result.device_share)]
    times = [figure(value) for value in (result.first_ms, result.p90_ms, result.p99_ms)]
    return [plain(text) for text in [*times, shares[0], figure(result.host_mb), figure(result.gpu_mb), shares[1]]]


def show_history(console: Console, runs: Sequence[Run]) -> None:
    columns = ["run", "started", "verdict", "cases", "suite", "track", "build", "ORT"]
    made = table(columns, left=["verdict", "suite", "track", "build", "ORT"])
    for run in runs:
        made.add_row(
            str(run.number),
            f"{run.started.astimezone():%Y-%m-%d %H:%M}",
            plain(run.verdict, VERDICT_STYLES[run.verdict]),
            f"{sum(result.status == 'ok' for result in run.results)}/{len(run.results)}",
            plain(run.suite),
            plain(run.track + ("" if run.purpose == "tracked" else f" ({run.purpose})")),
            plain(run.build.label or (run.build.id or "-").removeprefix("sha256:")[:8]),
            plain(run.environment.onnxruntime or "-"),
        )
    show_table(console, made)
