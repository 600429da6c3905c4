"""A failure's advice follows what the reference shows: the build is at fault, or the model's new file."""

import re
from dataclasses import replace

import pytest

from ortwatch.data.tables import load_signatures
from ortwatch.records.baseline import Baseline, Comparison, Estimate
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Check, Failure, Measurement
from ortwatch.records.suite import Suite
from ortwatch.verdicts.runs import judge_run
from tests.support.command import run
from tests.support.records import a_result
from tests.support.runtimes import make_environment

BLAMES_THE_USER = re.compile(r"another release|feed |export|real ones|smaller batch|lower the batch|git lfs", re.I)
BLAMES_THE_RUNTIME = re.compile(r"another release|report|this build", re.I)
OF_THE_RUNTIME = [
    Failure("raised", "load", "the moon is full"),
    Failure("raised", "run", "the moon is full"),
    Failure("crashed", "run", "was killed by SIGSEGV"),
    Failure("raised", "load", "/src/core/optimizer/gelu_fusion.cc:7 x was false."),
    Failure("raised", "load", "/src/core/framework/session_state.cc:7 x was false."),
]
OTHERS = [
    Failure("raised", "import", "the moon is full"),
    Failure("crashed", "run", "was killed by SIGKILL", killed=True),
    Failure("raised", "run", "Missing Input: g"),
    Failure("raised", "run", "MatMul dimension mismatch"),
    Failure("raised", "load", "This is an invalid model"),
    Failure("raised", "load", "Unsupported model IR version"),
    Failure("raised", "load", "Could not find an implementation for Det(11)"),
    Failure("raised", "run", "std::bad_alloc"),
]
WORKED = a_result(model_hash="old", inputs_hash="i")


def judged(measurement, other=None, stored=None):
    baseline = stored and Baseline(1, Build("old"), Environment(), stored)
    if other:
        measurement = replace(measurement, comparison=Comparison(Estimate("same"), other=other, baseline=baseline))
    baselines = {stored.case.key: baseline} if stored else {}
    return judge_run([measurement], baselines, Suite("suite", ()), load_signatures(), "ortwatch accept 7")[1]


def failing(failure, model_hash="old", **fields):
    return Measurement(a_result(status="failed", model_hash=model_hash, **fields), failure)


@pytest.mark.parametrize("failure", OF_THE_RUNTIME + OTHERS, ids=lambda failure: failure.message)
@pytest.mark.parametrize("reference", ["other", "stored"])
def test_files_that_worked_in_the_reference_are_never_blamed(failure, reference):
    cause, now_fails = judged(failing(failure), **{reference: WORKED})
    assert cause.fix.startswith("The reference ran the same model and inputs.")
    assert not BLAMES_THE_USER.search(cause.fix)
    assert not cause.code.startswith(("input-", "model-"))
    assert now_fails.code == "now-fails"


@pytest.mark.parametrize("failure", OF_THE_RUNTIME, ids=lambda failure: failure.message)
@pytest.mark.parametrize("reference", ["other", "stored"])
def test_the_runtime_is_not_blamed_for_a_new_file(failure, reference):
    cause, _ = judged(failing(failure, "new"), **{reference: WORKED})
    assert cause.code in ("load-failed", "inference-failed", "crashed")
    assert "isn't the one that worked" in cause.fix
    assert not BLAMES_THE_RUNTIME.search(cause.fix)


def test_a_new_file_that_the_baselines_build_runs_is_not_the_cause():
    cause, _ = judged(failing(OF_THE_RUNTIME[3], "new"), replace(WORKED, model_hash="new"), WORKED)
    assert (cause.code, "The reference ran" in cause.fix) == ("optimiser-bug", True)


def test_new_inputs_or_no_reference_leave_the_advice_as_it_is():
    failure = Failure("raised", "run", "MatMul dimension mismatch")
    assert judged(failing(failure))[0].code == "input-shape-mismatch"
    assert judged(failing(failure, inputs_hash="new"), stored=WORKED)[0].code == "input-shape-mismatch"


def test_a_cause_that_an_examination_found_keeps_its_own_fix():
    cause = Finding("cudnn-missing", "error", "It is gone.", "pip install it")
    assert judged(replace(failing(OF_THE_RUNTIME[0]), causes=(cause,)), WORKED)[0].fix == cause.fix


def test_a_new_file_that_misses_the_expected_values_is_named_and_not_the_build():
    now = Measurement(replace(WORKED, model_hash="new"), checks=(Check("expected", 1.0, "y is off"),))
    (differs,) = [finding for finding in judged(now, WORKED) if finding.code == "outputs-differ"]
    assert "isn't the one that worked" in differs.fix


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "good", "bad", "code"),
    [
        ("fp16-skip-layernorm", "1.19.2", "1.20.0", "runtime-bug"),
        ("if-inlined-weights", "1.23.2", "1.26.0", "runtime-bug"),
        ("fp16-layernorm-load", "1.22.1", "1.26.0", "optimiser-bug"),
    ],
)
def test_real_regressions_are_put_down_to_the_build(test_data, model, good, bad, code):
    old, new = (f"python:{make_environment(f'onnxruntime=={release}')}" for release in (good, bad))
    outcome = run(test_data / "regressions" / f"{model}.onnx", f"--target={new}", f"--against={old}", "--batch=1")
    assert (outcome.code, outcome.codes("error")) == (1, [code, "now-fails"])
    assert not any(BLAMES_THE_USER.search(finding["fix"]) for finding in outcome.findings("error"))
