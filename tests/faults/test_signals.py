"""SIGINT, SIGTERM and SIGKILL at 50 seeded moments. Each is a share of the time that the same work has just taken.

ORTWATCH_TEST_SEED chooses other moments.
"""

import json
import os
import random
import secrets
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from ortwatch.db.database import Database
from ortwatch.db.queries import recent_runs
from ortwatch.db.schema import REVISION, VERSION_TABLE
from tests.support.cache import output_of
from tests.support.chain import noted_calls, suite_of, wrap_runtime
from tests.support.command import ORTWATCH
from tests.support.formats import restore, rows_of
from tests.support.histories import simulate_history
from tests.support.models import DOUBLE
from tests.support.transfers import command

pytestmark = pytest.mark.faults

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
MOMENTS = {"direct": 12, "prefect": 9, "container": 8, "migration": 12, "import": 9}


def moments(work):
    """One in each equal part of the work, with the signals in turn."""
    chance, parts = random.Random(f"{work} {os.environ.get('ORTWATCH_TEST_SEED')}"), MOMENTS[work]
    first = chance.randrange(3)
    return [(SIGNALS[(first + part) % 3], (part + chance.random()) / parts) for part in range(parts)]


def duration(started, has_begun):
    """From then until it prints its document."""
    started.wait_until(has_begun)
    begun = time.monotonic()
    started.wait_until(lambda: started.stdout.stat().st_size)
    seconds = time.monotonic() - begun
    assert (outcome := started.outcome()).code == 0, outcome
    return seconds


def interrupt(started, has_begun, number, seconds):
    """Whether it said that the work was done."""
    started.wait_until(has_begun)
    started.ends_within(seconds)
    started.send(number)
    too_late = bool(started.stdout.stat().st_size)
    outcome = started.outcome()
    print(f"{number.name} after {seconds:.3f} s: exit {outcome.code}", *outcome.stderr.splitlines()[-4:], sep=" | ")
    if number == signal.SIGKILL:
        assert outcome.code in ((-number, 0) if too_late else (-number,))
        return outcome.code == 0
    assert outcome.code in ((130, 0, -number) if too_late else (130,))
    document = json.loads(outcome.stdout)
    assert outcome.code != 130 or "error interrupted" in outcome.stderr
    return document.get("verdict") != "error"


def interrupt_runs(host, work, *flags, check=lambda: None):
    def start():
        return host.start("run", host.suite, "--json", *flags)

    seconds = duration(first := start(), first.is_listening)
    if work == "prefect":  # The first start also made Prefect's database.
        seconds = duration(second := start(), second.is_listening)
    for number, share in moments(work):
        before = recent_runs(Database(str(host.history)), 100)
        done = interrupt(started := start(), started.is_listening, number, share * seconds)
        check()
        assert number == signal.SIGKILL or list(host.tmp.iterdir()) == []
        rows, after = rows_of(host.history), recent_runs(Database(str(host.history)), 100)
        assert after[1:] == before or (after == before and not done)
        assert {run.verdict for run in after} == {"pass"}
        assert len(rows["results"]) == len(rows["samples"]) == 2 * len(after)
    last = host.ortwatch("run", host.suite, *flags)
    assert (last.code, last.json["run"]) == (0, len(after) + 1)
    assert last.codes("error") == [] and "prefect-incomplete" not in last.codes()


def test_a_run_through_prefect_can_be_ended_at_any_moment(host):
    interrupt_runs(host, "prefect")


def test_a_direct_run_can_be_ended_at_any_moment(host):
    interrupt_runs(host, "direct", "--direct")


def test_a_run_in_a_container_can_be_ended_at_any_moment(host, podman, ort_image):
    label = f"ortwatch-test={secrets.token_hex()}"

    def no_container():
        assert output_of(podman, "ps", "--all", "--quiet", f"--filter=label={label}") == ""

    flags = "--direct", f"--target=podman:{ort_image}"
    interrupt_runs(host, "container", *flags, f"--engine-arg=--label={label}", check=no_container)
    no_container()


def test_a_migration_can_be_ended_at_any_moment(host):
    old = restore("0001", host.folder / "old.db")
    with closing(sqlite3.connect(old, isolation_level=None)) as history:  # So that the copy is a part of the time.
        history.execute("UPDATE samples SET milliseconds = zeroblob(8 << 20)")
    before, backup = rows_of(old), host.home / "history.db.format-0001"

    def start():
        shutil.rmtree(host.home, ignore_errors=True)
        host.home.mkdir()
        shutil.copy(old, host.history)
        return host.start("history", "--json")

    def is_open():
        return any(path != host.history for path in host.home.iterdir())

    seconds = duration(start(), is_open)
    upgraded = rows_of(host.history)
    assert upgraded[VERSION_TABLE] == [{"version_num": REVISION}]
    for number, share in moments("migration"):
        done = interrupt(start(), is_open, number, share * seconds)
        assert number == signal.SIGKILL or host.leftovers() == []
        rows = rows_of(host.history)
        assert (rows == upgraded and backup.exists()) or (rows == before and not done)
        assert not backup.exists() or rows_of(backup) == before
        assert len(command("history", "--db", host.history)["runs"]) == 3
        assert (rows_of(host.history), rows_of(backup)) == (upgraded, before)
        assert sorted(host.home.iterdir()) == [host.history, backup]


@pytest.fixture
def export(host):
    simulate_history(host.folder / "source.db", 100)
    command("export", "--db", host.folder / "source.db", "--out", host.folder / "export.jsonl")
    return host.folder / "export.jsonl"


def test_an_import_can_be_ended_at_any_moment(host, export):
    def start():
        shutil.rmtree(host.home, ignore_errors=True)
        host.home.mkdir()
        restore(REVISION, host.history)
        return host.start("import", export, "--json")

    is_open = host.history.with_name("history.db-wal").exists
    before, seconds = rows_of(restore(REVISION, host.folder / "before.db")), duration(start(), is_open)
    whole = rows_of(host.history)
    assert len(whole["runs"]) == 103
    for number, share in moments("import"):
        done = interrupt(start(), is_open, number, share * seconds)
        rows = rows_of(host.history)
        assert rows == whole or (rows == before and not done)
        if number == signal.SIGKILL:
            command("import", export, "--db", host.history)
            assert rows_of(host.history) == whole
        assert [*host.home.iterdir(), *host.tmp.iterdir()] == [host.history]


def test_what_a_killed_export_leaves_goes_with_the_next(host, export):
    (folder := host.folder / "out").mkdir()
    (out := folder / "backup.jsonl").write_text("last week's")
    arguments = "export", "--db", host.folder / "source.db", "--out", out
    started = host.start(*arguments)
    started.wait_until(lambda: len(os.listdir(folder)) > 1)
    started.send(signal.SIGKILL)
    started.outcome()
    assert out.read_text() in ("last week's", export.read_text())
    command(*arguments)
    assert list(folder.iterdir()) == [out]


@pytest.mark.parametrize("number", SIGNALS[:2])
def test_a_signal_during_the_first_imports_is_an_interrupt_too(host, number):
    started = host.start("run", host.suite, "--direct", "--json")
    assert not interrupt(started, started.is_listening, number, 0)


@pytest.mark.parametrize(
    "trap",
    [
        "class Trap:\n def __del__(self): signal.raise_signal(signal.SIGINT)\nTrap(); time.sleep(600)",
        "try: signal.raise_signal(signal.SIGINT)\nexcept BaseException: raise ValueError from None",
        "try: signal.raise_signal(signal.SIGINT)\nfinally: time.sleep(2.1); signal.raise_signal(2); time.sleep(600)",
    ],
    ids=["in a finaliser", "made into another error", "again while tidying hangs"],
)
def test_ctrl_c_is_never_lost(host, trap):
    script = (
        "import signal, time, ortwatch.cli.history as history, ortwatch.cli as cli\n"
        f"history.history.callback = lambda **flags: exec({trap!r}, globals())\ncli.main()"
    )
    assert host.ortwatch("history", command=[ORTWATCH[0], "-c", script]).code == 130


def test_a_target_that_never_reads_its_input_still_ends_with_a_killed_controller(host):
    begun = host.folder / "begun"
    started = host.start(
        "run", host.suite, "--direct", "--track=app", f"--target=exec:sh -c 'read -r _; touch {begun}; sleep 600'"
    )
    started.wait_until(begun.exists)
    started.send(signal.SIGKILL)
    assert started.outcome().code == -signal.SIGKILL


@pytest.mark.parametrize("number", SIGNALS)
def test_an_engine_that_is_still_preparing_the_target_ends_with_the_controller(host, number):
    """The engine is a stand-in whose first answer takes for ever, as a pull may."""
    (folder := host.folder / "bin").mkdir()
    (folder / "docker").write_text(f"#!/bin/sh\ntouch {folder}/begun\nexec sleep 600\n")
    (folder / "docker").chmod(0o755)
    started = host.start("run", host.suite, "--direct", "--target=docker:slow", PATH=f"{folder}:{os.environ['PATH']}")
    started.wait_until((folder / "begun").exists)
    started.wait_until(lambda: len(started.children()) == 2)  # The engine, and what would end it.
    started.send(number)
    assert started.outcome().code == (-number if number == signal.SIGKILL else 130)


@pytest.mark.parametrize("number", SIGNALS)
def test_an_engine_that_is_about_to_answer_may_remove_its_temporary_file(host, number):
    """The engine is a stand-in that holds a temporary file, as Podman does for a moment, until the signal is sent."""
    (folder := host.folder / "bin").mkdir()
    os.mkfifo(folder / "sent")
    (folder / "docker").write_text(f'#!/bin/sh\n: > "$TMPDIR/held"\nread -r _ < {folder}/sent\nrm "$TMPDIR/held"\n')
    (folder / "docker").chmod(0o755)
    started = host.start("run", host.suite, "--direct", "--target=docker:app", PATH=f"{folder}:{os.environ['PATH']}")
    started.wait_until((host.tmp / "held").exists)
    with (folder / "sent").open("w"):
        started.send(number)
    assert (started.outcome().code, host.leftovers()) == (-number if number == signal.SIGKILL else 130, [])


def test_a_wait_for_a_locked_history_can_be_ended(host):
    history = restore(REVISION, host.folder / "locked.db")
    with closing(sqlite3.connect(history, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        started = host.start("exclude", "1", "--reason=noise", f"--db=sqlite:///{history}?timeout=600")
        started.wait_until(started.is_listening)
        assert not started.ends_within(5), started.stderr.read_text()
        started.send(signal.SIGTERM)
        assert started.outcome().code == 130


def test_the_files_of_an_agent_that_was_killed_go_with_the_next_run(host):
    (folder := host.folder / "slow").mkdir()
    suite = suite_of(folder, "batches = 1", slow=(DOUBLE, "seconds = 60\nsamples = 100000"))
    started = host.start("run", suite, "--direct", "--json", **wrap_runtime(folder))
    started.wait_until(lambda: noted_calls(folder))
    os.kill(noted_calls(folder)[0]["supervisor"], signal.SIGKILL)
    outcome = started.outcome()
    assert (outcome.code, outcome.codes(), outcome.json["run"]) == (3, ["target-unreachable"], 1)
    assert host.leftovers()
    assert host.run().code == 0
