"""Show a bisection in a terminal and as JSON."""

import textwrap

from rich.console import Console

from ortwatch.records.finding import Finding
from ortwatch.report.console import (
    MOST_CHANGES,
    VERDICT_STYLES,
    plain,
    say,
    show_changes,
    show_findings,
    show_shared_findings,
    show_table,
    table,
)
from ortwatch.report.document import Document, cause_document, findings_document, run_document
from ortwatch.report.wording import counted
from ortwatch.sweeps.records import Attempt, Bisection, Symptom

_STATES = {"good": ("good", "green"), "bad": ("BAD", "bold red"), "unknown": ("stepped over", "yellow")}
_SYMPTOMS = {"fails": "fails", "differs": "gives other numbers", "slower": "is slower"}


def bisection_document(bisection: Bisection) -> Document:
    return {
        **findings_document(bisection.findings),
        "verdict": bisection.verdict,
        "first_bad": bisection.first_bad and bisection.first_bad.entry.given,
        "last_good": bisection.last_good and bisection.last_good.entry.given,
        "suspects": [entry.given for entry in bisection.suspects],
        "symptom": bisection.symptom and bisection.symptom.kind,
        "cause": bisection.cause and cause_document(bisection.cause),
        "measurements": bisection.measurements,
        "targets": [
            {"target": each.entry.given, "run": each.run.number, "state": each.state, "reason": each.reason or None}
            for each in bisection.attempts
        ],
        "changes": [vars(change) for change in bisection.changes],
        "runs": [run_document(run) for run in bisection.runs],
    }


def closing_line(bisection: Bisection) -> str:
    suspects, attempts = bisection.suspects, bisection.attempts
    if len(suspects) > 1:
        answer = (
            f"the first bad target is one of the {len(suspects)} from {suspects[0].name} to {suspects[-1].name}. "
            "The last of them is bad, and the others couldn't be judged."
        )
    elif suspects:
        answer = f"the first bad target is {suspects[0].name}."
    elif len(good := [attempt for attempt in attempts if attempt.state == "good"]) < 2:
        answer = "fewer than two targets could be measured."
    else:
        inconclusive = sum(result.speed == "inconclusive" for result in good[1].run.results)
        answer = f"nothing was found wrong in {good[1].entry.name} against {good[0].entry.name}"
        answer += f", with {counted(inconclusive, 'case')} inconclusive on speed." if inconclusive else "."
    counts = [f"{counted(bisection.measurements, 'measurement')} for {len(bisection.entries)} targets"]
    counts += [f"{count} stepped over"] if (count := sum(each.state == "unknown" for each in attempts)) else []
    counts += [f"{count} not saved"] if (count := sum(run.number is None for run in bisection.runs)) else []
    return f"{bisection.verdict.upper()}: {answer} {', '.join(counts)}."


def show_bisection(console: Console, bisection: Bisection) -> None:
    attempts = sorted(bisection.attempts, key=lambda attempt: attempt.place)
    say(console, f"{attempts[0].run.suite} on {len(bisection.entries)} targets", "bold")
    if bisection.symptom:
        say(console, _meaning(bisection.symptom), "dim")
    made = table(["", "target", "run", "state", "why"], left=["target", "state", "why"])
    for each in attempts:
        name, number = plain(each.entry.name), str(each.run.number or "-")
        made.add_row(str(each.place + 1), name, number, plain(*_STATES[each.state]), plain(each.reason))
    console.print()
    show_table(console, made)
    show_shared_findings(console, [(each.entry.name, _worth_showing(each, bisection)) for each in attempts], ())
    show_findings(console, bisection.findings)
    if bisection.last_good and bisection.first_bad:
        say(console, f"\nLast good: {bisection.last_good.entry.name}\nFirst bad: {bisection.first_bad.entry.name}")
        show_changes(console, bisection.changes, MOST_CHANGES)
        if not bisection.changes:
            say(console, "\nNothing that ortwatch can see changed between them.")
    console.print()
    for line in textwrap.wrap(closing_line(bisection), console.width, break_long_words=False, break_on_hyphens=False):
        say(console, line, VERDICT_STYLES[bisection.verdict])


def _meaning(symptom: Symptom) -> str:
    titles = [result.case.title for result in symptom.results] or ["the target"]
    subject = f"any of {len(titles)} cases, such as {titles[0]}," if len(titles) > 1 else titles[0]
    return f"Bad means that {subject} {_SYMPTOMS[symptom.kind]}."


def _worth_showing(attempt: Attempt, bisection: Bisection) -> list[Finding]:
    """Return the findings to show. Those of other bad targets would only repeat the first one's."""
    is_telling = attempt is bisection.first_bad or attempt.state == "unknown" or bisection.first_bad is None
    return list(attempt.run.explained_findings) if is_telling or attempt.run.number is None else []
