"""Render runs as JUnit XML: a test for each case, and one for the verdict, so that an empty run can't look green."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ortwatch.records.finding import Finding
from ortwatch.records.run import Run
from ortwatch.report.wording import cause_and_fix, closing_line, printable


def runs_junit(runs: Sequence[Run]) -> str:
    root = Element("testsuites")
    for run in runs:
        _add_run(root, run, f"ortwatch {run.suite}" + (f" on {run.target}, {run.host}" if len(runs) > 1 else ""))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_run(root: Element, run: Run, name: str) -> None:
    suite = _child(root, "testsuite", name=name, timestamp=f"{run.started:%Y-%m-%dT%H:%M:%S}")
    errors = [finding for finding in run.explained_findings if finding.severity == "error"]
    for result in run.results:
        case = result.case
        test = _child(
            suite, "testcase", classname=case.suite, name=case.title, time=f"{(result.p50_ms or 0) / 1000:.6f}"
        )
        own = [finding for finding in errors if finding.names(case)]
        if result.status == "skipped":
            _child(test, "skipped")
        elif not result.passed:
            _child(test, "failure", _details(own), message=", ".join(finding.code for finding in own))
    verdict = _child(suite, "testcase", classname="ortwatch", name="verdict", time="0")
    if run.verdict != "pass":
        _child(verdict, "failure" if run.verdict == "fail" else "error", _details(errors), message=closing_line(run))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}


def _child(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    child = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    child.text = printable(text) or None
    return child


def _details(findings: Iterable[Finding]) -> str:
    parts = ([finding.message, finding.evidence, *cause_and_fix(finding)] for finding in findings)
    return "\n\n".join("\n".join(filter(None, lines)) for lines in parts)
