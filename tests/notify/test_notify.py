import logging

import pytest

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.finding import Finding
from ortwatch.records.home import home
from ortwatch.records.pipeline import Context
from ortwatch.records.request import Request
from ortwatch.targets.transport import connection
from ortwatch.targets.transport.connection import Connection
from ortwatch.tasks.plan import draft_of
from ortwatch.tasks.publish import publish
from tests.support import command
from tests.support.builds import patched_python, wrong_by
from tests.support.chain import suite_of
from tests.support.models import DOUBLE
from tests.support.receiver import receiving
from tests.support.records import a_run


@pytest.fixture
def receiver(monkeypatch):
    with receiving() as receiver:
        monkeypatch.setenv("ORTWATCH_NOTIFY", receiver.url)
        yield receiver


def publish_failure(*messengers, **fields):
    """The warnings that publishing a broken run adds."""
    run = save_run(Database(None), a_run(verdict="fail", findings=(Finding("crashed", "error", "It died."),), **fields))
    return publish(Context(messengers=messengers), draft_of(Request(candidate=run.purpose != "tracked")), run).findings[
        1:
    ]


def test_three_failing_nights_and_a_recovery_send_exactly_two_messages(receiver, cpu_python, tmp_path):
    def night(expected):
        suite = suite_of(
            tmp_path, 'batches = 1\nproviders = "cpu"', m=(DOUBLE, f"inputs.x = 1\nexpected.y = {expected}")
        )
        return Pipeline().run(Request((str(suite),), f"python:{cpu_python}", track="app")).verdict

    assert [night(expected) for expected in (3, 3, 3, 2)] == ["fail", "fail", "fail", "pass"]
    assert receiver.titles == ["ortwatch: app broke", "ortwatch: app recovered"]
    broke, recovered = receiver.messages
    assert (broke["type"], recovered["type"]) == ("failure", "success")
    assert "outputs-differ" in broke["message"] and "Cases: cpu m batch 1\nFix: " in broke["message"]
    assert "Before: outputs-differ on cpu" in recovered["message"]


@pytest.mark.slow
def test_an_accepted_build_is_good_at_once_and_recovers_with_its_next_run(receiver, cpu_python, tmp_path):
    suite = suite_of(tmp_path, 'batches = 1\nproviders = "cpu"\nspeed.gate = []\nspeed.budget = 0.2', m=DOUBLE)
    wrong = patched_python(cpu_python, tmp_path / "build", wrong_by(0.5))

    def night(python):
        return Pipeline().run(Request((str(suite),), f"python:{python}", track="app")).verdict

    assert [night(cpu_python), night(wrong)] == ["pass", "fail"]
    assert command.ortwatch("accept", "last").code == 0
    assert command.ortwatch("report", f"--out={tmp_path}/state.md", f"--out={tmp_path}/state.xml").code == 0
    assert (tmp_path / "state.md").read_text().startswith("### ortwatch pass")
    assert 'failures="0" errors="0"' in (tmp_path / "state.xml").read_text()
    assert night(wrong) == "pass"
    assert receiver.titles == ["ortwatch: app broke", "ortwatch: app recovered"]


def test_a_direct_run_that_cannot_start_its_target_says_so(receiver, tmp_path):
    outcome = command.run(suite_of(tmp_path, m=DOUBLE), "--target=exec:false", "--track=app")
    assert (outcome.code, receiver.titles) == (3, ["ortwatch: app couldn't be measured"])
    assert "hunter2" not in outcome.stdout + outcome.stderr


def test_a_candidate_says_nothing_and_changes_nothing(receiver):
    publish_failure(purpose="candidate")
    assert receiver.titles == []
    publish_failure()
    assert receiver.titles == ["ortwatch: track broke"]


def test_a_failed_delivery_is_a_warning_and_only_it_is_tried_again(receiver, monkeypatch):
    notices = []
    with receiving() as flaky:
        monkeypatch.setenv("ORTWATCH_NOTIFY", f" {flaky.url}\n{receiver.url} ")
        flaky.status = 500
        (warning,) = publish_failure(notices.append)
        assert (warning.code, warning.severity) == ("notify-failed", "warning")
        assert "URL 1 of ORTWATCH_NOTIFY" in warning.message
        flaky.status = 200
        assert publish_failure(notices.append) == publish_failure(notices.append) == ()
    assert flaky.titles == receiver.titles == ["ortwatch: track broke"]
    assert [notice.kind for notice in notices] == ["broke"]


def test_a_run_without_urls_does_not_use_up_the_news(receiver, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("ORTWATCH_NOTIFY")
        publish_failure(lambda notice: None)
    publish_failure()
    assert receiver.titles == ["ortwatch: track broke"]


def test_no_url_is_printed_logged_or_stored(receiver, monkeypatch, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("ORTWATCH_NOTIFY", f"{receiver.url} no-such-service://hunter2 hunter2")
    receiver.status = 403
    warnings = publish_failure()
    assert [each.code for each in warnings] == ["notify-failed", "notify-bad-url", "notify-bad-url"]
    stored = b"".join(file.read_bytes() for file in home().rglob("*") if file.is_file())
    assert "hunter2" not in f"{warnings}{caplog.text}{capfd.readouterr()}{stored}"


def test_a_target_inherits_neither_the_urls_nor_the_historys_password(cpu_python, tmp_path, monkeypatch):
    for name in ("ORTWATCH_NOTIFY", "ORTWATCH_DB", "PGPASSWORD"):
        monkeypatch.setenv(name, "hunter2")
    seen = tmp_path / "variables"
    Connection(
        "target", ["sh", "-c", 'env > "$0"; exec "$@"', str(seen), str(cpu_python), *connection.ARGUMENTS]
    ).close()
    assert "PATH=" in seen.read_text() and "hunter2" not in seen.read_text()


@pytest.mark.parametrize("address", ["ci.example", "https://me:hunter2@ci.example", "https://ci.example/?key=hunter2"])
def test_a_dashboards_address_that_cannot_be_linked_to_is_a_warning_and_is_never_sent(address, receiver, monkeypatch):
    monkeypatch.setenv("ORTWATCH_DASHBOARD_URL", address)
    (warning,) = publish_failure()
    assert (warning.code, warning.severity) == ("dashboard-bad-url", "warning")
    assert "ci.example" not in receiver.messages[0]["message"] + str(warning)
