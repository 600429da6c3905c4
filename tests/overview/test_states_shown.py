"""What `ortwatch report` says of each track and each change in speed, in Chromium and in Markdown."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding
from ortwatch.report import wording
from tests.support.browser import drawn, opened, visit
from tests.support.histories import simulate_history
from tests.support.records import a_result, a_run, save_nights
from tests.support.transfers import command

NOW = datetime.now(UTC)
ACCEPT = "ortwatch accept"


def days_ago(days):
    return NOW - timedelta(days=days, hours=1)


def until(days):
    return f"{days_ago(days) + timedelta(minutes=1):%Y-%m-%dT%H:%M:%SZ}"


def save(database, track, days, code=None, runtime="1.21", ms=1.0):
    result = a_result(speed="slower" if code == "slower" else "same", p50_ms=ms, passed=not code)
    run = a_run(result, track=track, target=track, environment=Environment(runtime))
    if code == "image-missing":
        run = replace(run, results=(), verdict="error", findings=(Finding(code, "error", "It is gone."),))
    elif code:
        finding = Finding(code, "error", f"It is {code}.", f"{ACCEPT} last").about([result.case])
        run = replace(run, verdict="fail", findings=(finding,))
    return save_run(database, replace(run, started=days_ago(days), finished=days_ago(days)))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Runs 1 to 6 are broken's, which an upgrade broke at run 2. Only retired's runs end before the last two days."""
    database = Database(str(tmp_path_factory.mktemp("states") / "history.db"))
    save(database, "broken", 5)
    for days, code in zip(range(4, -1, -1), ["crashed", "hung", "image-missing", "hung", "crashed"], strict=True):
        save(database, "broken", days, code, "1.22")
    for days, code in [(2, None), (1, "crashed"), (0, "image-missing")]:
        save(database, "outage", days, code, "1.22" if code else "1.21")
    for days in range(30, 25, -1):
        save(database, "retired", days)
    for days in range(40, -1, -1):
        save(database, "faster", days, runtime="1.22" if days < 2 else "1.21", ms=1.0 if days > 2 else 0.8)
    save(database, "accepted", 2)
    slow = save(database, "accepted", 1, "slower")
    command("accept", slow.number, "--db", database.name)
    command("retire", "retired", "--reason", "It was replaced.", "--db", database.name)
    return database


def report(history, file, *flags):
    command("report", "--out", file, "--db", history.name, *flags)
    return file


def rows(page):
    """Return the text of each track's row, by the track's name."""
    listed = page.locator(".track-status").all()
    return {row.locator(".subject").text_content(): row.text_content() for row in listed}


def test_an_accepted_run_is_no_longer_broken_and_no_report_offers_to_accept_it(page, history, tmp_path):
    visit(page, "#overview")
    row = rows(page)["accepted"]
    assert row.startswith("Good") and "Accepted" in row and ACCEPT not in row
    markdown = report(history, tmp_path / "r.md", "--track=accepted").read_text()
    assert markdown.startswith("### ortwatch pass") and ACCEPT not in markdown


def test_a_break_is_dated_from_its_first_night_and_blamed_on_the_upgrade(page):
    visit(page, "#overview")
    broken, outage = rows(page)["broken"], rows(page)["outage"]
    assert all(words in broken for words in ("Sincerun 2,", "5 runs", "onnxruntime 1.21 → 1.22"))
    assert all(words in outage for words in ("Unmeasured", "Broken sincerun 8,", "onnxruntime 1.21 → 1.22"))


def test_a_retired_track_is_folded_away_and_needs_no_attention(page):
    visit(page, "#overview")
    assert page.locator("h1").text_content() == "2 of 4 tracks need attention"
    row = page.locator(".track-status", has_text="retired")
    assert not row.is_visible()
    page.get_by_text("1 track", exact=True).click()
    assert row.is_visible() and row.locator(".state").text_content() == "Retired"
    assert "It was replaced." in row.text_content()


def test_a_link_to_a_past_period_shows_its_runs_and_not_todays_states(page):
    visit(page, f"#overview?until={until(5)}")
    assert page.locator("h1").text_content() == "A past period"
    assert page.locator(".track-status .state").all_text_contents() == ["Pass"] * 3
    assert "Run 1" in rows(page)["broken"]
    visit(page, f"#overview?until={until(1)}")
    assert rows(page)["accepted"].startswith("Failaccepted")


def test_a_report_of_the_last_days_keeps_an_older_break_and_a_step_on_its_first_night(browser, history, tmp_path):
    with opened(browser, report(history, tmp_path / "r.html", "--since=3d")) as page:
        assert all(words in rows(page)["broken"] for words in ("Sincerun 2,", "5 runs", "1.21 → 1.22"))
        (event,) = page.locator(".event").all_text_contents()
        assert "20% faster" in event


def test_a_step_whose_place_is_open_names_its_span_and_all_that_changed_in_it(browser, tmp_path):
    times = [1.0, 1.02, 0.98, 0.99] * 5 + [1.7] + [1.2, 1.22, 1.18, 1.19] * 5
    database = Database(str(tmp_path / "history.db"))

    def environment(night):
        return Environment(packages={"a": "2" if night >= 20 else "1", "b": "2" if night >= 21 else "1"})

    save_nights(database, times, environment=environment)
    with opened(browser, report(database, tmp_path / "r.html")) as page:
        in_overview = page.locator(".event .causes").text_content()
        visit(page, "#latency")
        under_the_chart = page.locator(".steps > li").text_content()
        run = int(page.locator(".steps a").get_attribute("href").removeprefix("#run/"))
        drawn(page).locator(".scatterlayer .point").nth(run - 1).hover(force=True)
        on_hover = page.locator("#tip .causes").text_content()
    for text in (in_overview, under_the_chart, on_hover):
        assert all(words in text for words in ("from 21 to 22", "package a 1 → 2", "package b 1 → 2"))


def test_a_report_of_a_past_period_has_the_states_of_that_time(browser, history, tmp_path):
    with opened(browser, report(history, tmp_path / "r.html", "--until", until(1))) as page:
        assert page.locator("h1").text_content().startswith("As of ")
        assert rows(page)["accepted"].startswith("Broken")
        assert "No run for 25 days" in rows(page)["retired"]
    before_the_break = report(history, tmp_path / "r.md", "--track=broken", "--until", until(5)).read_text()
    before_the_accept = report(history, tmp_path / "r.md", "--track=accepted", "--until", until(1)).read_text()
    assert before_the_break.startswith("### ortwatch pass")
    assert before_the_accept.startswith("### ortwatch fail")


def test_the_page_and_trend_put_every_simulated_step_on_its_upgrade_with_the_same_figures(browser, tmp_path):
    history = simulate_history(tmp_path / "history.db", 600)
    series = command("trend", "--db", history.name)["series"]
    points = [point for each in series for point in each["change_points"]]
    assert {point["changes"][0]["component"] for point in points} == {"onnxruntime"}
    assert all(point["earliest_run"] == point["latest_run"] for point in points)
    with opened(browser, report(history, tmp_path / "r.html")) as page:
        page.locator("ol.rows + button.more").click()
        links = page.locator(".event-head a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
        assert links == [f"#run/{run}" for run in sorted({point["run"] for point in points}, reverse=True)]
        visit(page, "#latency?track=team/archive&model=btsbot&provider=cuda&batch=1")
        shown = page.locator(".steps li").all_text_contents()
    filters = "--track=team/archive", "--model=btsbot", "--provider=cuda", "--batch=1"
    (one,) = command("trend", *filters, "--db", history.name)["series"]
    assert len(one["change_points"]) == 2
    for point in one["change_points"]:
        assert any(f"{wording.figure(point['before'])} → {wording.figure(point['after'])} ms" in text for text in shown)
