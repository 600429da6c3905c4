import os
import pty
import re
import subprocess
import sys

import pytest

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.records.environment import Build, Change, Environment
from ortwatch.records.finding import Finding
from tests.support.command import ORTWATCH, ortwatch, run
from tests.support.models import write_model
from tests.support.records import a_result, a_run

CONTRACT = {
    "": "schema run verdict build environment changes results findings",
    "build": "id label",
    "environment": "onnxruntime cuda cudnn tensorrt driver",
    "results": "model provider batch status load_ms first_ms p50_ms items_per_s device_share first_values outputs "
    "max_abs_error speed ratio ratio_interval compared_by operators",
    "findings": "code severity message fix",
}


def test_the_json_has_the_contracts_keys_and_the_history_gives_it_back(tmp_path):
    document = run(write_model(tmp_path / "m.onnx"), "--batch=1", "--label=nightly-42").json
    for part, keys in CONTRACT.items():
        found = document[part] if part else document
        assert set(keys.split()) <= set(found[0] if isinstance(found, list) else found)
    assert ortwatch("show", "nightly-42", "--json").json == document
    assert ortwatch("history", "--json").json["runs"] == [document]


@pytest.mark.slow
def test_with_no_argument_it_runs_the_dropped_models_or_else_the_demo(tmp_path):
    demo = run("--batch=1", cwd=tmp_path)
    assert (demo.code, len(demo.results)) == (0, 6)
    assert "stand-ins" in demo.findings("info")[0]["message"]
    write_model(tmp_path / "data" / "models" / "mine.onnx")
    assert [each["model"] for each in run("--batch=1", cwd=tmp_path).results] == ["mine"]


def test_a_run_reads_well_at_80_columns_and_outside_text_stays_text():
    fields = {"load_ms": 12.34, "items_per_s": 4700, "first_values": {"score": 0.802032}, "outputs": "match"}
    results = [
        a_result("acai_b.d1_dnn_20201130", p50_ms=0.21, speed="slower", ratio=1.09, **fields),
        a_result("[red]x\x1b[2J", status="failed"),
    ]
    finding = Finding("slower", "error", "word " * 30, "ortwatch accept 1", ("cpu acai batch 1",), "\x1b[31mits log")
    environment, changes = Environment("1.22.0"), (Change("onnxruntime", "1.21.1", "1.22.0"),)
    saved = a_run(
        *results, verdict="fail", findings=(finding,), environment=environment, changes=changes, build=Build(label="v2")
    )
    save_run(Database(None), saved)
    lines = ortwatch("show", "1").stdout.splitlines()
    assert lines[:2] + lines[3:8] + lines[13:] == [
        "suite on local, build v2",
        "onnxruntime 1.22.0",
        "",
        "                        load ms p50 ms items/s first value outputs speed",
        "cpu, batch 1",
        " acai_b.d1_dnn_20201130    12.3  0.210   4,700    0.802032 match   SLOWER +9%",
        " [red]x                  FAILED",
        "",
        "error slower  cpu acai batch 1",
        "  " + " ".join(["word"] * 15),
        "  " + " ".join(["word"] * 15),
        "  | its log",
        "  Fix: ortwatch accept 1",
        "",
        "What changed, likeliest cause first",
        "  onnxruntime: 1.21.1 -> 1.22.0",
        "",
        "FAIL: 1 of 2 cases ran, 1 failed, 1 slower. Saved as run 1.",
    ]


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_log_gets_plain_lines(tmp_path):
    arguments = ["run", "--direct", "--batch=1", str(write_model(tmp_path / "m.onnx"))]
    log = ortwatch(*arguments)
    assert "Timing cpu m batch 1" in log.stderr
    assert not re.search(r"[\x1b\r]", log.stdout + log.stderr)
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*ORTWATCH, *arguments], stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(theirs)
        drawn = subprocess.run(["cat"], stdin=ours, capture_output=True).stdout.decode()
    os.close(ours)
    assert "━" in drawn
    assert "Timing cpu m batch 1" in drawn


@pytest.mark.parametrize("flag", ["--batch=0", "--batch=1,x", "--provider=cudaa", "--target=nowhere", "--no-such-flag"])
def test_a_wrong_flag_exits_2_with_one_json_document_and_saves_nothing(tmp_path, flag):
    outcome = run(write_model(tmp_path / "m.onnx"), flag)
    assert (outcome.code, outcome.json["verdict"], len(outcome.findings("error"))) == (2, "error", 1)
    assert ortwatch("history", "--json").json["runs"] == []


def test_a_target_that_cant_start_exits_3_and_is_saved(tmp_path):
    outcome = run(write_model(tmp_path / "m.onnx"), f"--target=python:{tmp_path}/nowhere")
    assert (outcome.code, outcome.json["run"], outcome.codes()) == (3, 1, ["target-unreachable"])


def test_a_history_that_cant_be_opened_is_no_pass(tmp_path):
    outcome = run(write_model(tmp_path / "m.onnx"), f"--db={tmp_path}")
    assert (outcome.code, outcome.json["run"], outcome.codes()) == (3, None, ["history-unreachable"])


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ortwatch", "--help"], capture_output=True, text=True
    )
    assert "compare" in imports.stdout
    assert not re.search(r"\| +(prefect|numpy|sqlalchemy|pandas|pydantic|rich)$", imports.stderr, re.MULTILINE)
