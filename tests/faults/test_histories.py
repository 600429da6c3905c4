"""Histories that are locked, damaged, another's or wanted by many at once, and a Prefect server that goes away."""

import random
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from ortwatch.cli.group import cli
from ortwatch.db.schema import REVISION, VERSION_TABLE
from ortwatch.orchestration.server import embedded_server
from tests.support.formats import restore, rows_of
from tests.support.transfers import command

pytestmark = pytest.mark.faults


def test_a_run_that_finds_the_history_locked_waits_on_disk_for_the_next(host):
    host.home.mkdir()
    flag = f"--db=sqlite:///{restore(REVISION, host.history)}?timeout=0.2"
    with closing(sqlite3.connect(host.history, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        outcome = host.run(flag)
    (error,) = outcome.findings("error")
    assert (outcome.code, outcome.results[0]["status"]) == (3, "ok")
    assert "locked" in error["message"] and "Close the program" in error["fix"]
    (folder,) = (host.home / "waiting").iterdir()
    (folder / ".ortwatch-0123abcd.part").write_text("what a kill left")
    assert host.run(flag).json["run"] == 5
    assert list(folder.iterdir()) == []


def change(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as history:
            history.executescript(statement)

    return change


@pytest.mark.parametrize(
    ("spoil", "code", "words"),
    [
        (change(f"UPDATE {VERSION_TABLE} SET version_num = '0999'"), "history-too-new", "Upgrade ortwatch"),
        (change(f"DROP TABLE {VERSION_TABLE}"), "history-foreign", "Name another"),
        (change(f"DELETE FROM {VERSION_TABLE}"), "history-unreachable", "from a backup"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "history-unreachable", "from a backup"),
        (lambda path: path.write_text("my notes\n" * 200), "history-unreachable", "Name another file"),
    ],
    ids=["newer", "foreign", "of no format", "cut short", "no database"],
)
def test_a_history_that_cannot_be_used_stops_a_run_before_it_measures_and_is_untouched(host, spoil, code, words):
    host.home.mkdir()
    spoil(restore(REVISION, host.history))
    before = host.history.read_bytes()
    outcome = host.run("--track=app")
    (error,) = outcome.findings()
    assert (outcome.code, outcome.results, error["code"]) == (3, [], code)
    assert words in error["fix"] and str(host.history) in error["message"]
    assert host.history.read_bytes() == before
    assert list(host.home.iterdir()) == [host.history]


def test_a_damaged_row_is_told_as_damage(host):
    change("UPDATE environments SET document = '{'")(path := restore(REVISION, host.folder / "history.db"))
    (error,) = command("history", "--db", path, code=3)["findings"]
    assert "is damaged" in error["message"]


def test_whichever_page_is_damaged_a_command_works_or_says_so(host):
    sound, chance, refused = restore(REVISION, host.folder / "sound.db").read_bytes(), random.Random(9), 0
    path = host.folder / "damaged.db"
    for start in range(0, len(sound), 4096):
        path.write_bytes(sound[:start] + chance.randbytes(4096) + sound[start + 4096 :])
        for arguments in (["history"], ["trend"], ["export", f"--out={host.folder}/all.jsonl"]):
            done = CliRunner().invoke(cli, [*arguments, f"--db={path}"])
            assert done.exit_code == 0 or (done.exit_code, "history-unreachable" in done.stderr) == (3, True), (
                done.output
            )
            refused += done.exit_code == 3
    assert refused > 10


def test_eight_runs_at_once_on_a_new_home_are_all_saved(host):
    """They share no lock, as in eight containers. The tests of orchestration have them take turns."""
    runs = [
        host.start("run", host.suite, "--direct", "--json", ORTWATCH_LOCK=host.folder / f"{each}.lock")
        for each in range(8)
    ]
    outcomes = [each.outcome() for each in runs]
    assert sorted((each.json["run"], each.code) for each in outcomes) == [(number, 0) for number in range(1, 9)]
    assert len(rows_of(host.history)["samples"]) == 16
    assert (host.leftovers(), list(host.home.glob("history.db.*"))) == ([], [])


def test_of_several_commands_that_find_an_older_history_one_copies_and_upgrades_it(host):
    host.home.mkdir()
    before = rows_of(restore("0001", host.history))
    outcomes = [each.outcome() for each in [host.start("history", "--json") for _ in range(4)]]
    assert [len(each.json["runs"]) for each in outcomes] == [3] * 4
    assert sum("Upgrading" in each.stderr for each in outcomes) == 1
    assert rows_of(host.home / "history.db.format-0001") == before


def test_a_run_whose_configured_prefect_server_goes_away_is_still_saved(host):
    with embedded_server() as server:
        server.wait_until_ready()
        variables = {"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server.auth}
        started = host.start("run", host.suite, "--json", **variables)
        started.wait_until(lambda: list(host.tmp.glob("ortwatch-agent-*")))
    outcome = started.outcome()
    assert (outcome.code, outcome.json["run"], outcome.results[0]["status"]) == (0, 1, "ok")
    assert "prefect-incomplete" in outcome.codes("warning")
    assert (len(rows_of(host.history)["samples"]), host.leftovers()) == (2, [])
