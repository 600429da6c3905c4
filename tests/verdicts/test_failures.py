from typing import get_args, get_type_hints

import pytest

from ortwatch.data.tables import load_signatures
from ortwatch.records.case import Case
from ortwatch.records.measurement import Failure
from ortwatch.verdicts.cases import diagnose

NO_CUDNN = (
    "Failed to load library libonnxruntime_providers_cuda.so with error: "
    "libcudnn.so.9: cannot open shared object file: No such file or directory"
)


def findings(*failure):
    return diagnose(Case("suite", "model", "cuda", 1), Failure(*failure), load_signatures())


@pytest.mark.parametrize("kind", get_args(get_type_hints(Failure)["kind"]))
def test_a_failure_with_no_known_cause_is_still_one_error_with_a_fix(kind):
    for stage in ("import", "load", "run"):
        (finding,) = findings(kind, stage, "something odd")
        assert finding.severity == "error"
        assert "something odd" in finding.message
        assert finding.fix


def test_a_fallback_is_told_by_its_cause():
    (finding,) = findings("fell-back", "load", "It has only the CPU.", NO_CUDNN)
    assert finding.code == "cudnn-missing"
    assert finding.message.endswith("ONNX Runtime fell back to the CPU, so nothing was timed.")


def test_a_crash_keeps_its_signal_beside_a_cause_in_its_output():
    codes = [finding.code for finding in findings("crashed", "load", "was killed by SIGSEGV", NO_CUDNN)]
    assert codes == ["cudnn-missing", "crashed"]


def test_sigkill_points_to_memory():
    assert "out of memory" in findings("crashed", "run", "was killed by SIGKILL", "", True)[0].fix


def test_a_crash_is_reported_once_though_its_words_have_a_signature():
    assert [each.code for each in findings("crashed", "run", "was killed by SIGSEGV", "Segmentation fault")] == [
        "crashed"
    ]


@pytest.mark.parametrize(("provider", "code"), [("cpu", "host-out-of-memory"), ("cuda", "gpu-out-of-memory")])
def test_the_provider_says_whose_memory_the_arena_lacked(provider, code):
    failure = Failure("raised", "run", "Failed to allocate memory for requested buffer of size 4096")
    (finding,) = diagnose(Case("suite", "model", provider, 1), failure, load_signatures())
    assert finding.code == code
