from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding
from ortwatch.report.junit import runs_junit
from ortwatch.report.markdown import run_markdown
from ortwatch.report.terminal import show_run
from tests.support.records import a_result, a_run

NASTY = "<script>x</script> | [a](b) @team \x1b[31m\0 ```\n# heading"


def a_failed_run(passing=1):
    failed = a_result(NASTY, status="failed")
    finding = Finding("crashed", "error", NASTY, NASTY, (failed.case.title,), NASTY)
    results = [a_result(f"model{number}") for number in range(passing)]
    return a_run(*results, failed, verdict="fail", findings=(finding,), build=Build(label=NASTY), number=1)


def test_junit_has_a_test_for_each_case_and_outside_text_stays_text():
    suite = ElementTree.fromstring(runs_junit([a_failed_run()])).find("testsuite")
    assert [(test.get("name")[:11], test.find("failure") is not None) for test in suite] == [
        ("cpu model0 ", False),
        ("cpu <script", True),
        ("verdict", True),
    ]
    assert "<script>x</script>" in suite[1].find("failure").text


def test_a_run_that_measured_nothing_isnt_green_in_junit():
    suite = ElementTree.fromstring(runs_junit([a_run(verdict="error")])).find("testsuite")
    assert (suite.get("tests"), suite.get("errors")) == ("1", "1")


def test_markdown_keeps_outside_text_as_text():
    page = MarkdownIt("commonmark").enable("table").render(run_markdown(a_failed_run()))
    assert not any(tag in page for tag in ("<script", "<a ", "<h1"))
    assert page.count("<td") == 8


def test_markdown_fits_a_comment_and_shows_failures_first():
    text = run_markdown(a_failed_run(passing=5000))
    assert len(text) < 10_000
    assert text.index("**failed**") < text.index("model0")


@pytest.mark.parametrize(("model", "word"), [("m", "inconclusive +9%"), ("acai_b.d1_dnn_20201130", "unsure +9%")])
def test_an_inconclusive_speed_is_shortened_only_where_its_row_would_fold(model, word):
    result = a_result(model, speed="inconclusive", ratio=1.09, first_values={"score": 0.802032})
    console = Console(width=80, record=True)
    show_run(console, a_run(result))
    assert any(line.startswith(f" {model} ") and line.endswith(word) for line in console.export_text().splitlines())
