"""`doctor` on a real NVIDIA GPU."""

import os
import subprocess

import pytest

from tests.support.command import ortwatch
from tests.support.runtimes import make_environment

pytestmark = pytest.mark.gpu


@pytest.mark.driver
def test_the_gpu_is_granted_and_its_driver_starts():
    diagnosis = ortwatch("doctor", "--provider=cuda", "--json").json
    assert [link["state"] for link in diagnosis["links"][:2]] == ["good", "good"], diagnosis["links"]
    assert diagnosis["environment"]["gpus"] and diagnosis["environment"]["driver"]


@pytest.mark.driver
def test_a_variable_that_names_no_gpu_is_found_out():
    outcome = ortwatch("doctor", "--provider=cuda", "--json", CUDA_VISIBLE_DEVICES="99")
    assert "no-device-visible" in outcome.codes("error")
    assert "CUDA_VISIBLE_DEVICES is 99, which names no GPU" in outcome.said("no-device-visible")


def test_every_link_is_good():
    outcome = ortwatch("doctor", "--json")
    states = [link["state"] for link in outcome.json["links"] if link["name"] != "threads"]  # It needs a CPU quota.
    assert (outcome.code, states) == (0, ["good"] * 6)
    assert set(outcome.codes()) <= {"ptx-only", "ort-newer-than-tables", "cpu-throttled"}
    assert all(outcome.json["environment"][name] for name in ("cuda", "cudnn", "driver"))


@pytest.mark.parametrize("chosen", ["", "99"])
def test_a_variable_that_hides_the_gpu_is_the_one_error(chosen):
    outcome = ortwatch("doctor", "--provider=cuda", "--json", CUDA_VISIBLE_DEVICES=chosen)
    (finding,) = outcome.findings("error")
    assert (outcome.code, finding["code"]) == (1, "no-device-visible")
    assert finding["fix"].startswith("unset CUDA_VISIBLE_DEVICES")


@pytest.mark.downloads
def test_the_printed_path_makes_pips_libraries_run_the_convolution(monkeypatch):
    target = f"--target=python:{make_environment('onnxruntime-gpu[cuda,cudnn]==1.22.0', 'nvidia-cudnn-cu12<9.11')}"
    fixes = [finding["fix"] for finding in ortwatch("doctor", target, "--json").findings("error")]
    assert all(fix.startswith("export LD_LIBRARY_PATH=") for fix in fixes)
    script = "\n".join([*fixes, 'printf %s "$LD_LIBRARY_PATH"'])
    monkeypatch.setenv("LD_LIBRARY_PATH", os.fsdecode(subprocess.check_output(["sh", "-ec", script])))
    assert ortwatch("doctor", target, "--provider=cuda").code == 0


@pytest.mark.driver
def test_the_report_has_the_gpus_name_and_not_its_uuid():
    gpu = ortwatch("doctor", "--json").json["environment"]["gpus"][0]
    report = ortwatch("doctor", "--markdown", CUDA_VISIBLE_DEVICES=gpu["uuid"]).stdout
    assert gpu["name"] in report and gpu["uuid"] not in report
