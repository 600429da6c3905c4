"""Show a matrix in a terminal and as JSON."""

import json
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ortwatch.records.metric import as_change
from ortwatch.records.run import Result, Run
from ortwatch.report.console import VERDICT_STYLES, plain, say, show_findings, show_shared_findings, show_table, table
from ortwatch.report.document import Document, findings_document, run_document
from ortwatch.report.wording import counted, software
from ortwatch.runners.registry import runner_for
from ortwatch.secrets.forms import redact_credentials
from ortwatch.sweeps.records import Entry, Matrix, Row
from ortwatch.targets.pip import take_python
from ortwatch.targets.target import split_words

_IN_THE_GRID = ("slower", "faster", "speed-inconclusive")
_SPEED_STYLES = {"slower": "yellow", "faster": "green"}
_LONGEST_NAME = 44
_RUNTIME = re.compile(r"onnxruntime.*")
_BESIDE_IT = re.compile(r"onnxruntime.*|nvidia-.*|tensorrt.*|numpy")
_PIPS_TOO = {"--index-url", "--extra-index-url", "--find-links", "--no-index", "--no-deps", "--pre", "--requirement"}
"""A `pip:` target takes uv's flags, and pip knows only some of them."""


def matrix_document(matrix: Matrix) -> Document:
    return {
        **findings_document(matrix.findings),
        "verdict": matrix.verdict,
        "runs": [run_document(run) for run in matrix.runs],
        "targets": [_row_document(row) for row in matrix.rows],
        "fastest": [
            {"target": row.entry.given, "axes": row.entry.axes, "dockerfile": dockerfile_lines(row.entry, row.run)}
            for row in matrix.fastest
            if row.run
        ],
    }


def _row_document(row: Row) -> Document:
    speed = row.speed
    return {
        "target": row.entry.given,
        "axes": row.entry.axes,
        "ruled_out": row.entry.ruled_out,
        "run": row.run and row.run.number,
        "verdict": row.run and row.run.verdict,
        "reference": row.is_reference,
        "speed": speed and speed.speed,
        "ratio": speed and speed.ratio,
        "ratio_interval": speed and speed.interval and list(speed.interval),
    }


def closing_line(matrix: Matrix) -> str:
    verdicts = Counter(run.verdict for run in matrix.runs)
    ran = [[result for result in run.results if result.status == "ok"] for run in matrix.runs]
    unchecked = [
        any(result.outputs == "unchecked" for result in results) and not _is_compared_with(results, matrix.runs)
        for results in ran
    ]
    counts = {
        "failed": verdicts["fail"],
        "couldn't be measured or saved": verdicts["error"],
        "ruled out": len(matrix.rows) - len(matrix.runs),
        "with outputs unchecked": sum(unchecked),
        "inconclusive on speed": sum(bool(row.speed and row.speed.speed == "inconclusive") for row in matrix.rows),
    }
    parts = [f"{verdicts['pass']} of {counted(len(matrix.runs), 'target')} passed" if ran else "nothing was measured"]
    parts += [f"{count} {what}" for what, count in counts.items() if count]
    return f"{matrix.verdict.upper()}: {', '.join(parts)}."


def _is_compared_with(results: Sequence[Result], runs: Sequence[Run]) -> bool:
    """Say whether other targets were compared with these results. A reference's own outputs count as unchecked."""
    checked = {result.case.key for run in runs for result in run.results if result.outputs != "unchecked"}
    return all(result.case.key in checked for result in results)


def show_matrix(console: Console, matrix: Matrix) -> None:
    if matrix.runs:
        say(console, f"{matrix.runs[0].suite} on {counted(len(matrix.runs), 'target')}", "bold")
    if hardware := dict.fromkeys(each.hardware for run in matrix.runs for each in run.results if each.hardware):
        say(console, "; ".join(hardware), "dim")
    _show_grid(console, [row for row in matrix.rows if row.run and row.run.results])
    _show_summary(console, matrix)
    show_shared_findings(console, [(row.entry.name, row.run.findings) for row in matrix.rows if row.run], _IN_THE_GRID)
    show_findings(console, matrix.findings)
    console.print()
    for line in textwrap.wrap(closing_line(matrix), console.width):
        say(console, line, VERDICT_STYLES[matrix.verdict])
    _show_fastest(console, matrix)


def _show_grid(console: Console, rows: Sequence[Row]) -> None:
    """Show a row for each target. Models that don't fit the width go in a further table."""
    cases = [result.case for row in rows if row.run for result in row.run.results]
    models = list(dict.fromkeys((case.suite, case.model) for case in cases))
    names = [_name(row) for row in rows]
    parts: list[list[list[Text]]] = []
    room = 0
    for model, heading in zip(models, _headings(models), strict=True):
        column = [plain(heading), *(_cell(row, model) for row in rows)]
        if (width := max(cell.cell_len for cell in column) + 1) > room:
            parts.append([])
            room = console.width - min(max(name.cell_len for name in names), _LONGEST_NAME)
        parts[-1].append(column)
        room -= width
    for columns in parts:
        made = table([], left=[])
        made.add_column(overflow="fold", max_width=_LONGEST_NAME)
        for column in columns:
            made.add_column(column[0], overflow="fold")
        for at, name in enumerate(names, 1):
            made.add_row(name, *(column[at] for column in columns))
        console.print()
        show_table(console, made)


def _headings(models: Sequence[tuple[str, str]]) -> list[str]:
    """Return the shortest form of the models' names that tells them apart."""
    forms = [[model.partition(".")[0] for _, model in models], [model for _, model in models]]
    return next((form for form in forms if len(set(form)) == len(form)), ["/".join(model) for model in models])


def _name(row: Row) -> Text:
    heading = row.run and runner_for(row.entry.given).heading(row.run)
    return plain(f"{row.entry.name}, {heading}" if heading else row.entry.name)


def _is_paired(row: Row) -> bool:
    return runner_for(row.entry.given).takes_turns


def _cell(row: Row, model: tuple[str, str]) -> Text:
    assert row.run
    results = [result for result in row.run.results if (result.case.suite, result.case.model) == model]
    if failed := [result.case for result in results if result.status == "failed"]:
        errors = (each.code for each in row.run.findings if each.severity == "error" and any(map(each.names, failed)))
        return plain(f"FAILED {next(errors, '')}", "bold red")
    if any(result.outputs == "differ" for result in results):
        return plain("DIFFER", "bold red")
    if not any(result.status == "ok" for result in results):
        return plain("-")
    if not _is_paired(row):
        is_whole = all(result.status == "ok" for result in results)
        return plain("PASSED", "green") if is_whole else plain("partly checked", "yellow")
    estimate = row.model_speeds.get(model)
    if not estimate or not estimate.ratio:
        return plain("ok", "green")
    shown = {"same": "same", "inconclusive": f"{as_change(estimate.ratio)}?"}.get(
        estimate.speed, as_change(estimate.ratio)
    )
    return plain("ok ", "green") + plain(shown, _SPEED_STYLES.get(estimate.speed, ""))


def _show_summary(console: Console, matrix: Matrix) -> None:
    columns = ["", "run", "verdict", "outputs", "time, all cases"]
    made = table(columns, left=[name for name in columns if name != "run"])
    for row in matrix.rows:
        if run := row.run:
            verdict = plain(run.verdict, VERDICT_STYLES[run.verdict])
            made.add_row(plain(row.entry.name), str(run.number or "-"), verdict, _outputs(row, run), _speed(row))
    if matrix.runs:
        console.print()
        show_table(console, made)
    if matrix.rounds:
        reference = "the reference" if any(row.is_reference for row in matrix.rows) else "the first that runs each case"
        rounds = counted(matrix.rounds, "round")
        say(console, f"Times are against {reference}, from {rounds}. A ? is inconclusive.", "dim")
    if ruled_out := [row.entry for row in matrix.rows if row.entry.ruled_out]:
        say(console, "\nRuled out by the version tables (--force tries them)", "bold")
        for entry in ruled_out:
            say(console, f"  {entry.name}: {entry.ruled_out}")


def _outputs(row: Row, run: Run) -> Text:
    states = {result.outputs for result in run.results if result.status == "ok"}
    if "differ" in states:
        return plain("DIFFER", "bold red")
    if "unchecked" in states:
        return plain("reference" if row.is_reference else "unchecked")
    return plain("match", "green") if states else plain("-")


def _speed(row: Row) -> Text:
    if not (estimate := row.speed) or not estimate.ratio:
        return plain("reference" if row.is_reference else "-")
    interval = " ({} to {})".format(*map(as_change, estimate.interval)) if estimate.interval else ""
    return plain(f"{estimate.speed} {as_change(estimate.ratio)}", _SPEED_STYLES.get(estimate.speed, "")) + plain(
        interval, "dim"
    )


def _show_fastest(console: Console, matrix: Matrix) -> None:
    fastest = matrix.fastest
    if not fastest:
        passed = [row for row in matrix.rows if row.run and row.run.verdict == "pass"]
        if unpaired := [row.entry.name for row in passed if not _is_paired(row)]:
            say(console, f"\ntrtexec passes on {', '.join(unpaired)}. It isn't paired, so none is named fastest.")
        elif matrix.runs:
            say(console, "\nThere is no target on which everything works.")
        return
    if len(fastest) == 1:
        timed = [row for row in matrix.rows if row.speed or row.is_reference]
        rivals = sum(bool(row.run and row.run.verdict != "fail") for row in timed) > 1
        say(console, f"\nThe {'fastest' if rivals else 'only'} target on which everything works:", "bold")
    else:
        how = "tie for fastest" if matrix.decided else "couldn't be told apart as fastest (raise `budget` in [speed])"
        say(console, f"\nEverything works on these {len(fastest)}, which {how}:", "bold")
    for row in fastest:
        assert row.run
        console.print()
        for line in [f"# {row.entry.name}", *dockerfile_lines(row.entry, row.run)]:
            say(console, line)


def dockerfile_lines(entry: Entry, run: Run) -> list[str]:
    """Return the lines that bring a target into a Dockerfile."""
    if entry.recipe:
        return [redact_credentials(f"ARG {name}={_quoted(value)}") for name, value in entry.axes.items()]
    if image := run.build.image:
        return [f"FROM {image.digest or image.name}"]
    kind, _, rest = entry.request.target.partition(":")
    if kind == "pip":
        # As typed, since an index may hold another build under the same version. What wasn't pinned is pinned now.
        pins = {name: pin for name, pin in _pins(run, _RUNTIME).items() if not _is_pinned(name, rest)}
        typed = [word for word in take_python(split_words(rest))[1] if word not in pins]
        requirements = [*pins.values(), *typed]
    else:
        requirements = list(_pins(run, _BESIDE_IT).values())
    about = f"# {software(run.environment)}"
    flags = {word.partition("=")[0] for word in requirements if word.startswith("--")}
    install = "pip install" if flags <= _PIPS_TOO else "pip install uv && uv pip install --system"
    return [about, redact_credentials(f"RUN {install} {shlex.join(requirements)}")] if requirements else [about]


def _pins(run: Run, names: re.Pattern[str]) -> dict[str, str]:
    return {name: f"{name}=={version}" for name, version in run.environment.packages.items() if names.fullmatch(name)}


def _is_pinned(name: str, requirements: str) -> bool:
    """Say whether a package is pinned by its version or by its wheel's file."""
    spelled = name.replace("-", "[-_]")
    return bool(re.search(rf"{spelled}((\[[^]]*\])?==\d+\.\d+\.\d+|-\d\S*\.whl)", requirements, re.IGNORECASE))


def _quoted(value: str) -> str:
    return value if shlex.quote(value) == value else json.dumps(value, ensure_ascii=False).replace("$", r"\$")
