import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.flows.pipeline import Pipeline
from ortwatch.orchestration.lock import host_lock
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.pipeline import Context
from ortwatch.records.request import Request, silent
from tests.support.chain import suite_of
from tests.support.command import ortwatch
from tests.support.models import DOUBLE

HOLDER = """
from ortwatch.orchestration.lock import host_lock
with host_lock(print):
    print("held", flush=True)
    input()
"""


@pytest.fixture
def holder():
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"held\n"
        yield process
        process.kill()


@pytest.fixture
def suite(tmp_path):
    return str(suite_of(tmp_path, 'batches = 1\nproviders = "cpu"\nspeed.budget = 0.2', m=DOUBLE))


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def test_a_run_says_whom_it_waits_for_and_goes_on_when_that_one_is_killed(holder):
    said = []
    with host_lock(lambda text, done, total: (said.append(text), holder.kill())), host_lock(silent):
        assert holder.wait() == -9
    (text,) = said
    assert f"process {holder.pid}" in text


def test_every_user_may_write_to_the_lock_and_a_link_in_its_place_is_refused(tmp_path, monkeypatch):
    lock = Path(os.environ["ORTWATCH_LOCK"])
    with host_lock(silent):
        assert lock.stat().st_mode & 0o777 == 0o666
    (tmp_path / "link").symlink_to(lock)
    monkeypatch.setenv("ORTWATCH_LOCK", str(tmp_path / "link"))
    with pytest.raises(MeasureError, match="Can't open"), host_lock(silent):
        pass


def test_a_waiting_run_says_when_the_holder_is_stopped_and_how_to_resume_it(holder):
    said = []
    with host_lock(lambda text, done, total: (said.append(text), stop(holder) if len(said) == 1 else holder.kill())):
        assert "stopped" not in said[0]
        assert f"Process {holder.pid} is stopped" in said[1] and f"kill -CONT {holder.pid}" in said[1]


def test_a_stopped_process_that_only_shares_the_holders_id_is_not_blamed(holder, monkeypatch):
    monkeypatch.setenv("ORTWATCH_LOCK_TIMEOUT", "0")
    stop(holder)
    lock = Path(os.environ["ORTWATCH_LOCK"])
    lock.write_text(lock.read_text().replace("tick ", "tick 1"))
    with pytest.raises(MeasureError, match=", still holds"), host_lock(silent):
        pass


@pytest.mark.parametrize("flags", [["--direct"], []])
def test_a_wait_past_the_limit_exits_3(holder, suite, flags):
    stop(holder)
    outcome = ortwatch("run", suite, "--json", *flags, ORTWATCH_LOCK_TIMEOUT=0.1)
    assert (outcome.code, outcome.codes("error")) == (3, ["lock-timed-out"])
    assert f"kill -CONT {holder.pid}" in outcome.findings()[0]["fix"]


def test_a_run_that_never_gets_the_lock_is_saved_on_its_own_track(holder, suite, monkeypatch):
    monkeypatch.setenv("ORTWATCH_LOCK_TIMEOUT", "0")
    run = Pipeline().run(Request((suite,), "podman:localhost/team/app:2"))
    assert (run.number, run.track, run.findings[0].code) == (1, "team/app", "lock-timed-out")


@pytest.mark.parametrize("limit", ["soon", "-1", "nan"])
def test_a_limit_that_is_no_time_is_refused(limit, monkeypatch):
    monkeypatch.setenv("ORTWATCH_LOCK_TIMEOUT", limit)
    with pytest.raises(InputError, match="ORTWATCH_LOCK_TIMEOUT"), host_lock(silent):
        pass


@pytest.mark.parametrize("direct", [["--direct"], pytest.param([], marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "command", ["run --target=dokcer:app", "matrix --target=local --target=dokcer:app", "bisect --target=local"]
)
def test_wrong_input_is_refused_before_the_wait(holder, suite, command, direct):
    outcome = ortwatch(*command.split(), suite, *direct, ORTWATCH_LOCK_TIMEOUT=0)
    assert outcome.code == 2, outcome.stderr


def test_a_wrong_suite_is_refused_before_the_wait_and_saved_if_nobody_is_watching(holder, monkeypatch):
    monkeypatch.setenv("ORTWATCH_LOCK_TIMEOUT", "0")
    with pytest.raises(InputError) as refusal:
        Pipeline().run(Request(("absent.toml",)))
    run = Pipeline().run(Request(("absent.toml",)), unattended=True)
    assert (run.number, run.findings) == (1, (refusal.value.finding,))


def test_a_baseline_that_the_run_ahead_made_is_used(holder, suite, cpu_python, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("ORTWATCH_LOCK", str(tmp_path / "another.lock"))
        ahead = Pipeline().run(Request((suite,), f"python:{cpu_python}", db=str(tmp_path / "another.db")))

    def finish_the_run_ahead(text, done, total):
        if text.startswith("Waiting for"):
            save_run(Database(None), ahead)
            holder.kill()

    run = Pipeline(Context(finish_the_run_ahead)).run(Request((suite,), f"python:{cpu_python}"))
    assert run.results[0].baseline_run == 1
