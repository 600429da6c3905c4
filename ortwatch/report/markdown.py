"""Render runs as Markdown, short enough for a comment on a pull request."""

import re
from collections.abc import Iterator, Sequence

from ortwatch.records.finding import Finding
from ortwatch.records.run import Run
from ortwatch.report import wording
from ortwatch.verdicts.runs import worst_first

MOST_ROWS, MOST_FINDINGS, MOST_CHANGES = 40, 8, 10


def runs_markdown(runs: Sequence[Run], answer: str = "") -> str:
    """Render runs. Several get a line each, starting with those that didn't pass, and the first of those in full."""
    if len(runs) == 1:
        return run_markdown(runs[0])
    ordered = worst_first(runs)
    passed = sum(run.verdict == "pass" for run in runs)
    rows = ["| Target | Build | Date | Verdict |\n|---|---|---|---|"]
    for run in ordered[:MOST_ROWS]:
        build = wording.build_name(run.build)
        cells = f"{run.suite} on {run.target}", build, f"{run.started:%Y-%m-%d}", wording.closing_line(run)
        rows.append(f"| {' | '.join(map(_text, cells))} |")
    blocks = [f"## ortwatch: {passed} of {len(runs)} passed", *([_text(answer)] if answer else []), "\n".join(rows)]
    blocks += [f"And {len(runs) - MOST_ROWS} more, which `ortwatch history` lists."] if len(runs) > MOST_ROWS else []
    return "\n\n".join([*blocks, "" if passed == len(runs) else run_markdown(ordered[0])]).rstrip() + "\n"


def run_markdown(run: Run) -> str:
    blocks = [f"### ortwatch {run.verdict}: {_text(wording.heading(run))}", _text(wording.closing_line(run))]
    said = [finding for finding in run.explained_findings if finding.severity != "info"]
    blocks += [*map(_finding, said[:MOST_FINDINGS]), *_more(len(said) - MOST_FINDINGS, "finding")]
    if changes := run.changes[:MOST_CHANGES]:
        lines = [wording.change(change).replace(" -> ", " → ") for change in changes]
        blocks += ["**What changed**", "\n".join(f"- {_text(line)}" for line in lines)]
        blocks += _more(len(run.changes) - MOST_CHANGES, "change")
    if run.results:
        blocks += ["\n".join(_table(run)), *_more(len(run.results) - MOST_ROWS, "case")]
    return "\n\n".join(blocks) + "\n"


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{wording.printable(text)}\n{fence}"


def _finding(finding: Finding) -> str:
    about = f", {wording.counted(len(finding.cases), 'case')}" if finding.cases else ""
    lines = [finding.message, (finding.evidence or "")[:500], *wording.cause_and_fix(finding)]
    return f"**{finding.severity} {_text(finding.code)}**{about}\n" + code_block("\n".join(filter(None, lines)))


def _table(run: Run) -> Iterator[str]:
    yield "| Case | p50 ms | Outputs | Speed |\n|---|--:|---|---|"
    for result in sorted(run.results, key=lambda result: result.passed)[:MOST_ROWS]:
        p50 = wording.figure(result.p50_ms) if result.status == "ok" else f"**{result.status}**"
        yield f"| {_text(result.case.title)} | {p50} | {result.outputs} | {wording.speed(result)} |"


def _more(count: int, noun: str) -> list[str]:
    return [f"And {wording.counted(count, f'more {noun}')}, which `ortwatch show` lists."] if count > 0 else []


def _text(text: str) -> str:
    """Escape text so that it stays on one line and is never markup, a link or a mention."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&#!$]", r"\\\g<0>", " ".join(wording.printable(text).split()))
    return re.sub(r"@|:(?=//)", "\\g<0>\u200b", escaped)
