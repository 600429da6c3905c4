"""One failed run with a reproducer, and every place where its cause appears."""

import json
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

from ortwatch.causes.reproducer import write_folder
from ortwatch.cli.group import cli
from ortwatch.db.database import Database
from ortwatch.db.queries import find_run
from ortwatch.notify.message import body
from ortwatch.overview.page.payload import payload
from ortwatch.overview.queries import read_overview
from ortwatch.overview.records import Notice, TrackState
from ortwatch.records.case import Case
from ortwatch.records.request import EVERYTHING
from ortwatch.report.junit import runs_junit
from ortwatch.report.markdown import run_markdown
from tests.causes.checks import exit_codes, suite_for
from tests.causes.networks import BAD, GOOD, SMOOTH, release
from tests.support.browser import chromium, opened
from tests.support.command import run
from tests.support.models import write_model

ODD = "'); import os; os._exit(7) # </script>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("causes")


@pytest.fixture(scope="module")
def outcome(folder):
    model = onnx.load(write_model(folder / "m.onnx", SMOOTH))
    model.graph.node[1].name = model.graph.node[0].output[0] = model.graph.node[1].input[0] = ODD
    model.graph.node[2].doc_string = "/home/someone/train.py"
    onnx.save(model, folder / "m.onnx")
    builds = f"--target=python:{release(BAD)}", f"--against=python:{release(GOOD)}"
    return run(suite_for(folder / "m.onnx", batches="[1, 8]"), *builds, "--reproduce=out", "--db=h.db", cwd=folder)


@pytest.fixture(scope="module")
def database(outcome, folder):
    return Database(str(folder / "h.db"))


def command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


def test_the_cases_of_a_model_share_a_cause_with_a_workaround_for_python_the_c_api_and_a_suite(outcome):
    cause, other = (result["cause"] for result in outcome.results)
    assert (outcome.code, cause["optimisers"], cause["nodes"], other) == (1, ["Pad_Fusion"], [ODD, "smooth"], cause)
    python, c_api, suite = cause["workaround"].splitlines()
    assert 'disabled_optimizers=["Pad_Fusion"]' in python and "the outputs match" in python and "times" in python
    assert '"optimization.disable_specified_optimizers", "Pad_Fusion"' in c_api
    assert suite.endswith('disabled_optimizers = ["Pad_Fusion"]')
    assert outcome.findings("error")[0]["fix"].startswith(python)


def test_the_reproducer_tells_the_builds_apart_and_holds_nothing_of_the_users(outcome, folder):
    reproducer = folder / outcome.results[0]["cause"]["reproducer"]
    assert exit_codes(reproducer, release(GOOD), release(BAD)) == [0, 1]
    onnx.checker.check_model(model := onnx.load(reproducer / "model.onnx"))
    assert [(node.op_type, node.doc_string) for node in model.graph.node] == [("Pad", ""), ("AveragePool", "")]
    assert "none of your weights or inputs" in outcome.said("reproducer")
    draft = (reproducer / "issue.md").read_text()
    assert f"onnxruntime {GOOD}" in draft and f"onnxruntime {BAD}" in draft and str(Path.home()) not in draft


def test_a_reproducer_never_replaces_a_file_or_leaves_its_folder(tmp_path):
    case = Case("", "../a model", "cpu", 1)
    (tmp_path / "a_model-cpu").write_text("mine")
    first, second = (write_folder(tmp_path, case, {"repro.py": text}) for text in (b"first", b"second"))
    assert (first.parent, second.parent, (first / "repro.py").read_text()) == (tmp_path, tmp_path, "first")
    assert (tmp_path / "a_model-cpu").read_text() == "mine"


def test_the_cause_is_in_the_terminal_the_reports_and_a_notification(database):
    saved = find_run(database, "last")
    shown = command("show", "last", "--db", database.name)
    for text in (shown, run_markdown(saved), runs_junit([saved]), body(Notice("broke", saved, TrackState()))):
        assert f"Cause: ONNX Runtime {BAD} gives other numbers at Pad" in text
        assert 'Fix: Pass disabled_optimizers=["Pad_Fusion"]' in text
    page, _ = payload(read_overview(database, EVERYTHING))
    assert any(saved.results[0].cause.summary in (text or "") for text in page["texts"])


@pytest.mark.slow
def test_the_page_of_the_run_shows_the_cause_as_text(database, tmp_path):
    command("report", "--out", tmp_path / "report.html", "--db", database.name)
    with chromium() as browser, opened(browser, tmp_path / "report.html", "#run/1") as page:
        assert f'gives other numbers at Pad "{ODD}"' in page.locator("li.finding").first.inner_text()


def test_the_cause_survives_an_export(outcome, database, tmp_path):
    command("export", "--out", tmp_path / "all.jsonl", "--db", database.name)
    command("import", tmp_path / "all.jsonl", "--db", tmp_path / "other.db")
    imported = json.loads(command("show", "last", "--json", "--db", tmp_path / "other.db"))
    assert imported["results"][0]["cause"] == outcome.results[0]["cause"]
    assert imported["findings"][0] == outcome.findings()[0]
