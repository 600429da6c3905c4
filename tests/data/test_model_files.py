"""A folder in which some models can't be run."""

import pytest

from ortwatch.data.model_files import read_models
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request
from tests.support.chain import measure
from tests.support.command import run
from tests.support.models import write_model


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path / "good" / "model.onnx")
    write_model(tmp_path / "listed" / "model.onnx", "g (seq(float[4]) x) => (int64 y) { y = SequenceLength(x) }")
    (write_model(tmp_path / "no_data" / "model.onnx").parent / "test_data_set_0").mkdir()
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "good" / "model.onnx").read_bytes()[:40])
    return tmp_path


def test_the_others_are_measured_and_saved_and_the_command_exits_2(folder):
    done = run(folder, "--provider=cpu", "--batch=1")
    statuses = {result["model"]: result["status"] for result in done.results}
    assert statuses == {"good": "ok", "cut": "skipped", "listed": "skipped", "no_data": "skipped"}
    assert done.codes("error") == ["model-file-invalid", "unsupported", "input-name-mismatch", "models-skipped"]
    assert (done.code, done.json["verdict"], done.json["run"]) == (2, "error", 1)


def test_a_problem_of_the_target_still_exits_1(folder):
    assert measure(folder, providers=("CoreMLExecutionProvider",), batches=(1,)).exit_code == 1


@pytest.mark.parametrize("arguments", [("good", "cut.onnx"), ("listed", "no_data")])
def test_a_model_that_is_named_or_leaves_nothing_to_run_is_refused(folder, arguments):
    with pytest.raises(InputError, match=r"truncated|unsupported"):
        read_models(Request(tuple(str(folder / each) for each in arguments)), skipping=True)
