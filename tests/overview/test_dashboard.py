"""`ortwatch dashboard`: the real command, read by Chromium and over plain HTTP."""

import os
import signal
import socket
import sqlite3
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from sqlalchemy import delete

from ortwatch.cli.group import cli
from ortwatch.db import schema
from ortwatch.db.database import Database, NoHistory
from ortwatch.db.decisions import exclude_run
from ortwatch.db.writes import Writer, add_causes, save_run
from ortwatch.notify.message import body
from ortwatch.overview.dashboard import latest, pages
from ortwatch.overview.dashboard.latest import LATEST_RUNS, LatestRuns
from ortwatch.overview.dashboard.pages import Pages, read_version
from ortwatch.overview.queries import read_overview
from ortwatch.overview.records import Notice
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.request import EVERYTHING
from ortwatch.records.run import Cause
from tests.support.command import ORTWATCH, ortwatch
from tests.support.dashboard import chromium_on_loopback, dashboard, dashboard_of
from tests.support.formats import restore
from tests.support.models import write_model
from tests.support.processes import eventually, running
from tests.support.records import a_result, a_run, save_nights

PASSWORD = "hunter2: größer"
NOBODY = 65534
STATES = ".track-status :is(.state, .subject, .facts)"
CHECK_NOW = "document.dispatchEvent(new Event('visibilitychange'))"


@pytest.fixture(scope="module")
def browser():
    with chromium_on_loopback() as browser:
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.contexts[0].new_page() as page:
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
    assert not errors


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    return str(tmp_path / "history.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def shows(page, selector, text):
    page.locator(selector, has_text=text).wait_for()


def save_slower(database):
    result = a_result(speed="slower", passed=False, baseline_run=1)
    finding = Finding("slower", "error", "1 case is slower.", "ortwatch accept last").about([result.case])
    return save_run(database, a_run(result, verdict="fail", findings=(finding,)))


def refusal(*flags):
    done = CliRunner().invoke(cli, ["dashboard", *flags])
    return done.exit_code, " ".join(done.output.split())


def test_an_open_page_shows_a_new_run_and_an_accept_and_says_when_its_server_has_gone(page, tmp_path, monkeypatch):
    save_run(database := Database(None), a_run(a_result()))
    with dashboard(tmp_path) as served:
        page.goto(served.url)
        shows(page, "h1", "track is good")
        assert page.is_hidden("#live")
        save_slower(database)
        shows(page, "h1", "track needs attention")

        page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
        assert CliRunner().invoke(cli, ["accept", "last"]).exit_code == 0
        page.evaluate(CHECK_NOW)
        shows(page, "#live", "out of date")  # A reader who has selected text isn't interrupted.
        page.click("#live button")
        shows(page, "h1", "track is good")

        monkeypatch.setenv("ORTWATCH_DASHBOARD_URL", served.url)
        run = save_slower(database)
        page.goto(body(Notice("broke", run)).splitlines()[-1])  # Only the fragment changes, so nothing is loaded yet.
        shows(page, "h1", "Run 3")

        served.command.process.send_signal(signal.SIGTERM)
        assert served.command.process.wait(400) == 0
        page.evaluate(CHECK_NOW)
        shows(page, "#live", "doesn't answer")


def test_a_large_history_shows_every_state_and_its_latest_runs_at_once_and_then_all_of_them(page, tmp_path):
    save_nights(database := Database(None), [1] * 5, track="silent")
    save_slower(database)
    with database.writing() as connection:
        for _ in range(LATEST_RUNS + 1):
            Writer(connection).add_run(a_run(track="busy"))
    with dashboard(tmp_path) as served:
        eventually(lambda: served.get("status").json()["made"])
        new = save_run(database, a_run(a_result(), track="brand-new"))
        still_reading = {"version": read_version(database)}  # With this answer, the first page stays.
        page.route("**/status", lambda route: route.fulfill(json=still_reading))
        page.goto(served.url)
        shows(page, "#live", "Older runs")
        assert "still being searched" in page.inner_text("main")
        states = page.locator(STATES).all_inner_texts()
        assert {"brand-new", "busy", "silent", "Broken"} <= set(states)
        page.goto(f"{served.url}#run/{new.number}")
        shows(page, "h1", f"Run {new.number}")
        page.goto(f"{served.url}#run/6")
        shows(page, "h1", "Looking for run 6")
        page.unroute_all()
        page.evaluate(CHECK_NOW)
        page.locator("h1 .verdict").wait_for()
        assert page.inner_text("h1").startswith("Run 6") and page.is_hidden("#live")
        page.goto(f"{served.url}#overview")
        shows(page, "main", f"{new.number} runs")
        assert page.locator(STATES).all_inner_texts() == states


def test_the_states_beside_the_latest_runs_follow_what_is_decided_or_imported_before_them(location):
    save_nights(database := Database(location), [1])
    broken, reader = save_slower(database), LatestRuns()
    since = save_run(database, a_run(a_result(), track="other")).started

    def health():
        statuses = reader.overview(database, since).statuses
        assert [(status.health, status.cause) for status in statuses] == [
            (status.health, status.cause) for status in read_overview(database, EVERYTHING).statuses
        ]
        return sorted(status.health for status in statuses)

    assert health() == health() == ["broken", "good"]
    exclude_run(database, broken, False, None)
    assert health() == ["good", "good"]
    save_nights(database, [1], track="older", verdict="error")
    assert health() == ["good", "good", "unmeasured"]


def test_a_history_that_goes_away_is_explained_and_shown_again_when_it_is_back(page, tmp_path):
    (folder := tmp_path / "<b>100% & more?").mkdir()
    save_nights(Database(str(path := folder / "history.db")), [1, 1])
    before = path.read_bytes()
    with dashboard(tmp_path, f"--db={path}") as served:
        path.rename(aside := tmp_path / "aside.db")
        assert page.goto(f"{served.url}#run/2").status == 503
        shows(page, "body", f"There is no history at {path}.")
        assert not list(folder.iterdir())
        aside.rename(path)
        shows(page, "h1", "Run 2")
        served.command.process.send_signal(signal.SIGTERM)
        served.command.process.wait(400)
    assert path.read_bytes() == before


def test_it_waits_for_postgres_and_for_its_first_run_and_outlives_an_outage(postgres, postgres_url, page, tmp_path):
    postgres.stop()
    with dashboard(tmp_path, ORTWATCH_DB=postgres_url) as served:
        down = served.get()
        assert (down.status_code, "Connection refused" in down.text) == (503, True)
        postgres.start()
        assert "There is no history" in served.get().text
        save_run(database := Database(postgres_url), a_run(a_result()))
        page.goto(served.url)
        shows(page, "h1", "track is good")
        postgres.stop()
        page.evaluate(CHECK_NOW)
        shows(page, "#live", "Can't use the history")
        postgres.start()
        save_slower(database)
        page.evaluate(CHECK_NOW)
        shows(page, "h1", "track needs attention")
        assert "hunter2" not in down.text + served.command.log.read_text()


def test_without_a_password_only_loopbacks_names_are_answered_and_nothing_can_be_sent(tmp_path):
    Database(None)
    with dashboard(tmp_path) as served:
        assert served.url.startswith("http://127.0.0.1:")
        for name in ("localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:4300"):
            assert served.get(headers={"Host": name}).status_code == 200
        for name in ("other.example", "localhost.other.example:4300", "127.0.0.1.other.example", ""):
            assert [served.get(path, headers={"Host": name}).status_code for path in ("", "status")] == [403, 403]
        assert [served.get(method=method).status_code for method in ("HEAD", "POST", "DELETE")] == [200, 405, 405]
        assert served.get("history.db").status_code == 404


def status_line_for(user, url, client_address):
    """Ask for the page from a socket that belongs to that user. Linux notes the owner when a socket is made."""
    os.seteuid(user)
    try:
        client = socket.socket(socket.AF_INET6 if ":" in client_address else socket.AF_INET)
    finally:
        os.seteuid(0)
    with client, client.makefile("rb") as answer:
        client.connect((client_address, urlsplit(url).port))
        client.sendall(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
        return answer.readline().decode().strip()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_without_a_password_other_users_of_the_machine_are_refused(tmp_path):
    Database(None)
    with dashboard(tmp_path) as served:
        for client in ("127.0.0.1", "::ffff:127.0.0.1"):
            assert status_line_for(0, served.url, client) == "HTTP/1.0 200 OK"
            assert status_line_for(NOBODY, served.url, client) == "HTTP/1.0 403 Forbidden"


def test_a_password_is_needed_for_every_request_and_is_never_shown(page, tmp_path):
    save_run(database := Database(None), a_run(a_result()))
    with dashboard(tmp_path, ORTWATCH_DASHBOARD_PASSWORD=PASSWORD) as served:
        wrong = [
            {},
            {"auth": ("me", PASSWORD[:-1])},
            {"auth": (PASSWORD, "")},
            {"headers": {"Authorization": "Basic a"}},
        ]
        assert {served.get(path, **how).status_code for how in wrong for path in ("", "status", "other")} == {401}
        answer = served.get(auth=("anyone", PASSWORD), headers={"Host": "proxy.example"})
        assert answer.status_code == 200
        page.goto(served.url.replace("//", "//me:hunter2%3A%20gr%C3%B6%C3%9Fer@"))
        shows(page, "h1", "track is good")
        save_slower(database)
        page.evaluate(CHECK_NOW)
        shows(page, "h1", "track needs attention")
        assert "hunter2" not in answer.text + served.command.log.read_text()


def test_another_address_is_refused_without_a_password(taken_port, monkeypatch):
    monkeypatch.setenv("ORTWATCH_DASHBOARD_PASSWORD", "")
    # The port is taken, so nothing would listen there even if the address were let through.
    code, said = refusal("--host=0.0.0.0", f"--port={taken_port}")
    assert (code, "Set ORTWATCH_DASHBOARD_PASSWORD" in said) == (2, True)
    code, said = refusal("--host=", f"--port={taken_port}")
    assert (code, "is not an IP address" in said) == (2, True)


def test_a_taken_port_is_named_with_the_flag_that_changes_it(taken_port):
    code, said = refusal(f"--port={taken_port}")
    assert code == 3 and f"127.0.0.1:{taken_port}: Address already in use" in said and "with --port" in said


def test_a_missing_history_is_not_made_and_an_older_one_is_not_upgraded(tmp_path):
    missing = ortwatch("dashboard", "--port=0", f"--db={tmp_path}/absent/history.db")
    assert (missing.code, "history-missing" in missing.stderr) == (3, True)
    before = (path := restore("0001", tmp_path / "old.db")).read_bytes()
    code, said = refusal("--port=0", f"--db={path}")
    assert (code, "must be upgraded" in said) == (3, True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_the_database_itself_refuses_the_dashboards_writes(location):
    with pytest.raises(NoHistory):
        Database(location, read_only=True)
    Database(location)
    with pytest.raises(MeasureError, match=r"read.?only"), Database(location, read_only=True).reading() as connection:
        connection.execute(delete(schema.track_states))


def test_the_version_changes_with_each_run_cause_and_decision(location):
    versions = [read_version(database := Database(location))]
    run = save_slower(database)
    explained = replace(run, results=(replace(run.results[0], cause=Cause("slower")),))
    for change in (
        lambda: None,
        lambda: add_causes(database, explained),
        lambda: exclude_run(database, run, False, None),
    ):
        change()
        versions.append(read_version(database))
    assert len(set(versions)) == 4 and read_version(database) == versions[-1]


def test_a_page_is_kept_until_its_ages_are_old(monkeypatch):
    save_nights(Database(None), [1])
    kept = Pages(None)
    first = kept.html()
    assert kept.html() is first
    now = pages.time.time()
    monkeypatch.setattr(pages.time, "time", lambda: now + pages.PAGE_SECONDS)
    assert kept.html() != first


def test_a_whole_history_that_cannot_be_read_is_reported_with_the_cause(monkeypatch):
    monkeypatch.setattr(latest, "LATEST_RUNS", 1)
    save_nights(database := Database(None), [1, 1])
    with closing(sqlite3.connect(database.name)) as connection, connection:
        connection.execute("UPDATE runs SET changes = '[' WHERE number = 1")
    with closing(Pages(None)) as kept:
        assert "is damaged" in eventually(lambda: kept.status()["problem"])


@pytest.mark.slow
def test_serve_starts_it_and_goes_on_without_it_when_its_port_is_taken(taken_port, tmp_path):
    command = *ORTWATCH, "serve", write_model(tmp_path / "m.onnx"), "--port=0", "--cron=0 0 29 2 *"
    with running(*command, "--dashboard-port=0", log=tmp_path / "log") as serve:
        served = dashboard_of(serve)
        before = served.get("status").json()["version"]
        save_nights(Database(None), [1])
        assert served.get("status").json()["version"] != before
        serve.process.send_signal(signal.SIGTERM)
        assert serve.process.wait(400) == 0
    with running(*command, f"--dashboard-port={taken_port}", log=tmp_path / "log") as serve:
        said = serve.wait_until_it_says("Ready")
        assert "warning dashboard-failed" in said and "--dashboard-port" in said
