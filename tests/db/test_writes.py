from dataclasses import fields, replace

import pytest
from sqlalchemy import func, select

from ortwatch.db import schema
from ortwatch.db.queries import find_run, recent_runs
from ortwatch.db.writes import save_run
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Change, Environment, Gpu, Image
from ortwatch.records.finding import Finding, InputError, MeasureError
from ortwatch.records.request import Selection
from ortwatch.records.run import OperatorChange, Result
from tests.support.records import a_result, a_run


def rows(database, table):
    with database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_every_field_of_a_run_comes_back(database):
    save_run(database, a_run())
    numbers = {field.name: index + 0.5 for index, field in enumerate(fields(Result)) if field.type == float | None}
    result = Result(
        Case("suite", "modèle", "cuda", 8, "device", 2, "basic", {"use_tf32": "0"}, {"seq": 128}),
        "ok",
        *("T4", "model hash", "inputs hash"),
        **numbers,
        together=True,
        cpu_operators={"Det": 1},
        first_values={"y": 0.25, "label": "cat", "none": None},
        outputs="match",
        speed="slower",
        ratio_interval=(1.07, 1.11),
        compared_by="pairs",
        operators=(OperatorChange("Conv", 0.016),),
        baseline_run=1,
        passed=True,
        samples=b"\0\0\x80?",
        sketch=b"\xff\0",
    )
    saved = save_run(
        database,
        a_run(
            result,
            a_result(status="failed"),
            build=Build("sha256:1", "nightly", Image("app", "sha256:2", "app@sha256:3"), "place"),
            environment=Environment("1.22.0", gpus=(Gpu("T4"),), cpus=(0, 1), packages={"numpy": "2"}),
            changes=(Change("cuda", None, "12.8"),),
            findings=(Finding("slower", "error", "message", "fix", ("a case",), "evidence"),),
        ),
    )
    assert find_run(database, "2") == saved


def test_a_run_is_saved_whole_or_not_at_all(database):
    with pytest.raises(MeasureError):
        save_run(database, a_run(a_result(samples=b"1234"), a_result(batch=2, baseline_run=99)))
    assert [rows(database, table) for table in schema.metadata.sorted_tables] == [0] * len(schema.metadata.tables)


def test_saving_a_run_twice_keeps_it_once(database):
    run = a_run(a_result())
    assert save_run(database, run) == save_run(database, run)
    assert rows(database, schema.results) == 1


def test_nights_that_repeat_their_outputs_and_environment_store_them_once(database):
    for _ in range(3):
        save_run(database, a_run(a_result(sketch=b"same")))
    assert [rows(database, table) for table in (schema.outputs, schema.environments, schema.cases)] == [1, 1, 1]


def test_a_log_with_a_nul_or_a_name_that_is_no_unicode_is_saved(database):
    finding = Finding("crashed", "error", "bad \udcff name", evidence="a\0b")
    save_run(database, a_run(a_result(model="caf\udce9"), findings=(finding,)))
    assert find_run(database, "last").findings[0].evidence == "a\ufffdb"


def test_a_run_is_found_by_number_uuid_label_or_build(database):
    first = save_run(database, a_run(build=Build("sha256:" + "b" * 64, "v1")))
    save_run(database, replace(a_run(), track="other"))
    assert {
        find_run(database, name).number for name in ("1", "#1", first.uuid[:8], "v1", "bbbbbbb", first.build.id)
    } == {1}
    assert find_run(database, "last").number == 2
    assert [run.number for run in recent_runs(database, 10, Selection(tracks=("other",)))] == [2]
    with pytest.raises(InputError, match="no run"):
        find_run(database, "%%%%%%%%")


def test_a_number_that_is_also_another_runs_label_is_refused(database):
    save_run(database, a_run())
    save_run(database, a_run(build=Build(label="1")))
    with pytest.raises(InputError, match="both run 1 and the label of run 2"):
        find_run(database, "1")
    assert find_run(database, "#1").number == 1
