"""Whole runs through real containers, with a stand-in for trtexec and for its GPU."""

import json
import os
import secrets
import signal
import subprocess
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import numpy as np
import onnx
import pytest

from ortwatch.compare import setup
from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.request import Request, TargetOptions
from ortwatch.runners.trtexec import log
from ortwatch.runners.trtexec.log import keep_log, logs_of
from ortwatch.runners.trtexec.runner import TrtexecRunner
from ortwatch.targets.container.trtexec import load_releases
from tests.support.cache import output_of
from tests.support.chain import errors_of, findings_of, suite_of
from tests.support.command import ORTWATCH, ortwatch, run
from tests.support.images import derived_image
from tests.support.models import DOUBLE, write_model
from tests.support.processes import eventually, running
from tests.support.trtexec import EINSTEIN, ROUND, use_stand_ins

FIXED = "g (float[2, 4] x) => (float[2, 4] y) { y = Add(x, x) }"


@pytest.fixture
def check(monkeypatch):
    def check(suite, release="8.6", *flags, batches=(1,), track=None, **options):
        use_stand_ins(monkeypatch, release)
        request = Request((str(suite),), f"trtexec:{release}", batches=batches, track=track, trtexec_args=flags)
        return Pipeline().run(replace(request, options=TargetOptions(**options)))

    return check


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "m.onnx")


def codes(run):
    return [finding.code for finding in errors_of(run)]


def containers(podman, label):
    return output_of(podman, "ps", "--all", f"--filter=label={label}", "--format={{.Names}}").split()


@pytest.mark.slow
def test_a_run_goes_through_prefect_and_shows_its_release_and_its_log(monkeypatch, model):
    use_stand_ins(monkeypatch, "8.6")
    done = ortwatch(
        "run", model, "--target", "trtexec:8.6", "--batch", "8", "--log", "--", "--fp16", "--workspace=2000"
    )
    assert done.code == 0, done.stdout + done.stderr
    assert "TensorRT 8.6.1 (JetPack 6.0): PASSED" in done.stdout
    (closing,) = [line for line in done.stdout.splitlines() if "&&&& PASSED" in line]
    assert " --shapes=x:8x4 " in closing and closing.endswith(" --fp16 --workspace=2000")

    saved = ortwatch("show", "last", "--json").json
    (result,) = saved["results"]
    assert (saved["purpose"], saved["track"], saved["environment"]["tensorrt"]) == ("tracked", "trtexec:8.6", "8.6.1")
    assert (result["p50_ms"], result["items_per_s"], result["load_ms"]) == (2, 4000, 2500)
    assert (result["outputs"], result["device_share"], result["hardware"]) == ("unchecked", None, "Stand-in GPU")
    assert result["options"] == {"trtexec": "--fp16 --workspace=2000"}
    (log,) = logs_of(saved["uuid"])
    assert log.read_text().startswith("&&&& RUNNING")
    assert str(log.parent) in json.dumps(saved["findings"])


@pytest.mark.parametrize(
    "release",
    [
        pytest.param(each, marks=[] if each in ("7.1", "11.0") else pytest.mark.full)
        for each in load_releases().releases
    ],
)
def test_each_release_is_timed_alike_or_says_that_it_was_not(check, model, release):
    finished = check(model, release)
    (result,) = finished.results
    timed = release not in ("4.0", "5.0", "5.1", "6.0", "7.0")
    assert (finished.verdict, result.hardware) == ("pass", "Stand-in GPU")
    assert (result.p50_ms, result.speed) == ((2, "no-baseline") if timed else (None, "inconclusive"))
    assert TrtexecRunner.heading(finished).startswith(f"TensorRT {release}")


@pytest.mark.slow
def test_one_models_failure_is_named_and_does_not_stop_the_rest(check, tmp_path, podman):
    label = f"test={secrets.token_hex()}"
    suite = suite_of(tmp_path, odd=EINSTEIN, crashes=DOUBLE, hangs=(DOUBLE, "timeout = 2"), fixed=FIXED, floods=DOUBLE)
    finished = check(suite, engine_args=(f"--label={label}",))
    assert finished.exit_code == 1
    assert {each.case.model: each.case.batch for each in finished.results if each.passed} == {"fixed": 2, "floods": 1}
    assert "Einstein" in findings_of(finished, "odd")["operator-not-implemented"].message
    assert "SIGSEGV" in findings_of(finished, "crashes")["crashed"].message
    assert "stand-in hangs" in findings_of(finished, "hangs")["hung"].evidence
    assert containers(podman, label) == []
    flood = max((path.read_text() for path in logs_of(finished.uuid)), key=len)
    assert len(flood) < 10_000_000 and flood.startswith("&&&& RUNNING") and "left out" in flood
    assert flood.splitlines()[-1].startswith("&&&& PASSED")


# Podman's service, which stands behind the docker client here, mangles a comma or a quote that the client has parsed.
@pytest.mark.parametrize(("engine", "odd"), [("podman", ', "v2":'), ("docker", " v2:")])
def test_only_the_models_files_are_mounted_and_read_only(monkeypatch, tmp_path, docker_client, engine, odd):
    folder = tmp_path / f"my models{odd} a=b"
    path = write_model(folder / f"net{odd}.onnx", "g (float[N, 4] x) => (float[N, 4] y) { y = Add(x, w) }")
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    (folder / "weights").mkdir()
    onnx.save(model, path, save_as_external_data=True, location=f"weights/w{odd}.bin", size_threshold=0)
    (folder / "private.txt").write_text("not for the container")
    use_stand_ins(monkeypatch, "8.6")
    monkeypatch.setenv("ORTWATCH_TRTEXEC_ENGINE", engine)
    finished = Pipeline().run(Request((str(path),), "trtexec:8.6", batches=(1,)))
    assert finished.verdict == "pass", finished.findings
    lines = logs_of(finished.uuid)[0].read_text().splitlines()
    assert [line.partition("stand-in sees ")[2] for line in lines if "stand-in sees" in line] == [
        f"read-only net{odd}.onnx of {path.stat().st_size} bytes",
        f"read-only weights/w{odd}.bin of 16 bytes",
    ]


def test_a_model_that_passed_and_fails_now_is_a_regression_and_other_flags_are_another_case(check, tmp_path):
    model = write_model(tmp_path / "m.onnx", ROUND)
    assert check(model, "8.6", track="jetson").verdict == "pass"
    finished = check(model, "8.0", track="jetson")
    assert codes(finished) == ["operator-not-implemented", "now-fails"]
    assert vars(finished.changes[0]) == {"component": "tensorrt", "before": "8.6.1", "after": "8.0.1"}
    assert check(model, "8.6", "--fp16", track="jetson").results[0].speed == "no-baseline"


def test_the_same_image_passes_by_identity_unless_it_is_far_slower_when_measured_again(check, model, monkeypatch):
    monkeypatch.setattr(setup, "PAUSES", (0,))
    first = check(model)
    for factor in [0.99, 1.0, 1.01] * 3:
        result = replace(first.results[0], p50_ms=2 * factor, baseline_run=1, speed="same")
        save_run(Database(None), replace(first, uuid=str(uuid4()), results=(result,)))
    assert check(model).results[0].compared_by == "identity"
    slow = check(model, engine_args=("--env=STAND_IN_MS=5",))
    assert (codes(slow), slow.results[0].compared_by, slow.results[0].ratio) == (["host-slower"], "history", 2.5)
    assert len(logs_of(slow.uuid)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("ms", "code", "speed"), [(2, 0, "same"), (5, 1, "slower")])
@pytest.mark.parametrize("against", [False, True])
def test_two_images_take_turns_by_process(model, monkeypatch, ms, code, speed, against):
    old = f"{use_stand_ins(monkeypatch, '8.6')}:{load_releases().releases['8.6'].tag}"
    new = derived_image("trtexec", f"FROM {old}\nENV STAND_IN_MS={ms}", {})
    first = Request((str(model),), f"trtexec:{old}", batches=(1,), track="app")
    assert against or Pipeline().run(first).exit_code == 0
    finished = Pipeline().run(replace(first, target=f"trtexec:{new}", against=first.target if against else None))
    (result,) = finished.results
    assert (finished.exit_code, result.speed, result.compared_by) == (code, speed, "pairs")
    assert result.ratio == pytest.approx(ms / 2, rel=0.01)


@pytest.mark.slow
def test_a_pass_with_no_times_can_be_a_baseline_and_be_exported(check, model, tmp_path):
    assert check(model, "5.0", track="old").results[0].passed
    assert check(model, "8.6", track="old").results[0].speed == "inconclusive"
    assert ortwatch("export", "--out", tmp_path / "runs.jsonl").code == 0
    imported = ortwatch("import", tmp_path / "runs.jsonl", "--db", tmp_path / "other.db")
    assert imported.code == 0, imported.stderr


def test_times_that_should_be_there_and_are_not_are_no_pass(check, tmp_path):
    finished = check(suite_of(tmp_path, good=DOUBLE, untimed=DOUBLE, later=DOUBLE))
    assert (finished.exit_code, codes(finished)) == (3, ["trtexec-unusable"])
    assert [result.status for result in finished.results] == ["ok", "skipped", "skipped"]


def test_without_a_gpu_no_model_is_blamed_and_one_is_tried(check, model):
    finished = check(model, batches=(1, 8), gpus="none")
    assert (finished.exit_code, codes(finished), len(logs_of(finished.uuid))) == (3, ["no-gpu"], 1)
    assert "--gpus none" in errors_of(finished)[0].message
    assert [result.status for result in finished.results] == ["skipped", "skipped"]


def test_an_image_that_is_missing_or_has_no_trtexec_could_not_be_measured(monkeypatch, model, bare_image):
    monkeypatch.setenv("ORTWATCH_TRTEXEC_ENGINE", "podman")
    for target, code in [("trtexec:8.6", "image-missing"), (f"trtexec:{bare_image}", "trtexec-missing")]:
        finished = Pipeline().run(Request((str(model),), target))
        assert (finished.exit_code, codes(finished)) == (3, [code])


@pytest.mark.full
def test_podman_is_used_when_docker_does_not_answer(monkeypatch, model, tmp_path):
    repository = use_stand_ins(monkeypatch, "10.3")
    monkeypatch.delenv("ORTWATCH_TRTEXEC_ENGINE")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    finished = Pipeline().run(Request((str(model),), f"trtexec:{repository}:24.08-py3", batches=(1,)))
    assert (finished.verdict, TrtexecRunner.heading(finished)) == ("pass", "TensorRT 10.3.1 (JetPack 6.1, 6.2)")


def test_a_flag_that_the_release_lacks_is_wrong_input(monkeypatch, model):
    use_stand_ins(monkeypatch, "10.3")
    done = run(model, "--target", "trtexec:10.3", "--", "--workspace=2000")
    assert (done.code, done.codes()) == (2, ["trtexec-flag-refused"])
    assert "--memPoolSize=workspace:2000" in done.findings()[0]["fix"]
    assert "Unknown option" in Path(done.findings()[0]["message"].partition("Its log is ")[2]).read_text()


@pytest.mark.parametrize("number", [pytest.param(signal.SIGINT, marks=pytest.mark.full), signal.SIGKILL])
def test_no_container_outlives_a_run_that_is_stopped(monkeypatch, tmp_path, podman, number):
    use_stand_ins(monkeypatch, "8.6")
    label, model = f"test={secrets.token_hex()}", write_model(tmp_path / "hangs.onnx")

    def is_hanging():
        tops = (subprocess.run([podman, "top", name], capture_output=True) for name in containers(podman, label))
        return any(b"sleep" in top.stdout for top in tops)

    command = [*ORTWATCH, "run", "--direct", model, "--target=trtexec:8.6", f"--engine-arg=--label={label}"]
    with running(*command, log=tmp_path / "log") as started:
        eventually(is_hanging, started.log.read_text)
        started.process.send_signal(number)
        assert started.process.wait() == (130 if number == signal.SIGINT else -number)
        assert number == signal.SIGKILL or not containers(podman, label)
    eventually(lambda: not containers(podman, label))


def test_only_the_latest_runs_keep_their_logs(monkeypatch):
    monkeypatch.setattr(log, "RUNS_KEPT", 2)
    for age, name in enumerate("abc"):
        keep_log(name, "../m batch 1", "text")
        os.utime(logs_of(name)[0].parent, (age, age))
    assert [len(logs_of(name)) for name in "abc"] == [0, 1, 1]


@pytest.mark.slow
def test_a_matrix_of_the_default_releases_says_which_take_the_model_and_the_flags(monkeypatch, tmp_path):
    use_stand_ins(monkeypatch, *load_releases().defaults)
    model = write_model(tmp_path / "m.onnx", ROUND)
    done = ortwatch("matrix", model, "--direct", "--json", "--batch=1", "--target=trtexec:", "--", "--workspace=2000")
    assert done.code == 1, done.stdout + done.stderr
    assert {
        run["environment"]["tensorrt"]: [each["code"] for each in run["findings"] if each["severity"] == "error"]
        for run in done.json["runs"]
    } == {
        "8.0.1": ["operator-not-implemented"],
        **{version: [] for version in ("8.2.1", "8.4.1", "8.5.1", "8.6.1")},
        "10.3.1": ["trtexec-flag-refused"],
    }
    assert [run["verdict"] for run in done.json["runs"]] == ["fail", "pass", "pass", "pass", "pass", "error"]
    assert {run["purpose"] for run in done.json["runs"]} == {"matrix"}
