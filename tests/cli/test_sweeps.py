"""`matrix` and `bisect` as a user runs them."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from ortwatch.records.home import home
from tests.support.builds import patched_python, slower_by, wrong_by
from tests.support.chain import suite_of
from tests.support.command import ortwatch
from tests.support.models import DOUBLE, write_model
from tests.support.releases import RELEASES_HOME, SIX_RELEASES, target_flags
from tests.support.sweeps import builds
from tests.support.trtexec import ROUND, use_stand_ins

BRIEFLY = 'batches = [1]\nproviders = ["cpu"]\n[speed]\nbudget = 0.001\nfloor_us = 1000\n'


def in_prefect(sql):
    with closing(sqlite3.connect(home() / "prefect" / "prefect.db")) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.slow
def test_a_matrix_is_a_flow_of_the_tasks_of_a_run_and_stores_no_secret(tmp_path):
    (good,) = builds(tmp_path, good="").values()
    flags = *target_flags([good, "exec:false --token=hunter2"]), f"--report={tmp_path}/r.html"

    done = ortwatch("matrix", suite_of(tmp_path, BRIEFLY, double=DOUBLE), *flags, "--json")

    assert (done.code, done.codes()) == (3, [])
    assert [(run["run"], run["verdict"]) for run in done.json["runs"]] == [(1, "pass"), (2, "error")]
    assert (tmp_path / "r.html").exists()
    ((name, state, parameters),) = in_prefect(
        "select flow.name, state_name, parameters from flow_run join flow on flow.id = flow_id"
    )
    assert (name, state) == ("ortwatch-matrix", "Failed")
    assert json.loads(parameters)["sweep"]["targets"] == [good, "exec:false --token=***"]
    tasks = {name.partition(":")[0] for (name,) in in_prefect("select name from task_run")}
    assert tasks >= {"plan", "probe_environment", "load_sessions", "run_inference", "judge", "persist_results"}
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.slow
def test_the_report_of_a_bisection_gives_its_answer_and_the_first_bad_run(tmp_path):
    targets = builds(tmp_path, good="", first=wrong_by(0.5), last=wrong_by(0.5))
    flags = *target_flags(targets.values()), "--direct", f"--report={tmp_path}/r.md"
    assert ortwatch("bisect", suite_of(tmp_path, BRIEFLY, double=DOUBLE), *flags).code == 1
    summary, _, details = (tmp_path / "r.md").read_text().replace("\\", "").partition("###")
    assert f"the first bad target is {targets['first']}" in summary
    assert targets["first"] in details.splitlines()[0]


@pytest.mark.slow
def test_a_matrix_builds_and_runs_an_image_for_each_value_of_a_build_argument(tmp_path, ort_image, podman):
    (tmp_path / "Dockerfile").write_text(
        f'FROM {ort_image}\nARG THREADS\nRUN [ "$THREADS" != 0 ] || {{ echo no threads; exit 1; }}\n'
        "ENV OMP_NUM_THREADS=$THREADS\n"
    )
    (tmp_path / "axes.toml").write_text(
        'dockerfile = "Dockerfile"\nengine = "podman"\nbuild_flags = ["--network=none", "--pull=never"]\n'
        "[axes]\nTHREADS = [1, 0, 2]"
    )
    suite = suite_of(tmp_path, BRIEFLY, double=DOUBLE)

    done = ortwatch("matrix", suite, f"--axes={tmp_path}/axes.toml", "--direct", "--json")

    one, unbuilt, two = done.json["runs"]
    subprocess.run([podman, "rmi", *(run["build"]["image"]["name"] for run in (one, two))], capture_output=True)
    assert [run["environment"]["variables"]["OMP_NUM_THREADS"] for run in (one, two)] == ["1", "2"]
    assert (two["verdict"], two["results"][0]["outputs"], two["results"][0]["compared_by"]) == (
        "pass",
        "match",
        "pairs",
    )
    assert (done.code, unbuilt["findings"][0]["code"]) == (3, "build-failed")
    assert "no threads" in unbuilt["findings"][0]["evidence"]
    assert sorted(each["dockerfile"] for each in done.json["fastest"]) == [["ARG THREADS=1"], ["ARG THREADS=2"]]


@pytest.mark.slow
def test_trtexec_releases_are_rows_of_a_matrix_and_targets_of_a_bisection(tmp_path, monkeypatch, podman):
    use_stand_ins(monkeypatch, "8.0", "8.6")
    model, (ours,) = write_model(tmp_path / "m.onnx", ROUND), builds(tmp_path, ours="").values()
    flags = model, "--batch=1", "--direct", *target_flags(["trtexec:8.6", "trtexec:8.0"])

    grid = ortwatch("matrix", *flags, f"--target={ours}", "--log", "--", "--fp16", COLUMNS=200)
    found = ortwatch("bisect", *flags, "--json")

    assert (grid.code, found.code, found.json["first_bad"]) == (1, 1, "trtexec:8.0")
    assert re.search(
        r"trtexec:8.6, TensorRT 8.6.*JetPack.* PASSED\ntrtexec:8.0, .* FAILED [a-z-]+\n", grid.stdout, re.S
    )
    assert re.search(r"\| .*PASSED.*--fp16", grid.stdout)
    assert f"The only target on which everything works:\n\n# {ours}\n" in grid.stdout


@pytest.mark.full
def test_the_alerts_suite_runs_on_six_real_releases(ztf, tmp_path):
    flags = *target_flags(SIX_RELEASES), "--provider=cpu", f"--db={tmp_path}/history.db", "--json"
    done = ortwatch("matrix", ztf / "alerts.toml", *flags, ORTWATCH_HOME=RELEASES_HOME)

    runs = done.json["runs"]
    assert (done.code, [f"pip:onnxruntime=={run['environment']['onnxruntime']}" for run in runs]) == (
        0,
        [*SIX_RELEASES],
    )
    assert [(each["outputs"], each["compared_by"]) for run in runs[1:] for each in run["results"]] == [
        ("match", "pairs")
    ] * 90
    assert done.json["fastest"]


@pytest.mark.full
def test_bisect_finds_the_newest_real_release_that_cannot_load_a_model(tmp_path):
    model = write_model(tmp_path / "m.onnx", DOUBLE, '<ir_version: 10, opset_import: ["" : 17]>')
    flags = "--target=pip:onnxruntime==1.20..1.16.3", f"--db={tmp_path}/history.db", "--json"

    done = ortwatch("bisect", model, *flags, ORTWATCH_HOME=RELEASES_HOME)

    assert (done.code, done.json["first_bad"]) == (1, "pip:onnxruntime==1.17.3")
    assert done.json["changes"][0] == {"component": "onnxruntime", "before": "1.18.0", "after": "1.17.3"}
    assert done.json["measurements"] <= 5


@pytest.mark.full
def test_bisect_finds_a_slowdown_planted_among_eight_environments_in_five_measurements(ztf, cpu_python, tmp_path):
    pythons = [patched_python(cpu_python, tmp_path / str(at), slower_by(0.3) * (at >= 5)) for at in range(8)]
    flags = *target_flags(f"python:{python}" for python in pythons), "--batch=8", "--threads=1", "--direct", "--json"

    done = ortwatch("bisect", ztf / "models/acai_b.d1_dnn_20201130.onnx", *flags)

    assert (done.code, done.json["suspects"], done.json["symptom"]) == (1, [f"python:{pythons[5]}"], "slower")
    assert done.json["measurements"] <= 5
