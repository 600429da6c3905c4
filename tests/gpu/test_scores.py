"""The ZTF models against their published scores. The GPU bundle saves each case's figures."""

import os

import pytest

from ortwatch.report.document import run_document
from tests.support.chain import errors_of, measure
from tests.support.models import write_suite
from tests.support.runtimes import make_environment

pytestmark = pytest.mark.gpu

PROVIDER = os.environ.get("ORTWATCH_TEST_PROVIDER", "cuda")
"""Another than CUDA only in a rehearsal of the bundle."""
MODES = ["host", "device", "alternating"]
FIGURES = "model provider batch mode status outputs max_abs_error device_share p50_ms load_ms first_ms gpu_mb hardware"


def ztf_suite(ztf, folder, name, provider, modes):
    for linked in ("models", "alerts"):
        (folder / linked).symlink_to(ztf / linked)
    return write_suite(folder / name, f'modes = {modes}\nproviders = "{provider}"\n{(ztf / name).read_text()}')


@pytest.fixture
def outputs_and_shares(ztf, tmp_path, record_property):
    def run(name, modes, **fields):
        run = measure(ztf_suite(ztf, tmp_path, name, PROVIDER, modes), **fields)
        results = run_document(run)["results"]
        record_property("cases", [{key: result[key] for key in FIGURES.split()} for result in results])
        assert not errors_of(run), "\n".join(f"{error.code}: {error.message}" for error in errors_of(run))
        return [(result.outputs, result.device_share) for result in run.results]

    return run


@pytest.mark.parametrize(
    "mode", [*(pytest.param(mode, marks=pytest.mark.any_provider) for mode in MODES), "cuda-graph"]
)
def test_real_alerts_get_the_published_scores(outputs_and_shares, mode):
    assert outputs_and_shares("alerts.toml", [mode]) == [("match", 1)] * 18


@pytest.mark.any_provider
def test_constant_inputs_get_the_published_scores_in_every_mode(outputs_and_shares):
    modes = [*MODES, "cuda-graph"] if PROVIDER == "cuda" else MODES
    assert outputs_and_shares("constant.toml", modes, batches=(1, 8)) == [("match", 1)] * 12 * len(modes)


@pytest.mark.downloads
def test_tensorrt_gives_the_published_scores(ztf, tmp_path, monkeypatch):
    python = make_environment("onnxruntime-gpu[cuda,cudnn]==1.22.0", "tensorrt-cu12-libs==10.9.*")
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    folders = [*packages.glob("nvidia/*/lib"), packages / "tensorrt_libs"]
    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(map(str, folders)), prepend=":")
    suite = ztf_suite(ztf, tmp_path, "alerts.toml", "tensorrt", ["host", "cuda-graph"])
    run = measure(suite, python=python, batches=(8,))
    assert not errors_of(run)
    assert [(result.outputs, result.device_share > 0) for result in run.results] == [("match", True)] * 12
    assert run.environment.tensorrt
