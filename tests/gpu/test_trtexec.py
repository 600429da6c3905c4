"""NVIDIA's own images on a real GPU. Pull them first, as docs/trtexec.md says: these tests pull nothing."""

import re

import pytest

from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request, TargetOptions
from ortwatch.runners.trtexec.log import logs_of
from tests.support.chain import errors_of
from tests.support.models import write_model

pytestmark = [pytest.mark.gpu, pytest.mark.downloads]

PRODUCT = "g (float[N, 512, 512] x) => (float[N, 512, 512] y) { y = MatMul(x, x) }"
DETERMINANT = "g (float[N, 4, 4] x) => (float[N] y) { y = Det(x) }"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.delenv("ORTWATCH_TRTEXEC_REPOSITORY")

    def check(release, graph, *flags, gpus=None):
        model = write_model(tmp_path / "my models, v2" / "m.onnx", graph, '<ir_version: 7, opset_import: ["" : 13]>')
        options = TargetOptions(pull="never", gpus=gpus)
        return Pipeline().run(
            Request((str(model),), f"trtexec:{release}", batches=(8,), options=options, trtexec_args=flags)
        )

    return check


@pytest.mark.parametrize("release", ["8.6", "10.3", "11.0"])
def test_the_tag_is_that_release_and_our_median_is_its_own_with_transfers(check, release):
    run = check(release, PRODUCT)
    assert not errors_of(run)
    (result,), log = run.results, logs_of(run.uuid)[0].read_text()
    assert run.environment.tensorrt.startswith(f"{release}.") and run.environment.driver
    assert f"Selected Device: {result.hardware}" in log and result.load_ms
    medians = dict(re.findall(r"\[I\] ([\w ]+): min = .*? median = (\S+) ms", log))
    assert result.p50_ms == pytest.approx(float(medians["Latency"]), rel=0.1)
    assert float(medians["H2D Latency"]) > 0


@pytest.mark.parametrize("release", ["8.6", "10.3", "11.0"])
def test_an_unsupported_operator_is_named(check, release):
    (error,) = errors_of(check(release, DETERMINANT))
    assert (error.code, "operator Det " in error.message) == ("operator-not-implemented", True)


@pytest.mark.parametrize(("release", "flag"), [("10.3", "--workspace=64"), ("11.0", "--fp16")])
def test_a_removed_flag_is_refused(check, release, flag):
    with pytest.raises(InputError, match="was removed in"):
        check(release, PRODUCT, flag)


@pytest.mark.parametrize("release", ["8.6", "10.3", "11.0"])
def test_a_withheld_gpu_is_not_the_models_fault(check, release):
    run = check(release, PRODUCT, gpus="none")
    assert (run.exit_code, [error.code for error in errors_of(run)]) == (3, ["no-gpu"])
