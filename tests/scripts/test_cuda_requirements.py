import platform

import pytest
from packaging.requirements import Requirement

from scripts.cuda_requirements import main, requirements_for

WHEELS = ["1.22.0", "1.26.0", "1.27.0", "1.28.0", "1.32.0"]
CUDNNS = ["9.10.2.21", "9.29.0.40"]


def newest_allowed(requirements):
    limits = {requirement.name: requirement.specifier for requirement in map(Requirement, requirements)}
    cudnns = limits["nvidia-cudnn-cu12"].filter(CUDNNS) if "nvidia-cudnn-cu12" in limits else CUDNNS
    return list(limits["onnxruntime-gpu"].filter(WHEELS))[-1], list(cudnns)[-1]


@pytest.mark.parametrize(
    ("driver", "capabilities", "wheel", "cudnn"),
    [
        pytest.param(580, {9.0}, "1.32.0", "9.29.0.40", id="H100"),
        pytest.param(580, {7.5}, "1.32.0", "9.29.0.40", id="T4"),
        pytest.param(575, {9.0}, "1.26.0", "9.29.0.40", id="driver too old for CUDA 13"),
        pytest.param(525, {8.0}, "1.26.0", "9.29.0.40", id="oldest driver"),
        pytest.param(580, {7.0}, "1.26.0", "9.10.2.21", id="V100"),
        pytest.param(580, {6.1, 8.9}, "1.26.0", "9.10.2.21", id="the oldest GPU decides"),
        pytest.param(580, {10.0}, "1.28.0", "9.29.0.40", id="B200, which newer wheels dropped"),
        pytest.param(580, {10.3}, "1.26.0", "9.29.0.40", id="B300, which needs PTX"),
    ],
)
def test_the_libraries_suit_the_driver_and_every_gpu(driver, capabilities, wheel, cudnn):
    assert newest_allowed(requirements_for(driver, capabilities)) == (wheel, cudnn)


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")

    def answer(text):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{text}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return answer


def test_a_machine_without_a_driver_gets_nothing_and_no_warning(nvidia_smi, capsys):
    main()
    assert capsys.readouterr() == ("", "")


def test_every_gpu_that_nvidia_smi_lists_counts(nvidia_smi, capsys):
    nvidia_smi("580.65.06, 8.9\n580.65.06, 7.0\n")
    main()
    assert capsys.readouterr() == ("onnxruntime-gpu[cuda,cudnn]>=1.22,<1.27\nnvidia-cudnn-cu12<9.11\n", "")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("520.61.05, 8.0\n", "upgrade the driver"),
        ("550.54.14, 5.2\n", "compute capability 5.2"),
        ("Failed to initialize NVML: Driver/library version mismatch\n", "version mismatch"),
        ("580.65.06, [N/A]\n", "[N/A]"),
        ("", "nvidia-smi said"),
    ],
)
def test_an_unusable_gpu_gets_nothing_and_the_reason(nvidia_smi, capsys, answer, reason):
    nvidia_smi(answer)
    main()
    printed = capsys.readouterr()
    assert printed.out == ""
    assert reason in printed.err
