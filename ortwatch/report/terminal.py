"""Show runs in a terminal or a CI log."""

import textwrap
from collections.abc import Collection, Sequence
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ortwatch.records.run import Result, Run, Verdict
from ortwatch.report import wording
from ortwatch.report.console import (
    MOST_CHANGES,
    VERDICT_STYLES,
    plain,
    say,
    show_changes,
    show_findings,
    show_table,
    table,
)
from ortwatch.report.document import groups, total
from ortwatch.report.wording import figure
from ortwatch.verdicts.builds import Difference

_OUTPUTS = {"match": ("match", "green"), "differ": ("DIFFER", "bold red"), "unchecked": ("-", "")}
_SPEED_STYLES = {"slower": "bold red", "faster": "green", "inconclusive": "yellow"}
_SUMMARY = ("load ms", "p50 ms", "items/s", "first value", "outputs", "speed")
_DETAILS = ("1st ms", "p90 ms", "p99 ms", "CPU ms", "spread", "host MB", "GPU MB", "device")
_DECIDED = {"accept": "Accepted", "retire": "Other cases retired", "exclude": "Excluded", "include": "Included again"}


def show_runner_verdict(console: Console, heading: str, run: Run) -> None:
    """Show a runner's own verdict. A run that it passed may still fail, for being slower."""
    statuses = {result.status for result in run.results}
    verdict: Verdict = "fail" if "failed" in statuses else "pass" if statuses == {"ok"} else "error"
    word = {"fail": "FAILED", "pass": "PASSED", "error": "not checked"}[verdict]
    say(console, f"{heading}: {word}", VERDICT_STYLES[verdict])


def show_run(console: Console, run: Run, details: bool = False, only: Collection[str] | None = None) -> None:
    """Show a run. `only` has the keys of the cases to show. The verdict is still the whole run's."""
    shown = run.showing(only)
    say(console, wording.heading(run), "bold")
    hardware = dict.fromkeys(result.hardware for result in run.results if result.hardware)
    if about := "; ".join(filter(None, [wording.software(run.environment), *hardware])):
        say(console, about, "dim")
    if details:
        say(console, f"{_purpose(run)} run on the track {run.track}, {_when(run.started)}, {run.host}", "dim")
    if shown.results:
        _show_results(console, shown.results, run.results, details=False)
    if shown.results and details:
        _show_results(console, shown.results, run.results, details=True)
    show_findings(console, shown.explained_findings)
    show_changes(console, run.changes, None if details else MOST_CHANGES)
    for decision in run.decisions:
        reason = f": {decision.reason}" if decision.reason else ""
        say(console, f"\n{_DECIDED[decision.action]} by {decision.author}, {_when(decision.time)}{reason}")
    console.print()
    for line in textwrap.wrap(wording.closing_line(run), console.width):
        say(console, line, str(_verdict(run).style))


def _show_results(console: Console, results: Sequence[Result], of_all: Sequence[Result], details: bool) -> None:
    columns, cells = (_DETAILS, _details) if details else (_SUMMARY, _summary)
    made = table(["", *columns], left=["", "outputs", "speed"])
    grouped = groups(results)
    several_suites = len({group[0].case.suite for group in grouped}) > 1
    for group in grouped:
        case = group[0].case
        suite = case.suite if several_suites and case.suite != case.model else None
        heading = [suite, case.provider, f"batch {case.batch}", case.mode != "host" and case.mode]
        heading.append(case.concurrency > 1 and f"{case.concurrency} callers")
        made.add_row(plain(", ".join(part for part in heading if part), "bold"))
        for result in group:
            rest = cells(result) if result.status == "ok" else [_status(result)]
            made.add_row(plain(f" {_row_name(result, group)}"), *rest)
        if not details and (together := total(group, of_all)):
            memory = f"{figure(together.host_mb)} MB" + (f"+{figure(together.gpu_mb)} GPU" if together.gpu_mb else "")
            figures = together.load_ms, together.p50_ms, together.batch * 1000 / together.p50_ms
            made.add_row(plain(f" together, {memory}"), *map(figure, figures), style="dim")
    console.print()
    _show_fitted(console, made)


def _row_name(result: Result, group: Sequence[Result]) -> str:
    """Return the model's name, with the sizes that tell it from its other cases in the group."""
    case = result.case
    twins = [other.case.dims for other in group if other.case.model == case.model]
    sizes = [f"{name}={size}" for name, size in case.dims.items() if any(dims.get(name) != size for dims in twins)]
    return " ".join([case.model, *sizes])


def _show_fitted(console: Console, made: Table) -> None:
    """Show a table, with a shorter word for an inconclusive speed if its rows would otherwise fold."""
    if console.measure(made, options=console.options.update_width(2 * console.width)).maximum > console.width:
        for cell in (cell for column in made.columns if column.header == "speed" for cell in column.cells):
            if isinstance(cell, Text):
                cell.plain = cell.plain.replace("inconclusive", "unsure")
    show_table(console, made)


def _status(result: Result) -> Text:
    return plain("FAILED", "bold red") if result.status == "failed" else plain("skipped", "yellow")


def _summary(result: Result) -> list[Text]:
    return [
        *(plain(figure(value)) for value in (result.load_ms, result.p50_ms, result.items_per_s)),
        plain(wording.first_value(result)),
        plain(*_OUTPUTS[result.outputs]),
        _speed(result),
    ]


def _details(result: Result) -> list[Text]:
    shares = ["-" if share is None else f"{share:.0%}" for share in (result.spread, result.device_share)]
    times = [figure(value) for value in (result.first_ms, result.p90_ms, result.p99_ms, result.cpu_ms)]
    return [plain(text) for text in [*times, shares[0], figure(result.host_mb), figure(result.gpu_mb), shares[1]]]


def show_history(console: Console, runs: Sequence[Run], narrowed: bool) -> None:
    """List runs. Those that are `narrowed` to one case each show its time and speed, in place of the suite."""
    one_case = narrowed and all(len(run.results) == 1 for run in runs)
    about = ["p50 ms", "speed"] if one_case else ["cases", "suite"]
    columns = ["run", "started", "verdict", *about, "track", "build", "ORT"]
    made = table(columns, left=["verdict", "speed", "suite", "track", "build", "ORT"])
    for run in runs:
        ran = sum(result.status == "ok" for result in run.results)
        made.add_row(
            str(run.number),
            _when(run.started),
            plain("excluded", "dim") if run.excluded else _verdict(run),
            *(
                [_time(run.results[0]), _speed(run.results[0])]
                if one_case
                else [plain(f"{ran}/{len(run.results)}"), plain(run.suite)]
            ),
            plain(run.track + ("" if _purpose(run) == "tracked" else f" ({_purpose(run)})")),
            plain(wording.build_name(run.build)),
            plain(run.environment.onnxruntime or "-"),
        )
    _show_fitted(console, made)


def show_difference(console: Console, difference: Difference) -> None:
    for letter, run in (("A", difference.before), ("B", difference.after)):
        build = f"build {wording.build_name(run.build)} of {run.target}"
        say(console, f"{letter}: run {run.number}, {_when(run.started)}, {_verdict(run).plain}, {build}")
    made = table(["", "A ms", "B ms", "speed", "outputs", "operator"], left=["", "speed", "outputs", "operator"])
    for old, new in difference.results:
        operator = "".join(f"{top.op} {top.delta_ms:+.2g}" for top in new.operators[:1])
        made.add_row(
            plain(new.case.title), _time(old), _time(new), _speed(new), plain(*_OUTPUTS[new.outputs]), plain(operator)
        )
    console.print()
    if difference.results:
        _show_fitted(console, made)
    else:
        say(console, "They have no case in common.")
    if any(new.ratio and not new.compared_by for _, new in difference.results):
        say(console, "\nTimes from different runs often differ by 20%. For a verdict: ortwatch run --against", "dim")
    show_changes(console, difference.changes, None)
    if not difference.changes:
        say(console, "\nNothing changed in the build, the host or the files.")


def _time(result: Result) -> Text:
    return plain(figure(result.p50_ms)) if result.status == "ok" else _status(result)


def _verdict(run: Run) -> Text:
    return plain("-") if run.purpose == "imported" else plain(run.verdict, VERDICT_STYLES[run.verdict])


def _purpose(run: Run) -> str:
    if run.imported and run.purpose != "imported":
        return "imported" if run.purpose == "tracked" else f"imported {run.purpose}"
    return run.purpose


def _when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def _speed(result: Result) -> Text:
    return plain(wording.speed(result), _SPEED_STYLES.get(result.speed or "", ""))
