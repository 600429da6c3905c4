"""Disks that are really full, and homes that can really only be read."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from ortwatch.db.schema import REVISION
from tests.support.cache import program
from tests.support.command import ORTWATCH
from tests.support.formats import restore, rows_of

pytestmark = pytest.mark.faults

FILL_WHEN_THE_MODEL_HAS_COME = """
import os, sys

if "worker" in " ".join(sys.orig_argv):
    import onnxruntime

    class Session(onnxruntime.InferenceSession):
        def __init__(self, *arguments, **keywords):
            os.system('cat /dev/zero >>"$TMPDIR/filler"')
            super().__init__(*arguments, **keywords)

    onnxruntime.InferenceSession = Session
"""


def put_history(host, disk, revision):
    host.home = disk.path
    shutil.copy(restore(revision, host.folder / "source.db"), disk.outside / "history.db")
    return (disk.outside / "history.db").read_bytes()


def assert_it_serves(host):
    assert len(host.ortwatch("history").json["runs"]) == 3
    assert len(host.ortwatch("trend").json["series"]) == 2
    assert host.ortwatch("report", "--out", host.folder / "page.html").code == 0


def test_with_a_full_home_a_run_is_shown_and_the_history_stays_readable(host, disk):
    before = put_history(host, disk, REVISION)
    disk.fill()
    outcome = host.run("--track=app")
    assert (outcome.code, outcome.json["run"], outcome.results[0]["outputs"]) == (3, None, "match")
    (error,) = outcome.findings("error")
    assert "disk is full" in error["message"] and "Free some space" in error["fix"]
    assert "run-lost" in outcome.codes()
    (error,) = host.ortwatch("run", host.suite).findings()
    assert error["code"] == "home-unwritable" and "No space left" in error["message"]
    assert_it_serves(host)
    assert (disk.outside / "history.db").read_bytes() == before
    disk.free()
    assert host.run("--track=app").json["run"] == 4
    assert [name for name in disk.names() if not name.startswith("places/")] == ["history.db"]


def test_a_run_whose_history_fills_up_while_it_is_saved_waits_for_room(host, disk):
    put_history(host, disk, REVISION)
    host.home, flag = host.folder / "home", f"--db={disk.path}/history.db"
    disk.fill(leaving=64 << 10)
    outcome = host.run(flag)
    assert (outcome.code, outcome.codes("error")) == (3, ["history-unreachable"])
    assert "run-waiting" in outcome.codes()
    disk.free()
    outcome = host.run(flag)
    assert (outcome.code, outcome.json["run"], outcome.results[0]["baseline_run"]) == (0, 5, 4)


def test_with_no_room_for_a_backup_there_is_no_upgrade(host, disk):
    before = put_history(host, disk, "0001")
    disk.fill(leaving=len(before) // 2)
    outcome = host.ortwatch("history")
    assert outcome.code == 3 and "no backup could be made" in outcome.findings()[0]["message"]
    assert ((disk.outside / "history.db").read_bytes(), disk.names()) == (before, ["filler", "history.db"])


def test_a_full_tmpdir_is_never_blamed_on_the_build(host, disk):
    """Whether it fills as the agent unpacks or as a profile is written."""
    disk.fill()
    outcome = host.run(TMPDIR=disk.path)
    assert outcome.code == 3 and "room in TMPDIR" in outcome.findings()[0]["fix"]
    disk.free()
    (host.folder / "sitecustomize.py").write_text(FILL_WHEN_THE_MODEL_HAS_COME)
    outcome = host.run(TMPDIR=disk.path, PYTHONPATH=host.folder)
    assert outcome.code == 3 and "room in TMPDIR" in outcome.findings()[0]["fix"]
    assert disk.names() == ["filler"]


def test_a_file_that_cannot_be_replaced_stays_as_it_was(host, disk):
    host.home.mkdir()
    restore(REVISION, host.history)
    for name in ("page.html", "all.jsonl"):
        (disk.outside / name).write_text("last week's")
    disk.fill()
    for verb, name in (("report", "page.html"), ("export", "all.jsonl")):
        outcome = host.ortwatch(verb, "--out", disk.path / name)
        assert outcome.code == 3 and "No space left" in outcome.findings()[0]["message"]
        assert (disk.outside / name).read_text() == "last week's"
    assert disk.names() == ["all.jsonl", "filler", "page.html"]


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["text", "json"])
def test_output_that_goes_nowhere_is_no_verdict_on_the_build(host, flags):
    host.home.mkdir()
    restore(REVISION, host.history)
    full = host.start("show", "2", *flags, command=["sh", "-c", 'exec "$@" >/dev/full', "sh", *ORTWATCH]).outcome()
    assert full.code == 3 and "No space left" in full.stderr
    script = "import os, sys; os.dup2(os.pipe()[1], 1); os.execv(sys.argv[1], sys.argv[1:])"
    closed = host.start("show", "2", *flags, command=[ORTWATCH[0], "-c", script, *ORTWATCH]).outcome()
    assert (closed.code, closed.stderr) == (141, "")


def test_a_read_only_home_serves_its_history_and_runs_with_another(host, disk):
    put_history(host, disk, REVISION)
    disk.make_read_only()
    assert_it_serves(host)
    for outcome in (host.run(), host.ortwatch("accept", "2")):
        (error,) = outcome.findings()
        assert (outcome.code, outcome.results) == (3, []) and "can only be read" in error["message"]
    assert host.ortwatch("run", host.suite).codes() == ["home-unwritable"]
    assert host.run("--db", host.folder / "elsewhere.db").code == 0


@pytest.fixture
def without_privileges(host):
    """Root may write to anything, unless it gives that up."""
    host.home.mkdir()
    if not os.geteuid():
        host.prefix = [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


@pytest.mark.usefixtures("without_privileges")
def test_who_may_only_read_the_file_leaves_no_log_that_would_lock_its_owner_out(host):
    restore(REVISION, host.history).chmod(0o444)
    assert len(host.ortwatch("history").json["runs"]) == 3
    assert list(host.home.iterdir()) == [host.history]


@pytest.mark.usefixtures("without_privileges")
def test_who_may_only_read_sees_what_the_owner_still_has_in_the_log(host):
    with closing(sqlite3.connect(restore(REVISION, host.history), isolation_level=None)) as owner:
        owner.execute("UPDATE runs SET label = 'only in the log'")
        for path in [*host.home.iterdir(), host.home]:
            path.chmod(0o555)
        assert host.ortwatch("show", "3").json["build"]["label"] == "only in the log"
        host.home.chmod(0o755)


@pytest.mark.usefixtures("without_privileges")
def test_an_older_history_that_can_only_be_read_says_what_to_do(host):
    before = rows_of(restore("0001", host.history))
    host.history.chmod(0o444)
    outcome = host.ortwatch("history")
    (error,) = outcome.findings()
    assert outcome.code == 3 and "must be upgraded" in error["message"] and "Copy it" in error["fix"]
    assert (list(host.home.iterdir()), rows_of(host.history)) == ([host.history], before)
