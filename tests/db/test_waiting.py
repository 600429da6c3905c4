import math
import shutil

from ortwatch.db.queries import find_run, recent_runs
from ortwatch.db.writes import keep_run, save_waiting, waiting_folder
from ortwatch.records.environment import Build, Change, Environment, Gpu, Image
from ortwatch.records.finding import Finding
from ortwatch.records.run import OperatorChange
from ortwatch.records.serial import dump, load_run
from tests.support.records import a_result, a_run


def test_a_run_that_waited_is_saved_whole_and_once(database, location, tmp_path):
    result = a_result(
        samples=b"\0\0\x80?",
        sketch=b"\xff\0",
        first_values={"y": 1.0, "n": 1, "yes": True, "label": "1", "none": None},
        ratio_interval=(1.07, 1.11),
        operators=(OperatorChange("Conv", 0.016),),
    )
    run = a_run(
        result,
        build=Build("sha256:1", "nightly", Image("app", "sha256:2")),
        environment=Environment("1.22.0", gpus=(Gpu("T4"),), cpus=(0, 1)),
        changes=(Change("cuda", None, "12.8"),),
        findings=(Finding("slower", "error", "message", "fix", ("a case",)),),
        settings={"gate": ["cpu"]},
    )
    folder = waiting_folder(location)
    path = keep_run(folder, run)
    shutil.copy(path, tmp_path / "copy")
    assert [each.code for each in save_waiting(folder, database)] == ["run-saved-late"]
    assert vars(find_run(database, "1")) == vars(run) | {"number": 1}
    shutil.copy(tmp_path / "copy", path)  # As if the process had died before it removed the file.
    list(save_waiting(folder, database))
    assert (len(recent_runs(database, 10)), list(folder.iterdir())) == (1, [])


def test_a_run_can_wait_whatever_its_target_printed_or_computed():
    run = a_run(a_result(max_abs_error=math.inf), findings=(Finding("crashed", "error", "caf\udce9", evidence="a\0b"),))
    assert load_run(dump(run)) == run


def test_a_run_that_cannot_be_saved_stays_and_holds_up_no_other(database, location):
    folder = waiting_folder(location)
    damaged = keep_run(folder, a_run())
    damaged.write_text("[{")
    orphan = keep_run(folder, a_run(a_result(baseline_run=99)))
    keep_run(folder, a_run())
    assert [each.code for each in save_waiting(folder, database)] == ["run-waiting", "run-waiting", "run-saved-late"]
    assert set(folder.iterdir()) == {damaged, orphan}


def test_runs_wait_for_one_history_whatever_its_password_becomes():
    assert waiting_folder("postgres://me:old@db/a") == waiting_folder("postgresql://me@db/a")
    others = ["postgresql://me@db/a", "postgresql://me@db/b", "postgresql://me@db:5433/a", "a.db", None]
    assert len(set(map(waiting_folder, others))) == len(others)
