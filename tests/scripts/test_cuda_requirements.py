import platform

import pytest

from scripts.cuda_requirements import main, requirements_for


@pytest.fixture(autouse=True)
def python_311_on_x86(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(platform, "python_version", lambda: "3.11.7")


@pytest.mark.parametrize(
    ("driver", "capabilities", "wheel", "cudnn"),
    [
        pytest.param("580.65.06", [90], "1.32.0", "cu13>=9,<10", id="H100"),
        pytest.param("580.65.06", [75], "1.32.0", "cu13>=9,<10", id="T4"),
        pytest.param("575.57.08", [90], "1.26.0", "cu12>=9,<10", id="driver too old for CUDA 13"),
        pytest.param("525.60.13", [80], "1.26.0", "cu12>=9,<10", id="oldest driver"),
        pytest.param("580.65.06", [70], "1.26.0", "cu12>=9,<9.11", id="V100"),
        pytest.param("580.65.06", [61, 89], "1.26.0", "cu12>=9,<9.11", id="the oldest GPU decides"),
        pytest.param("580.65.06", [100], "1.28.0", "cu13>=9,<10", id="B200, which newer wheels dropped"),
        pytest.param("580.65.06", [103], "1.26.0", "cu12>=9,<10", id="B300, which needs PTX"),
    ],
)
def test_the_libraries_suit_the_driver_and_every_gpu(driver, capabilities, wheel, cudnn):
    first, *_, last = requirements_for(driver, capabilities)
    assert (first, last) == (f"onnxruntime-gpu=={wheel}", f"nvidia-cudnn-{cudnn}")


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def answer(text):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{text}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return answer


def test_a_machine_without_a_driver_gets_nothing_and_no_warning(nvidia_smi, capsys):
    main()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("answer", "fits"),
    [
        pytest.param("580.65.06, 9.0\n", True, id="GH200"),
        pytest.param("580.65.06, 12.1\n", True, id="GB10"),
        pytest.param("580.65.06, 7.5\n", False, id="T4G, which only the wheel for x86-64 has code for"),
        pytest.param("575.57.08, 9.0\n", False, id="no wheel for Arm has CUDA 12"),
    ],
)
def test_an_arm_server_gets_the_wheel_for_arm_where_that_fits(nvidia_smi, monkeypatch, capsys, answer, fits):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    nvidia_smi(answer)
    main()
    printed = capsys.readouterr()
    assert (printed.out.startswith("onnxruntime-gpu==1.32.0\n"), "for aarch64" in printed.err) == (fits, not fits)


def test_every_gpu_that_nvidia_smi_lists_counts(nvidia_smi, capsys):
    nvidia_smi("580.65.06, 8.9\n580.65.06, 7.0\n")
    main()
    assert capsys.readouterr() == ("\n".join(requirements_for("580.65.06", [70])) + "\n", "")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("520.61.05, 8.0\n", "driver 520.61.05"),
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
