"""Models that other people made, run by the real command."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import bare_ort
from tests.support.cache import output_of
from tests.support.command import run
from tests.support.real_models import minilm
from tests.support.runtimes import make_environment

pytestmark = pytest.mark.full

# In two groups we say that the outputs match and the bare script doesn't, and the script is left as strict as it is.
# Here the expected values were worked out in float64, and hold zeros beside far larger values. The script allows
# 1e-7 at a zero, which a Fourier transform in float32 can't meet. Our default atol follows the size of the output.
FOURIER = {
    *("test_dft", "test_dft_axis", "test_dft_inverse", "test_stft", "test_stft_with_window"),
    *("test_dft_opset19", "test_dft_axis_opset19", "test_dft_inverse_opset19"),
}
# Here they were truncated to bfloat16, where ONNX Runtime rounds. Later releases of ONNX's runner allow for that.
BFLOAT16 = {
    "test_cast_FLOAT_to_BFLOAT16",
    "test_castlike_FLOAT_to_BFLOAT16",
    "test_castlike_FLOAT_to_BFLOAT16_expanded",
}
# These take tensors and give sequences or optionals, so they run. Their expected outputs aren't read.
CONTAINERS = {"test_if_opt", "test_if_seq", *(f"test_split_to_sequence_{end}" for end in (1, 2, "nokeepdims"))}


@pytest.fixture(scope="module")
def operators():
    (folder,) = make_environment("onnx==1.17.0").parents[1].glob("lib/*/site-packages/onnx/backend/test/data/node")
    return folder


@pytest.fixture(scope="module")
def bare(operators):
    return json.loads(output_of(sys.executable, bare_ort.__file__, operators))


def run_folders(tmp_path, folders, settings=""):
    """The suite only shortens the timing."""
    tables = "".join(f"[[models]]\npath = '{folder}'\n" for folder in folders)
    briefly = "seconds = 0.0001\nsamples = 1\nsoak = 0\nthreads = 1"
    (suite := tmp_path / "node.toml").write_text(f"{briefly}\n{settings}\n{tables}")
    return run(suite, "--provider=cpu", f"--db={tmp_path}/history.db")


@pytest.fixture(scope="module")
def ours(operators, tmp_path_factory):
    return run_folders(tmp_path_factory.mktemp("operators"), [operators])


def verdicts(outcome):
    """A model whose batches disagree gets them all, which is no verdict of the bare script's."""
    seen = {}
    for result in outcome.results:
        seen.setdefault(result["model"], set()).add(result["outputs"] if result["status"] == "ok" else result["status"])
    return {model: " and ".join(sorted(each)) for model, each in seen.items()}


def test_every_operator_test_of_tensors_gets_the_verdict_of_a_bare_script(ours, bare):
    theirs = {name: verdict for name, verdict in bare.items() if verdict != "not tensors"}
    given = verdicts(ours)
    disagreements = {name: (given[name], verdict) for name, verdict in theirs.items() if given[name] != verdict}
    assert disagreements == dict.fromkeys(FOURIER | BFLOAT16, ("match", "differ"))
    counts = Counter(theirs.values())
    assert (len(bare), ours.code) == (1288, 1)
    assert counts["match"] > 1000 and counts["failed"] and counts["differ"] > len(disagreements), counts


def test_at_the_scripts_tolerance_every_verdict_is_the_scripts(bare, operators, tmp_path):
    tolerance = f"tolerance = {{ atol = {bare_ort.ATOL}, rtol = {bare_ort.RTOL} }}"
    given = verdicts(run_folders(tmp_path, [operators], tolerance))
    wanted = {name: "skipped" if verdict == "not tensors" else verdict for name, verdict in bare.items()}
    assert given == wanted | dict.fromkeys(CONTAINERS, "unchecked")


def test_where_our_default_tolerance_is_kinder_the_error_is_rounding(ours, operators):
    errors = {result["model"]: result["max_abs_error"] for result in ours.results}
    for name in FOURIER:
        wanted = onnx.numpy_helper.to_array(onnx.load_tensor(operators / name / "test_data_set_0/output_0.pb"))
        assert errors[name] < 1e-5 * np.abs(wanted).max()
    assert {errors[name] for name in BFLOAT16} == {2**-8}  # One step of bfloat16, between 0.5 and 1.


def test_every_other_operator_test_is_called_unsupported(ours, bare):
    others = {name for name, verdict in bare.items() if verdict == "not tensors"} - CONTAINERS
    said = [each["message"] for each in ours.findings("error") if each["code"] == "unsupported"]
    assert others == {name for name, verdict in verdicts(ours).items() if verdict == "skipped"} != set()
    assert others == {Path(message.partition(": ")[0]).parent.name for message in said}
    assert all("has the type sequence" in message or "has the type optional" in message for message in said)


def test_a_model_from_hugging_face_runs_from_its_cache_with_no_suite():
    model = minilm()
    assert model.is_symlink()

    first = run(model, "--provider=cpu")
    again = run(model, "--provider=cpu", "--batch=1")

    assert (first.code, first.codes()) == (0, ["dims-guessed"])
    assert "sequence_length = 128" in first.findings()[0]["message"]
    assert [(each["batch"], each["status"]) for each in first.results] == [(1, "ok"), (8, "ok"), (32, "ok")]
    values = [each["first_values"]["last_hidden_state"] for each in first.results]
    assert values == pytest.approx([values[0]] * 3, abs=1e-4)  # The first row is the same in every batch.
    assert [(each["outputs"], each["baseline_run"]) for each in again.results] == [("match", 1)]
