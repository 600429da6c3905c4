"""The HTML report's metrics, marks, periods, search and comparison, in Chromium and against the commands' figures."""

import json
import re
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlencode

import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from ortwatch.cli.group import cli
from ortwatch.db.database import Database
from ortwatch.db.decisions import accept_run
from ortwatch.db.writes import save_run
from ortwatch.records.environment import Build, Change, Environment, Gpu
from ortwatch.records.finding import Finding
from ortwatch.records.metric import METRICS, TREND_METRICS
from ortwatch.report.wording import figure
from tests.support.browser import PHONE, drawn, opened, visit
from tests.support.records import a_result, a_run

SLOWER, HOST_SLOWER, GREW = 4, 6, 8
CASE = "cuda net batch 1"
FINDINGS = {
    SLOWER: [Finding("slower", "error", "Conv takes twice as long.", "Undo what changed.", (CASE,))],
    HOST_SLOWER: [Finding("host-slower", "error", "The host is slow.", "Check the cooling.", (CASE,), "clock 300 MHz")],
    GREW: [Finding(code, "error", "It grew.", cases=(CASE,)) for code in ("load-slower", "memory-grew")],
}


def command(database, *arguments):
    outcome = CliRunner().invoke(cli, [*map(str, arguments), "--db", database.name], catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout) if "--json" in arguments else outcome.stdout


def night(number):
    """Run N is at noon UTC on N March 2025. The runtime is upgraded at run 4, and the model's file replaced at 8."""
    figures = {name: (3 + place) * (1 + number / 700) for place, name in enumerate(METRICS)} | {"spread": 0.04}
    figures["p50_ms"] *= 2 if number in (SLOWER, HOST_SLOWER) else 1
    figures |= {"load_ms": 900.0, "host_mb": 1234.0} if number >= GREW else {}
    speed = {"speed": "slower", "ratio": 2.02} if number == SLOWER else {"speed": "same", "ratio": 1.0}
    judged = {**speed, "compared_by": "pairs", "baseline_run": 1} if number > 1 else {"speed": "no-baseline"}
    files = {"model_hash": "b" * 64 if number >= GREW else "a" * 64}
    runtime, extra = ("1.22.0", {"cuda-python": "12.4"}) if number >= SLOWER else ("1.21.1", {"six": "1.16"})
    packages = {"onnxruntime": runtime, "numpy": f"2.{number}", **extra}
    started = datetime(2025, 3, number, 12, tzinfo=UTC)
    return a_run(
        a_result("net", "cuda", hardware="Tesla T4", passed=number not in FINDINGS, **figures, **judged, **files),
        a_result("net", "cpu", hardware="EPYC", p50_ms=20.0),
        started=started,
        finished=started,
        verdict="fail" if number in FINDINGS else "pass",
        findings=tuple(FINDINGS.get(number, ())),
        build=Build(f"sha256:{str(number) * 64}", f"nightly-{number}"),
        environment=Environment(runtime, cpu="EPYC", gpus=(Gpu("Tesla T4"),), packages=packages),
        changes=(Change("model net", f"sha256:{'a' * 64}", f"sha256:{'b' * 64}"),) if number >= GREW else (),
    )


def awkward_figures():
    """Return a run whose figures span every size, and lie on or beside the places where rounding turns."""
    random = np.random.default_rng(0)
    values = [*10 ** random.uniform(-3, 6.9, 30), 1.234997, 1.245003, 0.0349, 0.0451, 1234.4996, 12.25, 100.5, 0.0]
    results = [a_result(f"m{place}", **dict.fromkeys(METRICS, float(value))) for place, value in enumerate(values)]
    results = [replace(result, spread=result.spread % 3) for result in results]
    return a_run(*results, track="awkward", purpose="candidate")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Runs 1 to 9 are `night`'s, and run 8 is accepted. 10 has awkward figures. 12 can't start what 11 timed."""
    database = Database(str(tmp_path_factory.mktemp("views") / "history.db"))
    runs = [save_run(database, night(number)) for number in range(1, 10)]
    accept_run(database, runs[GREW - 1], (), retire=False, reason="The new model is bigger.")
    save_run(database, awkward_figures())
    save_run(database, replace(night(1), track="lost", build=Build("b"), started=datetime(2025, 4, 1, tzinfo=UTC)))
    wont_start = Finding("runtime-missing", "error", "The image has no ONNX Runtime.")
    save_run(database, a_run(track="lost", verdict="fail", findings=(wont_start,)))
    return database


def marked_days(page):
    times = drawn(page).evaluate("node => node.data.find(trace => trace.name === 'worse').x")
    return [datetime.fromisoformat(time).day for time in times]


def test_an_accepted_run_is_marked_in_runs_in_builds_and_on_its_page(page):
    for view in ("#runs", "#builds"):
        visit(page, view)
        expect(page.locator("tr:has(.tag.accepted)")).to_contain_text(["nightly-8accepted"])
        expect(page.locator(".tag.accepted")).to_have_count(1)
    visit(page, "#run/8")
    expect(page.locator("h1")).to_have_text("Run 8 Failaccepted")
    expect(page.locator(".notice")).to_contain_text("The new model is bigger.")


@pytest.mark.parametrize("view", ["#gpu?", "#gpu?since=7d&", "#throughput?", "#latency?"])
def test_a_build_that_wont_start_leaves_no_old_figure_as_the_latest(page, view):
    visit(page, f"{view}track=lost&provider=cuda")
    expect(page.get_by_role("link", name="Failed")).to_have_attribute("title", re.compile("^Run 12,"))
    expect(page.locator(".gauge, .best, .now .subject")).to_have_count(0)


def test_a_report_of_one_gpu_compares_it_with_the_cpu_and_has_no_other_series(browser, history, tmp_path):
    command(history, "report", "--hardware=T4", "--out", tmp_path / "t4.html")
    with opened(browser, tmp_path / "t4.html", "#gpu?track=track") as page:
        expect(page.locator(".speedup")).to_contain_text(["5.06 vs 20.0 ms"])
        visit(page, "#run/9")
        expect(page.locator(".results .block")).to_have_text(["cuda · batch 1 · Tesla T4"])


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_a_date_in_a_link_is_that_whole_day_in_any_time_zone(browser, file, zone):
    with opened(browser, file, "#runs?since=2025-03-03&until=2025-03-05", timezone_id=zone) as page:
        expect(page.locator(".runs tbody th")).to_have_text(["5", "4", "3"])
        expect(page.get_by_label("Period").locator(":checked")).to_have_text("3 Mar 2025 to 5 Mar 2025")


@pytest.mark.parametrize("until", ["20250305", "2025-03-05T15:00+02:00", "2025-03-05 13:00Z"])
def test_a_link_takes_the_times_that_the_command_line_takes(page, history, until):
    listed = command(history, "history", "--json", "--until", until)["runs"]
    visit(page, f"#runs?until={until.replace(' ', '%20')}")
    assert len(listed) == page.locator(".runs tbody tr").count() == 5


@pytest.mark.parametrize("until", ["7", "2025-02-31", "2025-3-5"])
def test_a_time_that_cant_be_read_is_named_and_hides_no_run(page, until):
    visit(page, f"#runs?until={until}")
    assert page.locator(".notice").text_content().startswith(f"until={until} is no time")
    assert page.locator(".runs tbody tr").count() == 12


def test_a_chart_marks_the_runs_that_found_fault_with_its_metric(page):
    visit(page, "#latency?track=track&provider=cuda")
    assert marked_days(page) == [SLOWER, HOST_SLOWER]
    drawn(page).locator(".scatterlayer .point").nth(HOST_SLOWER - 1).hover(force=True)
    expect(page.locator("#tip")).to_contain_text(re.compile("host-slower.*since run 5package numpy 2.5 → 2.6"))
    page.get_by_label("Metric").select_option("load")
    expect(page.locator(".key")).to_contain_text("load-slower")
    assert marked_days(page) == [GREW]
    page.get_by_label("Metric").select_option(label="Host memory")
    expect(page.locator("h1")).to_have_text("Host memory over time")
    assert marked_days(page) == [GREW]


@pytest.mark.parametrize("metric", TREND_METRICS.values(), ids=TREND_METRICS)
def test_a_metrics_chart_has_the_points_of_trend(page, history, metric):
    trend = command(history, "trend", "--json", "--track=track", "--provider=cuda", f"--metric={metric.trend}")
    values = [point["value"] for point in trend["series"][0]["points"]]
    visit(page, f"#latency?track=track&provider=cuda&metric={metric.trend}")
    points = drawn(page).evaluate("node => node.data.find(trace => trace.hoverinfo === 'none').y")
    assert list(map(figure, points)) == list(map(figure, values))
    expect(page.locator(".now .subject")).to_have_text(f"{figure(values[-1])} {metric.unit}")


def test_a_runs_figures_are_those_of_show(page, history):
    results = command(history, "show", "#10", "--json")["results"]
    visit(page, "#run/10")
    for metric in METRICS.values():
        values = [result[metric.field] for result in results]
        shown = page.locator(f".results [data-metric={metric.field}]").all_text_contents()
        assert shown == [figure(value) if metric.unit else f"{value:.0%}" for value in values], metric.field


def test_on_a_phone_a_runs_figures_start_on_the_screen(page):
    page.set_viewport_size(PHONE)
    visit(page, "#run/4")
    first = page.locator(".key-figures li").first
    expect(first).to_contain_text("10.1 msSlower +102%")
    expect(first).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="All results").click()
    for cell in page.locator(".results tr:has(td)").first.locator("td").all()[:2]:
        expect(cell).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize(
    ("words", "runs"),
    [
        ("twice as long", [4]),
        ("the cooling", [6]),
        ("300 mhz", [6]),
        ("error 300 mhz", [6]),
        ("accepted", [8]),
        ("model is bigger", [8]),
        ("3 Mar 2025", [3]),
        ("t4 fail 1.22.0", [8, 6, 4]),
    ],
)
def test_the_search_finds_what_rows_and_findings_show(page, words, runs):
    visit(page, "#runs")
    page.get_by_role("searchbox").fill(words)
    expect(page.locator(".runs tbody th")).to_have_text(list(map(str, runs)))


@pytest.mark.parametrize(("a", "b"), [("nightly-1", "nightly-4"), ("nightly-9", "nightly-3"), ("5555555", "#6")])
def test_two_builds_differ_as_compare_says(page, history, a, b):
    compared = command(history, "compare", a, b)
    visit(page, "#compare?" + urlencode({"a": a, "b": b}))
    rows = [row.locator("th, td").all_text_contents() for row in page.locator(".difference tbody tr").all()]
    listed = re.findall(r"^\W*(\w.*): (\S+) -> (\S+)$", compared, re.MULTILINE)
    assert rows and sorted(map(tuple, rows)) == sorted(listed)
    one, other = re.search(rf"{CASE} +(\S+) +(\S+)", compared).groups()
    expect(page.locator(".compared [data-metric=p50_ms]").last).to_contain_text(f"{one} → {other}")


def test_two_builds_have_a_verdict_only_if_they_were_timed_in_turns(page):
    visit(page, "#run/4")
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".side h2")).to_have_text(["nightly-1", "nightly-4"])
    expect(page.locator(".difference tbody th").first).to_have_text("onnxruntime")
    expect(page.locator(".compared .badge")).to_have_text(["Slower +102%"])
    page.get_by_label("Build A").fill("nightly-8")
    page.keyboard.press("Enter")
    expect(page.locator(".side h2")).to_have_text(["nightly-8accepted", "nightly-4"])
    expect(page.locator(".compared [data-metric=load_ms]").last).to_have_text("900 → 3.02−100%")  # noqa: RUF001
    expect(page.locator(".compared .badge")).to_have_count(0)
    visit(page, "#compare?a=gone&b=4")
    expect(page.locator(".side").first).to_contain_text('no run, label or build "gone"')
