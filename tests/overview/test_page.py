"""The HTML report in Chromium. `opened` fails a test on any complaint in the console, dialog or request."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from ortwatch.db.database import Database
from ortwatch.db.decisions import accept_run
from ortwatch.db.writes import save_run
from ortwatch.records.environment import Build, Change, Environment, Gpu
from ortwatch.records.finding import Finding
from ortwatch.records.request import Selection
from tests.support.browser import PHONE, drawn, opened, visit, write_page
from tests.support.records import a_result, a_run, save_nights

VIEWS = ["#overview", "#latency", "#throughput", "#gpu", "#builds", "#compare", "#runs"]
NIGHTS, UPGRADE = 24, 12
TODAY = datetime.now(UTC) - timedelta(hours=1)
WITHOUT_GPU = Environment("1.22.0", cpu="EPYC")
HOSTILE = "</script><!--<img src=x onerror=alert(1)><a href='#x'><b>%{y}</b></a>&amp;{{7*7}}" + "W" * 60


def when(night):
    return TODAY - timedelta(days=NIGHTS - 1 - night)


def day(night):
    return f"{when(night).day} {when(night):%b %Y}"


def timed(model, provider, batch, night, upgraded):
    slowed = upgraded and (model, provider) == ("btsbot", "cuda")
    ms = {"cpu": 8.0 * batch, "cuda": 10.0}[provider] * (1.25 if slowed else 1) * (1 + 0.002 * (night % 3 - 1))
    judged = {"speed": "same", "ratio": 1.0, "compared_by": "pairs", "baseline_run": 1} if night else {}
    hardware = {"cpu": "EPYC", "cuda": "Tesla T4"}[provider]
    figures = {"p50_ms": ms, "spread": 0.04, "items_per_s": batch * 1000 / ms, "p99_ms": 1234.0, "load_ms": 0.0123}
    return a_result(model, provider, batch, hardware=hardware, outputs="match", **figures, **judged)


def nightly(night, **fields):
    upgraded = night >= UPGRADE
    cases = [
        (model, provider, batch) for model in ("acai", "btsbot") for provider in ("cpu", "cuda") for batch in (1, 8)
    ]
    fields = {
        "started": when(night),
        "track": "broker",
        "build": Build(f"sha256:{night:064x}", f"nightly-{night}"),
        "environment": Environment("1.22.0" if upgraded else "1.21.1", cpu="EPYC", gpus=(Gpu("Tesla T4"),)),
    } | fields
    return a_run(*(timed(*case, night, upgraded) for case in cases), **fields)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Runs 1 to 24 are broker's, where btsbot slows on the T4 at 13. 25 loses the GPU, and 26 is a candidate."""
    database = Database(str(tmp_path_factory.mktemp("page") / "history.db"))
    for night in range(NIGHTS):
        save_run(database, nightly(night))
    last = nightly(NIGHTS, verdict="fail", started=TODAY + timedelta(minutes=10), environment=WITHOUT_GPU)
    lost = Finding("cudnn-missing", "error", "It needs libcudnn.so.9.", "pip install cudnn", evidence="dlopen failed")
    results = (timed("btsbot", "cpu", 1, 1, True), a_result("btsbot", "cuda", status="failed", hardware="EPYC"))
    save_run(database, replace(last, results=results, findings=(lost,), changes=(Change("cudnn", "9.1", None),)))
    save_run(database, nightly(1, started=TODAY + timedelta(minutes=30), purpose="candidate", build=Build("b", "pr-7")))
    for night in range(5):
        save_run(database, a_run(a_result("old", speed="same"), track="archive", started=when(night)))
    save_run(database, a_run(a_result("new", speed="same"), track="filter", started=TODAY))
    return database


def sideways_scroll(page):
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def test_it_opens_on_each_tracks_state_in_words_with_the_worst_first(page):
    visit(page, "#overview")
    expect(page.locator("h1")).to_have_text("2 of 3 tracks need attention")
    expect(page.locator(".track-status .state")).to_have_text(["Broken", "Stopped", "Good"])
    broken, stopped, _ = page.locator(".track-status").all_inner_texts()
    assert all(words in broken for words in ("broker", "It needs libcudnn.so.9.", "run 25", "pip install cudnn"))
    assert "No run for 19 days. It used to run every day" in stopped


def test_one_look_tells_when_a_model_got_slower_on_a_gpu_and_what_changed(page):
    visit(page, "#overview")
    event = page.locator(".event")
    for words in ("25% slower", day(UPGRADE), "btsbot", "Tesla T4", "onnxruntime 1.21.1 → 1.22.0"):
        expect(event).to_contain_text(words)
    expect(event).to_be_in_viewport(ratio=1)
    event.get_by_role("link", name="btsbot").click()
    expect(page.locator("h1")).to_have_text("Latency over time")
    expect(page.locator(".series h2")).to_have_text(["btsbot cuda · batch 1", "btsbot cuda · batch 8"])


def test_a_chart_draws_the_series_its_spread_baseline_step_and_failure(page):
    visit(page, "#latency?model=btsbot&provider=cuda&batch=1")
    chart = drawn(page)
    low, high, median, baseline, failures, _ = chart.evaluate("node => node.data.map(trace => trace.y)")
    times = [timed("btsbot", "cuda", 1, night, night >= UPGRADE).p50_ms for night in range(NIGHTS)]
    assert median == pytest.approx(times, rel=1e-4)
    assert (low[0], high[0]) == pytest.approx((times[0] * 0.98, times[0] * 1.02))
    assert (set(baseline) - {None}, len(failures)) == ({9.98}, 1)
    expect(chart.locator(".annotation")).to_have_text("+25%")
    expect(page.locator(".now")).to_contain_text("Failed")
    page.get_by_role("link", name="Ratio to baseline").click()
    expect(page.locator(".key")).to_contain_text("timed in turns")
    assert drawn(page).evaluate("node => node.data[0].y") == [1] * (NIGHTS - 1)


def test_a_point_gives_details_on_hover_and_opens_its_run(page):
    visit(page, "#latency?model=btsbot&provider=cuda&batch=1")
    drawn(page).locator(".scatterlayer .point").nth(UPGRADE).hover(force=True)
    expect(page.locator("#tip")).to_contain_text(re.compile(r"nightly-12.*12\.5 ms.*25% slower from here"))
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("h1")).to_contain_text("Run 13")


def test_dragging_over_a_chart_narrows_the_period_of_every_view(page):
    visit(page, "#latency?model=btsbot&provider=cuda&batch=1")
    points = drawn(page).locator(".scatterlayer .point")
    start, end = points.nth(4).bounding_box(), points.nth(9).bounding_box()
    page.mouse.move(start["x"] - 10, start["y"])
    page.mouse.down()
    page.mouse.move(end["x"] + 15, end["y"], steps=3)
    page.mouse.up()
    expect(page.get_by_label("Period")).to_have_value("custom")
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator(".runs tbody th")).to_have_text([str(run) for run in range(10, 4, -1)])


def test_filters_narrow_a_view_follow_to_the_next_and_back_undoes_them(page):
    visit(page, "#latency")
    series = page.locator(".series")
    expect(series).to_have_count(10)
    for name, value, left in [("Track", "broker", 8), ("Hardware", "Tesla T4", 4), ("Batch", "8", 2)]:
        page.get_by_label(name, exact=True).select_option(value)
        expect(series).to_have_count(left)
    assert page.url.endswith("#latency?track=broker&hardware=Tesla+T4&batch=8")
    page.get_by_role("link", name="GPU vs CPU").click()
    expect(page.locator(".speedups thead th")).to_have_text(["Model", "Batch 8"])
    page.go_back()
    page.go_back()
    expect(series).to_have_count(4)
    expect(page.get_by_label("Batch", exact=True)).to_have_value("")
    page.get_by_role("link", name="Clear").click()
    expect(series).to_have_count(10)


def test_a_filter_for_a_gpu_keeps_the_runs_that_failed_on_it(page):
    visit(page, "#runs?hardware=Tesla+T4&verdict=fail")
    expect(page.locator(".runs tbody th")).to_have_text(["25"])


def test_runs_are_found_by_a_finding_and_candidates_are_marked(page):
    visit(page, "#runs")
    page.get_by_role("searchbox").fill("CUDNN-miss")
    expect(page.locator(".runs tbody th")).to_have_text(["25"])
    assert page.url.endswith("#runs?find=CUDNN-miss")
    page.get_by_role("searchbox").fill("pr-7")
    expect(page.locator(".runs .tag")).to_have_text(["candidate"])


def test_throughput_and_the_gpus_gain_come_from_the_latest_tracked_run(page):
    until = f"until={TODAY + timedelta(minutes=5):%Y-%m-%dT%H:%MZ}"
    visit(page, f"#throughput?model=btsbot&{until}")
    lines = drawn(page).evaluate("node => node.data.map(trace => [trace.x, trace.y])")
    assert lines == [[[1, 8], [125, 125]], [[1, 8], [79.8, 639]]]
    visit(page, f"#gpu?{until}")
    gains = ["1.3× slower", "6.4× faster", "1.6× slower", "5.1× faster"]  # noqa: RUF001
    expect(page.locator(".speedup a")).to_have_text(gains)


def test_a_case_that_now_fails_on_the_gpu_has_no_latest_throughput_or_gain(page):
    visit(page, "#throughput?model=btsbot&provider=cuda")
    assert drawn(page).evaluate("node => node.data.map(trace => trace.x)") == [[8]]
    expect(page.locator(".lines li")).to_contain_text([f"peak 639/s on {day(NIGHTS - 1)}", "batch 1Failed"])
    visit(page, "#gpu?model=btsbot&hardware=t4")
    failed, not_run_again = page.locator(".speedup").all_text_contents()
    assert failed == f"FailedLast timed {day(NIGHTS - 1)}"
    assert not_run_again.endswith(f"12.5 vs 64.1 msLast timed {day(NIGHTS - 1)}")
    page.get_by_role("link", name="Failed").click()
    expect(page.locator("h1")).to_have_text("Run 25 Fail")


def test_the_grid_has_each_builds_worst_case_for_each_model(page):
    visit(page, "#builds?track=broker")
    expect(page.locator(".grid thead th")).to_have_text(["Build", "acai", "btsbot"])
    rows = page.locator(".grid tbody tr")
    expect(rows.nth(0)).to_contain_text("pr-7candidate")
    expect(rows.nth(1).locator("td")).to_have_text(["", "Failed"])
    expect(rows.nth(2).locator("td")).to_have_text(["Same", "Same"])
    rows.nth(1).get_by_text("Failed").click()
    expect(page.locator("h1")).to_have_text("Run 25 Fail")


def test_a_case_that_ran_as_fast_and_didnt_pass_is_failed_in_the_grid(browser, tmp_path):
    database = Database(str(tmp_path / "history.db"))
    save_run(database, a_run(a_result(speed="same", outputs="match", passed=False), verdict="fail"))
    with opened(browser, write_page(database, tmp_path / "report.html"), "#builds") as page:
        expect(page.locator(".grid tbody td")).to_have_text(["Failed"])


def test_the_overview_tells_an_accepted_fault_from_an_open_one_and_from_an_undecided_run(browser, tmp_path):
    database, slow = Database(str(tmp_path / "history.db")), a_result(speed="slower", passed=False)

    def save(track, code, verdict):
        finding = Finding(code, "error", f"It is {code}.", cases=(slow.case.title,))
        return save_run(database, a_run(slow, track=track, verdict=verdict, findings=(finding,)))

    accept_run(database, save("accepted", "slower", "fail"), (), retire=False, reason=None)
    save("open", "slower", "fail")
    save_run(database, a_run(a_result(speed="inconclusive"), track="open"))
    save("undecided", "host-slower", "error")
    with opened(browser, write_page(database, tmp_path / "report.html"), "#overview") as page:
        expect(page.locator(".track-status .state")).to_have_text(["Broken", "Inconclusive", "Good"])
        expect(page.locator(".track-status .why")).to_contain_text(["No later run", "It is host-slower.", "Accepted"])


def test_a_run_has_its_findings_changes_and_figures(page):
    visit(page, "#run/25")
    expect(page.locator(".finding")).to_contain_text(re.compile("cudnn-missing.*dlopen failed.*pip install cudnn"))
    expect(page.locator(".difference tbody :is(th, td)")).to_have_text(["cudnn", "9.1", "none"])
    figures = ["Failedbtsbot", "8.00", "Same +0%", "Match", "1,234", "125", "0.0123", "4%"]
    expect(page.locator(".results td")).to_have_text(figures)
    page.get_by_role("link", name="Earlier").click()
    expect(page.locator("h1")).to_have_text("Run 24 Pass")


@pytest.mark.parametrize(
    ("fragment", "words"),
    [
        ("#run/999", "That run isn't in this report"),
        ("#latency?model=gone&since=never", "No series matches these filters"),
        ("#constructor?%=%", "2 of 3 tracks need attention"),
    ],
)
def test_a_stale_or_mangled_link_still_shows_something_useful(page, fragment, words):
    visit(page, fragment)
    expect(page.locator("main")).to_contain_text(words)


def test_back_returns_to_the_same_place_in_a_list(page):
    visit(page, "#runs")
    link = page.get_by_role("link", name="1", exact=True)
    link.click()
    expect(page.locator("h1")).to_have_text("Run 1 Pass")
    page.go_back()
    expect(link).to_be_in_viewport()


def test_the_theme_follows_the_system_until_the_reader_chooses_and_charts_follow_it(page):
    visit(page, "#latency?model=old")
    line = drawn(page).locator(".js-line").nth(2)
    light = line.evaluate("node => node.style.stroke")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    expect(line).not_to_have_css("stroke", light)
    page.get_by_role("button", name="Dark theme").click()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
    expect(line).to_have_css("stroke", light)


def test_no_view_scrolls_sideways_on_a_phone(page):
    page.set_viewport_size(PHONE)
    for fragment in ["#run/13", "#run/25", *VIEWS]:
        visit(page, fragment)
        assert sideways_scroll(page) == 0, fragment
    page.get_by_role("button", name="Filters").click()
    page.get_by_label("Track", exact=True).select_option("filter")
    expect(page.locator(".runs tbody th")).to_have_text(["32"])


def test_a_shared_link_opens_its_view_and_the_keyboard_reaches_a_run(browser, file):
    with opened(browser, file, "#runs?verdict=fail") as page:
        for key in ["Tab", "Enter", *["Tab"] * 6]:  # Skip to the content, then pass the search and the four verdicts.
            page.keyboard.press(key)
        expect(page.locator(":focus")).to_have_text("25")
        page.keyboard.press("Enter")
        expect(page.locator("h1:focus")).to_have_text("Run 25 Fail")


@pytest.mark.full
def test_a_tap_on_a_point_shows_its_details_with_a_link(browser, file):
    with opened(browser, file, "#latency?model=old", viewport=PHONE, has_touch=True, is_mobile=True) as page:
        drawn(page).locator(".scatterlayer .point").first.tap(force=True)
        page.locator("#tip").get_by_role("link").tap()
        expect(page.locator("h1")).to_have_text("Run 27 Pass")


def test_a_runs_own_report_opens_on_it_and_says_what_was_selected(browser, history, tmp_path):
    with opened(browser, write_page(history, tmp_path / "run.html", Selection(tracks=("broker",)), 26)) as page:
        expect(page.locator("h1")).to_have_text("Run 26 Passcandidate")
        expect(page.locator(".selected")).to_contain_text("track broker")
        page.get_by_role("link", name="Builds").click()
        page.go_back()
        expect(page.locator("h1")).to_contain_text("Run 26")


def test_an_empty_history_says_how_to_fill_it(browser, tmp_path):
    with opened(browser, write_page(Database(str(tmp_path / "empty.db")), tmp_path / "empty.html")) as page:
        expect(page.locator("main")).to_contain_text(re.compile("No runs yet.*ortwatch run"))


def test_a_history_of_one_run_that_measured_nothing_has_every_view(browser, tmp_path):
    database = Database(str(tmp_path / "history.db"))
    save_run(database, a_run(verdict="error", build=Build(), findings=(Finding("no-engine", "error", "No Docker."),)))
    with opened(browser, write_page(database, tmp_path / "report.html")) as page:
        expect(page.locator(".track-status")).to_contain_text(re.compile("Unmeasured.*No Docker"))
        for fragment in [*VIEWS, "#run/1"]:
            visit(page, fragment)
        expect(page.locator("main")).to_contain_text("Nothing was measured")


def test_imported_and_matrix_runs_alone_set_no_state_and_only_the_imported_form_a_series(browser, tmp_path):
    database = Database(str(tmp_path / "history.db"))
    save_nights(database, [1.0] * 12 + [2.0] * 12, purpose="imported", imported=True, build=Build(label="old"))
    save_run(database, nightly(NIGHTS - 1, purpose="matrix"))
    with opened(browser, write_page(database, tmp_path / "report.html"), "#builds") as page:
        expect(page.locator(".grid .tag")).to_have_text(["matrix", *["imported"] * 24])
        visit(page, "#overview")
        expect(page.locator("main")).to_contain_text("Only tracked runs give a track a state")
        expect(page.locator(".event")).to_contain_text("Imported measurements don't say what changed")
        expect(page.locator(".series h2 a")).to_have_text(["m"])
        visit(page, "#runs?verdict=pass")
        expect(page.locator(".runs tbody th")).to_have_text(["25"])
        visit(page, "#compare?a=1&b=24")
        expect(page.locator("main")).to_contain_text("The software of run 1 isn't known.")


def test_names_labels_and_logs_stay_text_however_long(browser, tmp_path):
    database, x = Database(str(tmp_path / "history.db")), HOSTILE
    names = dict.fromkeys(["suite", "target", "track", "host"], x)
    for night in range(NIGHTS):
        run = nightly(night, verdict="fail", build=Build(x, x), changes=(Change(x, x, x),), **names)
        results = [each for each in run.results if each.case.model == "btsbot"]
        results = [replace(each, hardware=x, case=replace(each.case, model=x, options={x: x})) for each in results]
        environment = Environment(f"{x}{night >= UPGRADE}", cpu=x, gpus=(Gpu(x),))
        finding = Finding(x, "error", f"\u202e{x}\x1b[31m", x, (x,), x)
        saved = save_run(database, replace(run, results=tuple(results), environment=environment, findings=(finding,)))
    accept_run(database, saved, (), False, x)
    with opened(browser, write_page(database, tmp_path / "report.html", Selection(tracks=(x,)))) as page:
        for fragment in [*VIEWS, "#run/24"]:
            visit(page, fragment)
            if fragment in ("#latency", "#throughput"):
                drawn(page).locator(".scatterlayer .point").first.hover(force=True)
                expect(page.locator("#tip")).to_contain_text(x)
            expect(page.locator("main")).to_contain_text(x)
            assert page.locator("img, [href='#x'], [*|href='#x']").count() == 0, fragment
        assert page.locator(".message").text_content() == x
        page.set_viewport_size(PHONE)
        for fragment in [*VIEWS, "#run/13"]:
            visit(page, fragment)
            assert sideways_scroll(page) == 0, fragment


def test_the_pages_policy_forbids_requests_and_other_scripts(browser, file):
    with browser.contexts[0].new_page() as page:
        page.goto(file.as_uri())
        refused = page.evaluate("""() => new Promise(done => {
            const refused = [];
            addEventListener("securitypolicyviolation", event => {
                if (refused.push(event.effectiveDirective) === 3) done(refused);
            });
            fetch(location.href).catch(() => {});
            new Image().src = "missing.png";
            document.head.append(Object.assign(document.createElement("script"), {text: "1"}));
            setTimeout(() => done(refused), 30000);
        })""")
    assert sorted(refused) == ["connect-src", "img-src", "script-src-elem"]
