"""Word a notice, short enough for a chat."""

from collections.abc import Iterator, Sequence

from ortwatch.overview.dashboard.links import run_link
from ortwatch.overview.records import Kind, Notice
from ortwatch.overview.state import INCONCLUSIVE_NIGHTS
from ortwatch.records.finding import Finding
from ortwatch.records.run import Run
from ortwatch.report.wording import closing_line, printable, version
from ortwatch.secrets.forms import redact, redact_text

_HEADLINES: dict[Kind, str] = {
    "broke": "broke",
    "broke-differently": "broke differently",
    "recovered": "recovered",
    "unmeasured": "couldn't be measured",
    "unjudged": f"has had no verdict on speed for {INCONCLUSIVE_NIGHTS} nights",
}
_WHY_INCONCLUSIVE = ("baseline-unavailable", "speed-inconclusive", "model-changed", "inputs-changed", "unjudged")
_MOST = 3
_WIDTH = 240


def title(notice: Notice) -> str:
    work_pool = f" on {notice.work_pool}" if notice.work_pool else ""
    return _line(f"ortwatch: {redact(notice.run.track)}{work_pool} {_headline(notice)}")


def _headline(notice: Notice) -> str:
    if notice.kind == "unjudged" and notice.run.verdict != "pass":
        return "may have got worse: a regression couldn't be ruled out"
    if notice.kind.startswith("broke") and notice.run.verdict != "fail":
        return "is still broken"
    return _HEADLINES[notice.kind]


def body(notice: Notice) -> str:
    run = notice.run
    build = run.build.label or (run.build.id and version(run.build.id))
    lines = [closing_line(run), f"{run.suite} on {run.target}{f', build {build}' if build else ''}, host {run.host}"]
    if notice.before.faults:
        lines.append(f"Before: {_some(notice.before.faults)}")
    if notice.still_open:
        lines.append(f"Not shown to be mended: {_some(notice.still_open)}")
    for finding in _worst(notice):
        lines += ["", *_finding(finding)]
    lines += ["", *_ending(run)]
    text = "\n".join(map(_line, lines)).strip()
    return f"{text}\n{link}" if (link := run_link(run)) else text  # Added last, since a link must not be shortened.


def _worst(notice: Notice) -> list[Finding]:
    """Choose one finding for each code, since six models that lack one library have one fix."""
    findings = notice.run.explained_findings
    if notice.kind == "unjudged" and notice.run.verdict == "pass":
        chosen = [finding for finding in findings if finding.code in _WHY_INCONCLUSIVE]
    else:
        chosen = [finding for finding in findings if finding.severity == "error"]
    by_code: dict[str, Finding] = {}
    for finding in sorted(chosen, key=lambda finding: finding.code != "host-slower"):
        by_code.setdefault(finding.code, finding)
    return list(by_code.values())[:_MOST]


def _finding(finding: Finding) -> Iterator[str]:
    """Yield a finding's first lines. A message that lists cases has the worst first."""
    yield from f"{finding.code}: {finding.message}".splitlines()[: 1 + _MOST]
    if finding.cases and not any(case in finding.message for case in finding.cases):
        yield f"Cases: {_some(finding.cases)}"
    if finding.cause:
        yield from f"Cause: {finding.cause}".splitlines()[:_MOST]
    if finding.fix:
        yield f"Fix: {' '.join(finding.fix.split())}"


def _ending(run: Run) -> Iterator[str]:
    if changes := [f"{change.component} {version(change.before)} -> {version(change.after)}" for change in run.changes]:
        yield f"Changed: {_some(changes)}"
    if run.number:
        yield f"More: ortwatch show {run.uuid[:8]}"


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST]) + (f" and {len(items) - _MOST} more" if len(items) > _MOST else "")


def _line(text: str) -> str:
    text = redact_text(printable(text)).replace("\n", " ")
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}..."
