"""Whole matrices, without Prefect."""

import re
from dataclasses import replace

import pytest

from ortwatch.db.baselines import read_baselines
from ortwatch.db.database import Database
from ortwatch.db.queries import find_run
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.pipeline import Context
from ortwatch.records.request import TargetOptions
from ortwatch.sweeps import timing
from ortwatch.sweeps.matrix import run_matrix
from ortwatch.sweeps.matrix_report import matrix_document, show_matrix
from ortwatch.sweeps.targets import list_targets
from ortwatch.tasks import persist_results
from tests.support.builds import slower_by, with_each_session, wrong_by
from tests.support.chain import errors_of, suite_of
from tests.support.models import DOUBLE, write_model
from tests.support.processes import eventually, is_alive
from tests.support.runtimes import NEWEST
from tests.support.sweeps import CANNOT_LOAD_TRIPLE, TRIPLE, builds, shown, sweep_of

BRIEFLY = "[speed]\nbudget = 0.001\nthreshold = 0.9\nfloor_us = 1000\n"
"""Three rounds, in which nothing seems slower."""
CUDA_AXES = 'target = "python:/absent/{ort}-{cuda}"\n[axes]\nort = ["1.18.0"]\ncuda = '


def codes(run):
    return [finding.code for finding in errors_of(run)]


def test_each_target_gets_its_own_verdict_against_the_first_that_works(tmp_path):
    targets = builds(tmp_path, old=CANNOT_LOAD_TRIPLE, absent=None, good="", wrong=wrong_by(0.01))
    suite = suite_of(tmp_path, BRIEFLY, double=DOUBLE, triple=TRIPLE)
    with suite.open("a") as file:
        file.write("tolerance = { rtol = 0.05 }")

    matrix = run_matrix(sweep_of(suite, targets.values()), Pipeline())

    old, absent, good, wrong = matrix.runs
    assert [(run.verdict, codes(run)) for run in matrix.runs] == [
        ("fail", ["load-failed", "now-fails"]),
        ("error", ["target-unreachable"]),
        ("pass", []),
        ("fail", ["outputs-differ"]),
    ]
    assert [(each.outputs, each.compared_by) for each in wrong.results] == [("differ", "pairs"), ("match", "pairs")]
    assert [(each.outputs, each.compared_by) for each in old.results] == [("match", "pairs"), ("unchecked", None)]
    document = matrix_document(matrix)
    assert (document["verdict"], [each["target"] for each in document["fastest"]]) == ("fail", [targets["good"]])
    assert [each["reference"] for each in document["targets"]] == [False, False, True, False]
    text = shown(show_matrix, matrix)
    assert re.search(r"ok \S+ +FAILED load-failed\n.*ok +ok\n.*DIFFER +ok", text, re.DOTALL)
    assert "The only target on which everything works" in text
    assert re.search(rf"^RUN pip install numpy==\S+ onnxruntime=={NEWEST}$", text, re.MULTILINE)
    assert "accept" not in text

    database = Database(None)
    assert [find_run(database, run.uuid).purpose for run in (old, absent, good, wrong)] == ["matrix"] * 4
    assert read_baselines(database, good.track, {"suite"}) == {}


@pytest.mark.slow
def test_the_fastest_is_named_though_others_die_during_the_rounds_and_a_slower_one_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTWATCH_SCRATCH", str(tmp_path))
    monkeypatch.setattr(timing, "MOST_AT_ONCE", 3)
    late = f"\nimport os\nif os.path.exists('{tmp_path}/rounds'): "
    ends = {"lost": late + "os.kill(os.getppid(), 9); os._exit(1)", "crashes": late + "os.abort()"}
    targets = builds(tmp_path, **ends, quick="", slow=slower_by(300))
    suite = suite_of(tmp_path, "[speed]\nbudget = 600\n", double=DOUBLE)

    def progress(text, done, total):
        if text.startswith("Comparing"):
            (tmp_path / "rounds").touch()

    matrix = run_matrix(sweep_of(suite, targets.values()), Pipeline(Context(progress)))

    assert [(run.verdict, codes(run)) for run in matrix.runs] == [
        ("error", ["target-unreachable"]),
        ("fail", ["crashed"]),
        ("pass", []),
        ("pass", []),
    ]
    assert (matrix.fastest, matrix.rows[2].is_reference) == (matrix.rows[2:3], True)
    assert matrix.rows[3].speed.speed == matrix.runs[3].results[0].speed == "slower"
    assert "The fastest target on which everything works" in shown(show_matrix, matrix)


def test_targets_that_do_not_fit_in_memory_together_take_turns_by_process(tmp_path):
    # A stand-in for a device with room for one: the second process to load a model is killed.
    room = f"\nimport fcntl, os\n_room = open('{tmp_path}/room', 'w')\n" + with_each_session(
        "try: fcntl.flock(_room, fcntl.LOCK_EX | fcntl.LOCK_NB)\n    except OSError: os.kill(os.getpid(), 9)"
    )
    targets = builds(tmp_path, a=room, b=room)

    matrix = run_matrix(sweep_of(suite_of(tmp_path, BRIEFLY, double=DOUBLE), targets.values()), Pipeline())

    assert (matrix.verdict, matrix.runs[1].results[0].compared_by) == ("pass", "pairs")
    assert "timed-apart" in [finding.code for finding in matrix.runs[1].findings]


def test_what_is_ruled_out_is_listed_and_not_tried_unless_forced(tmp_path):
    suite, axes = suite_of(tmp_path, double=DOUBLE), tmp_path / "axes.toml"
    axes.write_text(CUDA_AXES + "[12, 11]")
    some = run_matrix(sweep_of(suite, axes=str(axes)), Pipeline())
    axes.write_text(CUDA_AXES + "[12, 13]")
    none, forced = (run_matrix(sweep_of(suite, axes=str(axes), force=force), Pipeline()) for force in (False, True))

    assert [run.build.label for run in some.runs] == ["ort=1.18.0 cuda=11"]
    assert "ort=1.18.0 cuda=12: onnxruntime-gpu 1.18.0 needs CUDA 11" in shown(show_matrix, some)
    assert (none.verdict, none.runs, none.findings[0].code) == ("error", [], "all-ruled-out")
    assert "nothing was measured, 2 ruled out" in shown(show_matrix, none)
    assert (forced.verdict, len(forced.runs), forced.fastest) == ("error", 2, ())


def test_a_version_of_cuda_that_was_never_used_is_not_said_to_work(tmp_path):
    axes, target = tmp_path / "axes.toml", builds(tmp_path, cuda12="")["cuda12"]
    axes.write_text(f'target = "{target.replace("cuda12", "cuda{cuda}")}"\n[axes]\ncuda = [12]')
    sweep = sweep_of(suite_of(tmp_path, double=DOUBLE), axes=str(axes))

    matrix = run_matrix(replace(sweep, each=replace(sweep.each, providers=())), Pipeline())

    assert (matrix.verdict, matrix.fastest) == ("fail", ())
    assert [(each.case.provider, each.status) for each in matrix.runs[0].results] == [("cpu", "ok"), ("cuda", "failed")]


def test_an_interrupt_ends_the_builds_that_are_under_way(tmp_path, monkeypatch):
    engine = tmp_path / "docker"  # A stand-in, on which one build ends once the other has begun, which never ends.
    engine.write_text(
        f'#!/bin/sh\ncase "$*" in *N=1*) echo $$ > {tmp_path}/part; mv {tmp_path}/part {tmp_path}/pid; exec sleep 600;;'
        f"\nesac\nuntil [ -e {tmp_path}/pid ]; do sleep 0.05; done; exit 1\n"
    )
    engine.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (tmp_path / "Dockerfile").write_text("FROM scratch\nARG N\n")
    (tmp_path / "axes.toml").write_text('dockerfile = "Dockerfile"\nengine = "docker"\n[axes]\nN = [1, 2]')

    def progress(text, done, total):
        if done and text.startswith("Preparing"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_matrix(
            sweep_of(suite_of(tmp_path, double=DOUBLE), axes=str(tmp_path / "axes.toml")), Pipeline(Context(progress))
        )
    assert eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_a_targets_own_model_that_does_not_take_the_inputs_fails_that_target(tmp_path):
    suite = tmp_path / "suite.toml"
    suite.write_text(f'[[models]]\npath = "target:{write_model(tmp_path / "m.onnx")}"\ninputs = {{ renamed = 1 }}')
    matrix = run_matrix(sweep_of(suite, builds(tmp_path, a="").values()), Pipeline())
    assert (matrix.verdict, [result.status for result in matrix.runs[0].results]) == ("fail", ["failed"])


def test_a_matrix_that_cannot_be_saved_is_no_pass(tmp_path, monkeypatch):
    def refuse(database, run):
        raise MeasureError("history-unreachable", "The disk is full.")

    monkeypatch.setattr(persist_results, "save_run", refuse)
    matrix = run_matrix(sweep_of(suite_of(tmp_path, double=DOUBLE), builds(tmp_path, a="").values()), Pipeline())
    assert (matrix.verdict, codes(matrix.runs[0])) == ("error", ["history-unreachable"])


def test_flags_go_to_the_targets_that_they_are_for_and_are_refused_if_there_is_none():
    options = TargetOptions(pull="never")
    sweep = sweep_of("m.onnx", ["local", "podman:localhost/app", "trtexec:"])
    sweep = replace(sweep, each=replace(sweep.each, options=options, trtexec_args=("--fp16",)))

    assert [(each.request.options.pull, each.request.trtexec_args) for each in list_targets(sweep)] == [
        (None, ()),
        ("never", ()),
        *[("never", ("--fp16",))] * 6,
    ]
    with pytest.raises(InputError, match="is for trtexec"):
        list_targets(replace(sweep, targets=sweep.targets[:2]))
    with pytest.raises(InputError, match="not a target"):
        list_targets(replace(sweep, targets=(*sweep.targets, "pyhton:x")))
