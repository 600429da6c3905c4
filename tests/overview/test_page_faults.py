"""Each view of the HTML report shows a fault where there is one, and none where there isn't."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from ortwatch.db.database import Database
from ortwatch.db.decisions import accept_run, exclude_run, retire_track
from ortwatch.db.writes import save_run
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.request import Selection
from tests.support.browser import drawn, opened, visit, write_page
from tests.support.records import a_result, a_run, save_nights
from tests.support.transfers import command

NOW = datetime.now(UTC)


def timed(model="m", provider="cpu", p50_ms=1.0, dims=None, options=None, **fields):
    fields = {"speed": "same", "outputs": "match", "items_per_s": 1000 / p50_ms, "hardware": provider, **fields}
    result = a_result(model, provider, p50_ms=p50_ms, **fields)
    return replace(result, case=replace(result.case, dims=dims or {}, options=options or {}))


def failing(code, result, *others, verdict="fail", **fields):
    finding = Finding(code, "error", f"It is {code}.").about([result.case])
    return a_run(replace(result, passed=False), *others, verdict=verdict, findings=(finding,), **fields)


def of_whole(code, *results, verdict="fail"):
    return a_run(*results, verdict=verdict, findings=(Finding(code, "error", f"It is {code}."),))


def lengths(provider, times, **fields):
    return [timed("m", provider, ms, {"length": length}, **fields) for length, ms in zip((16, 128), times, strict=True)]


BOTH, CPU = a_run(timed(), timed(provider="cuda")), a_run(timed())
LOST_CUDA = failing("provider-lost", a_result(provider="cuda", status="failed"), timed())
SLOW = failing("slower", timed(speed="slower"))
SHORT, LONG = lengths("cuda", (1.0, 2.0), host_mb=500.0, gpu_mb=400.0)
TRACKS = {
    "two faults": [BOTH, LOST_CUDA, SLOW],
    "outage": [BOTH, LOST_CUDA, of_whole("image-missing", verdict="error")],
    "dropped": [BOTH, LOST_CUDA, CPU],
    "noisy": [CPU, SLOW, a_run(timed(speed="inconclusive"))],
    "moved": [CPU, replace(SLOW, host="other")],
    "rebuilt": [CPU, replace(SLOW, host="other", build=Build("b"))],
    "undecided": [failing("speed-inconclusive", timed(speed="inconclusive"), verdict="error")],
    "gone": [of_whole("model-gone", timed())],
    "limit": [CPU, failing("over-limit", timed())],
    "memory": [a_run(SHORT, LONG), failing("memory-grew", replace(LONG, host_mb=501.0, gpu_mb=900.0), SHORT)],
    "lengths": [a_run(*lengths("cpu", (10.0, 80.0)), *lengths("cuda", (1.0, 2.0), options={"use_tf32": "0"}))],
    "apart": [CPU, a_run(timed(provider="cuda"))],
    "retired": [BOTH],
    "accepted": [CPU, failing("outputs-differ", timed(outputs="differ"))],
    "excluded": [CPU, SLOW],
    "cuda unused": [
        replace(BOTH, environment=Environment("1.21", cuda="12.4")),
        replace(CPU, environment=Environment("1.22")),
    ],
    "cpu fails": [BOTH, SLOW],
    "numbered": [replace(CPU, build=Build("b", "2"))],
}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Each track's runs are a day apart and end now, and its first run is their baseline."""
    database, last = Database(str(tmp_path_factory.mktemp("faults") / "history.db")), {}
    for track, runs in TRACKS.items():
        baseline = None
        for place, run in enumerate(runs, 1):
            time = NOW - timedelta(days=len(runs) - place)
            results = tuple(replace(result, baseline_run=baseline) for result in run.results)
            fields = {"uuid": a_run().uuid, "track": track, "started": time, "finished": time, "results": results}
            last[track] = save_run(database, replace(run, **fields))
            baseline = baseline or last[track].number
    save_nights(database, [1.0] * 12 + [4.0] * 12, track="stopped", speed="same")
    retire_track(database, "retired", None)
    for track in ("accepted", "excluded"):
        accept_run(database, last[track], (), retire=False, reason=None)
    exclude_run(database, last["excluded"], undo=False, reason=None)
    return database


def texts(page, view, track, selector, more=""):
    visit(page, f"#{view}?track={track.replace(' ', '+')}{more}")
    return page.locator(selector).all_text_contents()


def why(page, track):
    (text,) = texts(page, "overview", track, ".why")
    return text


def marks(page):
    """Count the crosses and the triangles of each chart."""
    for chart in page.locator("div.chart").all():
        chart.scroll_into_view_if_needed()
    page.wait_for_function("!document.querySelector('div.chart:not([data-drawn])')")
    return page.locator("div.chart").evaluate_all("all => all.map(node => node.data.slice(-2).map(t => t.x.length))")


@pytest.mark.parametrize(("track", "newer", "run"), [("two faults", "slower", 2), ("outage", "image-missing", 5)])
def test_a_newer_error_hides_no_open_fault(page, history, tmp_path, track, newer, run):
    reports = [why(page, track)]
    for name in ("r.md", "r.xml"):
        command("report", "--out", tmp_path / name, "--track", track, "--db", history.name)
        reports.append((tmp_path / name).read_text())
    for text in reports:
        assert text.index(f"It is {newer}.") < text.index(f"Still open from run {run}: It is provider-lost.")


def test_retiring_cases_is_offered_only_when_the_last_run_left_them_out(page):
    assert "--retire" in why(page, "dropped")
    assert "No later run" in why(page, "noisy") and "accept" not in why(page, "noisy")


def test_a_break_on_another_host_names_the_host_and_a_new_build_too(page):
    assert why(page, "moved").endswith("Changedhost host → other")
    assert why(page, "rebuilt").endswith("Changedbuild aaaaaaaaaaaa → bhost host → other")


def test_the_grid_shows_an_undecided_case_as_inconclusive(page):
    assert texts(page, "builds", "undecided", ".grid td") == ["Inconclusive"]


def test_the_grid_shows_an_error_of_the_whole_run_beside_its_good_cases(page):
    assert texts(page, "builds", "gone", ".grid tbody :is(code, td)") == ["model-gone", "Same"]


def test_a_case_over_its_limit_is_marked_on_its_chart(page):
    assert texts(page, "latency", "limit", ".now p") == ["over-limit"]
    assert marks(page) == [[1, 0]]


def test_more_memory_is_marked_only_for_the_case_and_the_kind_that_grew(page):
    assert texts(page, "latency", "memory", ".now p", "&metric=gpu-memory") == ["+125% on baseline", "+0% on baseline"]
    assert marks(page) == [[0, 1], [0, 0]]
    visit(page, "#latency?track=memory&metric=memory")
    assert marks(page) == [[1, 0], [0, 0]]


def test_a_gpu_with_options_of_its_own_is_compared_with_the_cpu_on_the_same_dimensions(page):
    assert texts(page, "gpu", "lengths", ".speedup p") == ["1.00 vs 10.0 ms", "2.00 vs 80.0 ms"]


@pytest.mark.parametrize(
    ("view", "track", "selector", "time"),
    [
        ("gpu", "apart", ".speedup", NOW - timedelta(days=1)),
        ("gpu", "retired", ".speedup", NOW),
        ("throughput", "retired", ".best", NOW),
        ("latency", "stopped", ".now", datetime(2026, 1, 24, tzinfo=UTC)),
    ],
)
def test_a_figure_that_is_no_longer_measured_has_its_date(page, view, track, selector, time):
    assert texts(page, view, track, selector)[0].endswith(f" {time.day} {time:%b %Y}")


def test_accepted_numbers_are_the_baseline_and_an_excluded_run_is_no_longer_accepted(page):
    assert texts(page, "latency", "accepted", ".now p") == ["The baseline"]
    assert texts(page, "runs", "excluded", ".tag") == ["excluded"]


def test_a_large_step_is_a_multiple_as_in_trend(page):
    assert texts(page, "latency", "stopped", ".steps .badge") == ["4.0 times slower"]
    assert drawn(page).locator(".annotation").text_content() == "4.0 times"


def test_cuda_that_a_run_didnt_ask_for_is_no_difference_between_builds(page):
    assert texts(page, "compare", "cuda unused", ".difference tbody th") == ["onnxruntime"]


def test_a_number_that_is_also_a_label_offers_the_other_run(page):
    visit(page, "#compare?a=2&b=1")
    page.get_by_text("2 is also the label of").get_by_role("link").click()
    page.locator(".side", has_text="numbered").wait_for()
    assert page.locator(".side h2").first.text_content() == "2"


def test_a_report_of_one_provider_doesnt_blame_it_for_anothers_failure(browser, history, tmp_path):
    selection = Selection(tracks=("cpu fails",), providers=("cuda",))
    with opened(browser, write_page(history, tmp_path / "report.html", selection)) as page:
        assert texts(page, "throughput", "cpu fails", ".lines li")[0].count("peak 1,000/s on") == 1
        assert texts(page, "builds", "cpu fails", ".grid td")[0] == "No result is among those selected · slower"
