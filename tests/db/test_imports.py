"""A history goes out to a file and comes back."""

import csv
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from ortwatch.data.text_files import replacing
from ortwatch.db import schema
from ortwatch.db.baselines import read_baselines
from ortwatch.db.database import Database
from ortwatch.db.decisions import accept_run, exclude_run
from ortwatch.db.queries import find_run, read_runs
from ortwatch.db.writes import save_run
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Change, Environment, Gpu, Image
from ortwatch.records.finding import Finding
from ortwatch.records.metric import METRICS
from ortwatch.records.run import OperatorChange, Result
from ortwatch.transfer.export_table import read_table, write_table
from ortwatch.transfer.records import PortableRun
from ortwatch.transfer.sheet import Sheet
from tests.support.command import ortwatch
from tests.support.histories import SKETCH, simulate_history
from tests.support.records import a_result, a_run
from tests.support.transfers import carry, codes, command, refusal, series

BACKUP, DROP_SAMPLES = re.findall(
    r"```sql\n(.*?)```", (Path(__file__).parents[2] / "docs/transfer.md").read_text(), re.S
)
NOTHING = {"runs": 0, "results": 0, "decisions": 0}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """It has steps, accepted runs, a failure, a candidate and an excluded run."""
    path = tmp_path_factory.mktemp("simulated") / "history.db"
    simulate_history(path, 30)
    trends = series(path)
    assert any(point["changes"] for each in trends for point in each["change_points"])
    assert all(each["baseline_run"] > 1 and len(each["points"]) < 29 for each in trends)
    return path, trends


@pytest.fixture
def source(tmp_path):
    return Database(str(tmp_path / "source.db"))


@pytest.fixture
def jsonl(tmp_path):
    return tmp_path / "export.jsonl"


def save(database, *models, baseline_run=None, **run):
    whole = {"sketch": SKETCH, "device_share": 1.0, "samples": b"\0\0\x80?", "baseline_run": baseline_run}
    return save_run(database, a_run(*(a_result(model, **whole) for model in models or "m"), **run))


def everything(database):
    with database.reading() as connection:
        numbers = connection.scalars(select(schema.runs.c.number).order_by(schema.runs.c.number)).all()
        return [replace(run, imported=False) for run in read_runs(connection, numbers, whole=True)]


def baselines(database):
    return {each.result.case.model: each.run for each in read_baselines(database, "track", ["suite"]).values()}


def rows(database, table):
    with database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_json_lines_give_the_same_trends_baselines_and_runs(simulated, jsonl, database, location):
    path, trends = simulated
    assert carry(path, jsonl, location)["findings"] == []
    assert series(location) == trends
    assert everything(database) == everything(Database(str(path)))
    assert command("show", "7", "--db", location)["imported"]
    assert command("import", jsonl, "--db", location)["added"] == NOTHING
    assert save(database).number == 31


def test_a_csv_gives_the_same_trends_and_no_baselines(simulated, tmp_path, location):
    path, trends = simulated
    assert codes(carry(path, tmp_path / "h.csv", location)) == ["outputs-not-imported"]
    assert series(location) == [each | {"baseline_run": None} for each in trends]
    assert codes(command("accept", "1", "--db", location, code=2)) == ["nothing-to-accept"]
    assert command("import", tmp_path / "h.csv", "--db", location)["added"] == NOTHING


def test_json_lines_fill_in_what_a_csv_lacked(simulated, tmp_path, jsonl):
    (path, trends), copy = simulated, tmp_path / "copy.db"
    carry(path, tmp_path / "h.csv", copy, "--provider=cpu")
    carry(path, jsonl, copy)
    assert series(copy) == trends
    assert [each.findings for each in everything(Database(str(copy)))] == [
        each.findings for each in everything(Database(str(path)))
    ]


def test_a_csv_that_a_spreadsheet_sorted_and_saved_its_own_way_gives_the_same_trends(simulated, tmp_path):
    (path, trends), file = simulated, tmp_path / "h.csv"
    command("export", "--db", path, "--out", file)
    header, *body = csv.reader(file.read_text("utf-8-sig").splitlines())
    figures = range(header.index("p50_ms"), header.index("status"))
    body = [[cell.replace(".", ",") if at in figures else cell for at, cell in enumerate(row)] for row in body]
    with file.open("w", encoding="utf-16", newline="") as saved:
        csv.writer(saved, delimiter=";").writerows([header, *sorted(body, key=lambda row: row[figures[0]])])
    command("import", file, "--db", tmp_path / "copy.db")
    assert series(tmp_path / "copy.db") == [each | {"baseline_run": None} for each in trends]


def test_a_csv_with_a_title_a_note_and_a_retyped_word_is_read_and_its_other_rows_are_listed(source, tmp_path):
    save(source)
    command("export", "--db", source.name, "--out", file := tmp_path / "h.csv")
    file.write_text("Our timings\n" + file.read_text("utf-8-sig").replace(",ok,", ",OK ,") + "Checked by Ada\n")
    done = command("import", file, "--db", tmp_path / "copy.db")
    assert done["added"]["results"] == 1
    assert [line.partition(":")[0] for line in done["findings"][0]["evidence"].splitlines()] == ["line 1", "line 4"]


def test_every_field_of_a_run_travels(source, jsonl, tmp_path):
    names = [field.name for field in fields(Result) if field.name in METRICS or field.type == float | None]
    numbers = {name: 1 / place for place, name in enumerate(names, 1)}
    result = Result(
        Case("suite", "modèle\u2028", "cuda", 8, "device", 2, "basic", {"use_tf32": "0"}, {"seq": 128}),
        *("ok", "T4", "model hash", "inputs hash"),
        **numbers,
        together=True,
        cpu_operators={"Det": 1},
        first_values={"y": 1.0, "n": 2**63, "yes": True, "label": "1", "none": None},
        outputs="match",
        speed="slower",
        ratio_interval=(1.07, 1.11),
        compared_by="pairs",
        operators=(OperatorChange("Conv", 0.016),),
        baseline_run=save(source).number,
        samples=b"\xfb\xff\x80?",
        sketch=SKETCH,
    )
    run = a_run(
        result,
        a_result(status="failed"),
        build=Build("sha256:1", "", Image("app", "sha256:2", "app@sha256:3"), "place"),
        environment=Environment("1.22.0", gpus=(Gpu("T4"),), cpus=(0, 1), variables={"A": "caf\udce9;-1"}),
        changes=(Change("cuda", None, "12.8"),),
        findings=(Finding("slower", "error", "message", "fix", ("a case",), "two\nlines"),),
        settings={"against": {"build": "sha256:4"}},
    )
    exclude_run(source, save_run(source, run), False, "why")
    save_run(source, a_run(verdict="error"))
    carry(source.name, jsonl, tmp_path / "whole.db")
    assert everything(Database(str(tmp_path / "whole.db"))) == everything(source)
    carry(source.name, tmp_path / "h.csv", tmp_path / "table.db")
    lost = {"samples": b"", "sketch": b"", "first_values": {}, "cpu_operators": {}, "operators": ()}
    assert everything(Database(str(tmp_path / "table.db"))) == [
        replace(each, findings=(), results=tuple(replace(result, **lost) for result in each.results))
        for each in everything(source)[:2]
    ]


def test_a_file_of_format_1_stays_readable(database, location):
    done = command("import", Path(__file__).with_name("format_1.jsonl"), "--db", location)
    assert done["added"] == {"runs": 2, "results": 2, "decisions": 1}
    (baseline,) = read_baselines(database, "track", ["suite"]).values()
    assert (baseline.run, baseline.build.label, baseline.result.baseline_run) == (2, "v2", 1)
    assert (baseline.result.p50_ms, baseline.result.samples) == (1.0, b"\0\0\x80?")


@given(st.text("=+-@\uff1d'\" \t\r\n;,a", max_size=6) | st.text(max_size=6).filter(lambda text: "\0" not in text))
def test_text_is_no_formula_in_a_spreadsheet_and_comes_back_unchanged(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    run = a_run(a_result(text, hardware=text), build=Build(label=text), track=text, number=1)
    with replacing(path, "utf-8-sig") as file:
        write_table(file, [PortableRun(run, (None,), {})], 1)
    for separator in ",;\t":
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@\uff1d"))]
    ((_, entry),) = read_table(Sheet(path))
    assert entry.run == replace(run, imported=True)


def test_a_later_export_adds_only_what_is_new_and_keeps_gaps_in_the_numbers(source, jsonl, database, location):
    first, _ = save(source, "a", "b"), save(source, track="other")
    accept_run(source, save(source, "a", "b", baseline_run=1), [], False, None)
    carry(source.name, jsonl, location, "--track=track")
    exclude_run(source, first, False, None)
    accept_run(source, save(source, "a", baseline_run=3, build=Build(label="new")), [], True, None)
    done = carry(source.name, jsonl, location, "--build=new")
    assert done["added"] == {"runs": 1, "results": 1, "decisions": 2}
    assert carry(source.name, jsonl, location, "--track=track")["added"] == NOTHING | {"decisions": 1}
    assert everything(database) == [run for run in everything(source) if run.track == "track"]
    assert baselines(database) == baselines(source) == {"a": 4}


def test_a_mistyped_filter_leaves_an_earlier_export_as_it_was(source, jsonl):
    save(source)
    jsonl.write_text("last week's")
    outcome = ortwatch("export", "--db", source.name, "--out", jsonl, "--track=typo", "--json")
    assert (outcome.code, outcome.codes(), jsonl.read_text()) == (2, ["run-not-found"], "last week's")


def test_an_export_of_one_model_gives_no_baseline_to_another(source, jsonl, database, location):
    save(source, "a", "b")
    accept_run(source, save(source, "a", "b"), [], False, None)
    carry(source.name, jsonl, location, "--model=a")
    assert baselines(database) == {"a": 2}
    assert carry(source.name, jsonl, location)["added"] == NOTHING | {"results": 2}
    assert baselines(database) == {"a": 2, "b": 2}


def test_an_older_decision_outranks_no_newer_one_and_a_moved_baseline_is_announced(source, jsonl, database, location):
    save(source, "a", "b")
    accept_run(source, save(source, "a", "b", baseline_run=1), [], False, "older")
    save(database, "a", "b")
    accept_run(database, save(database, "a", "b"), ["a"], False, "newer")
    moved, renumbered = carry(source.name, jsonl, location)["findings"]
    assert baselines(database) == {"a": 2, "b": 4}
    assert (moved["code"], moved["cases"]) == ("baseline-moved", ["cpu b batch 1"])
    assert renumbered["code"] == "runs-renumbered"
    assert [result.baseline_run for result in find_run(database, "4").results] == [3, 3]
    command(*moved["fix"].partition("ortwatch ")[2].replace("'", "").split(), "--db", location)
    assert baselines(database) == {"a": 2, "b": 1}


def test_a_backup_that_is_restored_after_a_new_first_run_offers_its_own_baseline(source, jsonl, database, location):
    exclude_run(source, save(source, "a"), False, None)
    save(source, "a")
    save(source, "a", baseline_run=2)
    save(database, "a", "b")
    kept, _ = carry(source.name, jsonl, location)["findings"]
    assert (kept["code"], kept["cases"], baselines(database)) == ("baseline-kept", ["cpu a batch 1"], {"a": 1, "b": 1})
    command(*kept["fix"].partition("ortwatch ")[2].replace("'", "").split(), "--db", location)
    assert baselines(database) == {"a": 3, "b": 1}


def test_an_older_exclusion_doesnt_undo_a_newer_inclusion(source, jsonl, database, location):
    run = save(source)
    carry(source.name, jsonl, location)
    exclude_run(source, run, False, None)
    exclude_run(database, run, True, None)
    assert carry(source.name, jsonl, location)["added"]["decisions"] == 1
    assert [each.action for each in find_run(database, "1").decisions] == ["exclude", "include"]


@pytest.mark.parametrize("name", ["h.jsonl", "h.csv"])
def test_an_export_that_is_cut_anywhere_is_refused_and_adds_nothing(source, tmp_path, name):
    save(source, "a", "b")
    accept_run(source, save(source), [], False, None)
    file, copy = tmp_path / name, Database(str(tmp_path / "copy.db"))
    command("export", "--db", source.name, "--out", file)
    whole = file.read_bytes().rstrip()
    ends = [found.end() for found in re.finditer(b"\n", whole)]
    for end in {*ends[1:], *range(ends[0] + 9, len(whole), 290), len(whole) - 1}:
        file.write_bytes(whole[:end])
        assert f"line {len(whole[:end].splitlines())}:" in refusal(file, copy.name)
    assert [table.name for table in schema.metadata.sorted_tables if rows(copy, table)] == []


@pytest.mark.parametrize(
    ("line", "old", "new", "words"),
    [
        (1, '"format":1', '"format":2', "format 2"),
        (1, "ortwatch-export", "log", "isn't the first line"),
        (2, '"data":"e', '"data":"AAAAe', "can't be read"),
        *((3, '"p50_ms":1.0', f'"p50_ms":{value}', "p50_ms") for value in ("NaN", "1e999", "-1", "0", "null", '"x"')),
        (3, '"batch":1', f'"batch":{2**40}', "batch can't be"),
        (3, '"number":1', f'"number":{2**31}', "run's number"),
        (3, '"verdict":"pass"', '"verdict":"fine"', "verdict"),
        (3, '"status":"ok"', '"status":"failed"', "can't have passed"),
        (3, '"model":"b"', '"model":"a"', "twice"),
        (3, '"first_values":{}', '"first_values":{"y":NaN}', "first_values"),
        (3, '"settings":{}', '"settings":{"against":"x"}', "against"),
        (3, '"device_share":1.0', '"device_share":null', "device_share"),
        (3, '+00:00"', '"', "timezone"),
        (3, '"outputs":["', '"outputs":["0', "stored outputs"),
        (4, '"run":"', '"run":"0', "no earlier line"),
        (4, '"exclude"', '"accept"', "names none"),
        (5, '"entries":3', '"entries":4', "counts 4"),
    ],
)
def test_a_value_that_would_trip_a_later_command_is_refused(source, jsonl, tmp_path, line, old, new, words):
    exclude_run(source, save(source, "a", "b"), False, None)
    command("export", "--db", source.name, "--out", jsonl)
    jsonl.write_text(jsonl.read_text().replace(old, new, 1))
    message = refusal(jsonl, tmp_path / "copy.db")
    assert f"line {line}:" in message and words in message


def test_a_refused_import_leaves_postgresql_as_it_was(source, jsonl, postgres_url):
    save(source)
    command("export", "--db", source.name, "--out", jsonl)
    jsonl.write_text(jsonl.read_text() + json.dumps({"kind": "run"}))
    assert "after the export's last line" in refusal(jsonl, postgres_url)
    assert save(Database(postgres_url)).number == 1


def test_the_documented_backup_of_sqlite_has_what_is_still_in_the_log(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect(source.name)) as connection:
        connection.execute("SELECT * FROM runs").fetchall()
        save(source)
        assert Path(f"{source.name}-wal").stat().st_size
        connection.executescript(BACKUP)
    assert everything(Database("backup.db")) == everything(source) != []


def test_pg_dump_backs_up_postgresql(postgres, postgres_url):
    save(Database(postgres_url))
    programs, restored = Path(postgres._prefix, "bin"), postgres.new_database()
    dump = subprocess.run([programs / "pg_dump", "-Fc", postgres_url], capture_output=True, check=True).stdout
    subprocess.run([programs / "pg_restore", "-d", restored], input=dump, check=True)
    assert everything(Database(restored)) == everything(Database(postgres_url)) != []


def test_the_documented_statement_drops_old_samples_and_nothing_else(database, location):
    old = a_run().started.replace(2025, 6, 1)
    save(database, started=old, finished=old)
    save(database, started=old.replace(2026), finished=old.replace(2026))
    before = series(location)
    connect = psycopg.connect if "://" in location else sqlite3.connect
    with closing(connect(location, **{"autocommit": True} if "://" in location else {"isolation_level": None})) as sql:
        for statement in DROP_SAMPLES.split(";")[:-1]:
            sql.execute(statement)
    assert [bool(run.results[0].samples) for run in everything(database)] == [False, True]
    assert series(location) == before


def test_a_csvs_older_exclusion_doesnt_undo_a_newer_inclusion_of_another_run(source, tmp_path):
    first, second, copy, file = save(source), save(source), tmp_path / "copy.db", tmp_path / "h.csv"
    exclude_run(source, second, False, None)
    carry(source.name, file, copy)
    command("exclude", "2", "--undo", "--db", copy)
    exclude_run(source, first, False, None)
    carry(source.name, file, copy)
    assert [find_run(Database(str(copy)), name).excluded for name in "12"] == [True, False]


def test_an_export_that_leaves_out_a_baseline_is_imported_with_a_warning(simulated, jsonl, tmp_path):
    assert codes(carry(simulated[0], jsonl, tmp_path / "copy.db", "--since=3d")) == ["baselines-not-imported"]
