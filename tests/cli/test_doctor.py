"""`doctor` on environments that are really broken. Where it can be, the printed fix is pasted into a shell."""

import getpass
import socket

import pytest

from tests.support.builds import patched_python, wrong_by
from tests.support.command import ortwatch, run
from tests.support.driver import StandInGpu, build_driver
from tests.support.models import write_model
from tests.support.runtimes import NEWEST, cpu_python
from tests.support.sandbox import Sandbox, real_driver

CPU_WHEEL, GPU_WHEEL = f"onnxruntime=={NEWEST}", "onnxruntime-gpu==1.22.0"
WITH_LIBRARIES = "onnxruntime-gpu[cuda,cudnn]==1.22.0"
NO_LIBRARIES = ["cuda-library-missing", "cudnn-missing"]


def by_code(diagnosis):
    return {finding.code: finding for finding in diagnosis.findings}


def errors(diagnosis):
    return [finding.code for finding in diagnosis.findings if finding.severity == "error"]


def states(diagnosis):
    return {check.name: check.state for check in diagnosis.checks}


def test_the_cpu_wheel_alone_is_named_and_fails_only_if_cuda_was_asked_for(tmp_path):
    target = Sandbox(tmp_path, CPU_WHEEL).target
    asked = ortwatch("doctor", "--target", target, "--provider", "cuda", "--json")
    assert (asked.code, asked.codes("error")) == (1, ["driver-absent", "provider-not-in-build"])
    assert asked.json["environment"]["onnxruntime"] == NEWEST
    unasked = ortwatch("doctor", "--target", target)
    assert unasked.code == 0
    assert "warning provider-not-in-build" in unasked.stdout and "PASS: the CPU works." in unasked.stdout
    assert all(line in unasked.stdout for line in asked.findings()[1]["fix"].splitlines())


def test_a_runtime_that_computes_wrongly_fails_even_on_the_cpu(tmp_path):
    python = patched_python(cpu_python(), tmp_path, wrong_by(0.01))
    outcome = ortwatch("doctor", f"--target=python:{python}", "--provider=cpu", "--json")
    assert (outcome.code, outcome.codes("error")) == (1, ["outputs-differ"])


def test_the_cpu_wheel_over_the_gpu_wheel_is_named_and_mended(tmp_path):
    sandbox = Sandbox(tmp_path, GPU_WHEEL)
    sandbox.paste(f"pip install {CPU_WHEEL}")
    diagnosis = sandbox.doctor()
    assert errors(diagnosis) == ["driver-absent", "ort-wheel-conflict", *NO_LIBRARIES]
    sandbox.paste(by_code(diagnosis)["ort-wheel-conflict"].fix)
    assert list(by_code(sandbox.doctor())) == ["driver-absent", *NO_LIBRARIES]


def test_the_gpu_wheel_over_the_cpu_wheel_is_a_warning_until_one_is_uninstalled(tmp_path):
    sandbox = Sandbox(tmp_path, CPU_WHEEL)
    sandbox.paste(f"pip install {GPU_WHEEL}")
    assert by_code(sandbox.doctor())["ort-wheel-conflict"].severity == "warning"
    sandbox.paste("pip uninstall -y onnxruntime")
    hollow = sandbox.doctor("cpu")
    assert errors(hollow) == ["ort-wheel-conflict"]
    sandbox.paste(hollow.findings[0].fix)
    assert sandbox.doctor("cpu").findings == ()


def test_numpy_2_under_an_old_wheel_is_named_and_mended(tmp_path):
    sandbox = Sandbox(tmp_path, "onnxruntime==1.17.3", "numpy>=2")
    diagnosis = sandbox.doctor(None)
    assert (errors(diagnosis), diagnosis.works) == (["numpy-abi-mismatch"], False)
    sandbox.paste(diagnosis.findings[0].fix)
    assert sandbox.doctor("cpu").findings == ()


def test_every_missing_library_is_listed_and_pips_copy_is_put_on_the_path(tmp_path):
    sandbox = Sandbox(tmp_path / "with a space", GPU_WHEEL, "nvidia-cuda-runtime-cu12")
    diagnosis = sandbox.doctor()
    assert errors(diagnosis) == ["driver-absent", *NO_LIBRARIES]
    assert "code for 60 70 75 80 86 90, PTX for 90" in diagnosis.checks[4].detail
    finding = by_code(diagnosis)["cuda-library-missing"]
    _, *lines = finding.message.splitlines()
    assert sorted(lines) == [
        "- libcublasLt.so.12, libcublas.so.12, libcurand.so.10, libcufft.so.11, libnvrtc.so.12: not installed.",
        f"- libcudart.so.12: installed in {sandbox.site}/nvidia/cuda_runtime/lib, which is off the loader's path.",
    ]
    sandbox.paste(finding.fix.splitlines()[-1])  # The line before it downloads a gigabyte.
    assert "libcudart" not in by_code(sandbox.doctor())["cuda-library-missing"].message


def test_a_real_driver_with_no_gpu_is_told_from_a_variable_that_hides_one(tmp_path):
    sandbox = Sandbox(tmp_path, GPU_WHEEL)
    sandbox.add_to_path(real_driver())
    sandbox.paste("export CUDA_VISIBLE_DEVICES=")
    hidden = sandbox.doctor()
    assert (errors(hidden), states(hidden)["driver"]) == (["no-device-visible", *NO_LIBRARIES], "good")
    assert "CUDA_VISIBLE_DEVICES is empty" in hidden.findings[0].message
    sandbox.paste(hidden.findings[0].fix.splitlines()[0])  # The rest grants a GPU.
    finding = sandbox.doctor().findings[0]
    assert finding.message.endswith("(error 100): this container has no NVIDIA device file.")
    assert finding.fix.startswith("podman run --device nvidia.com/gpu=all")


def test_an_old_driver_and_gpu_of_a_stand_in_fail_unasked_and_get_one_fix(tmp_path):
    sandbox = Sandbox(tmp_path, GPU_WHEEL)
    sandbox.add_to_path(build_driver(tmp_path / "driver", [StandInGpu(capability=(5, 2))], "470.82.01"))
    diagnosis = sandbox.doctor(None)
    assert (errors(diagnosis), diagnosis.works) == (["driver-too-old", *NO_LIBRARIES, "no-kernel-image"], False)
    (fix,) = {finding.fix for finding in diagnosis.findings}
    assert "ONNX Runtime 1.18.0 with CUDA 11 and cuDNN 8" in fix


def test_a_stand_in_compat_copy_is_named_and_its_fix_uncovers_the_driver(tmp_path):
    sandbox = Sandbox(tmp_path, GPU_WHEEL)
    sandbox.add_to_path(build_driver(tmp_path / "driver"))
    sandbox.add_to_path(build_driver(tmp_path / "compat", error=804))
    diagnosis = sandbox.doctor()
    assert errors(diagnosis) == ["forward-compat-unsupported", *NO_LIBRARIES]
    sandbox.paste(diagnosis.findings[0].fix)
    mended = sandbox.doctor()
    assert [name for name, state in states(mended).items() if state != "good"] == ["CUDA libraries", "convolution"]


def test_a_run_gives_its_failed_cases_the_same_diagnosis(tmp_path):
    sandbox = Sandbox(tmp_path, GPU_WHEEL)
    outcome = run(write_model(tmp_path / "a.onnx"), "--target", sandbox.target, "--provider=cuda", "--batch=1,8")
    assert (outcome.code, outcome.codes("error")) == (1, ["driver-absent", *NO_LIBRARIES])
    assert [finding["cases"] for finding in outcome.findings("error")] == [["cuda a batch 1", "cuda a batch 8"]] * 3
    assert [each["fix"] for each in outcome.findings("error")] == [each.fix for each in sandbox.doctor().findings]


def test_an_image_that_was_granted_no_gpu_says_why_and_its_report_names_nobody(ort_image):
    user, host = getpass.getuser(), socket.gethostname()
    variables = {
        "ORT_API_TOKEN": "hunter2",
        "ORT_MODELS": f"https://bob:hunter2@{host}/models?key=hunter2",
        "LD_LIBRARY_PATH": f"/home/alice/lib:/scratch/{user}/lib",
        "CUDA_VISIBLE_DEVICES": "GPU-2f68f999-0000-0000-0000-000000000000",
    }
    flags = [f"--engine-arg=--env={name}={value}" for name, value in variables.items()]
    outcome = ortwatch("doctor", f"--target=podman:{ort_image}", "--gpus=none", "--provider=cuda", "--markdown", *flags)
    assert outcome.code == 1
    assert "none was granted: --gpus none withheld every GPU" in outcome.stdout
    assert f"ONNX Runtime: {NEWEST}" in outcome.stdout and "ORT_MODELS=https://HOST/models\n" in outcome.stdout
    private = ["hunter2", "bob", "alice", f"/{user}/", "2f68f999", ort_image]
    assert [word for word in private if word in outcome.stdout] == []


@pytest.fixture
def with_libraries(tmp_path):
    sandbox = Sandbox(tmp_path, WITH_LIBRARIES)
    for folder in sandbox.site.glob("nvidia/*/lib"):
        sandbox.add_to_path(folder)
    return sandbox


def paste_fixes(sandbox, diagnosis):
    """All but the driver's, which needs a GPU."""
    for finding in diagnosis.findings[1:]:
        sandbox.paste(finding.fix)
    return sandbox.doctor(diagnosis.provider)


@pytest.mark.full
@pytest.mark.parametrize(
    ("requirement", "codes"),
    [
        (CPU_WHEEL, ["provider-not-in-build"]),
        (GPU_WHEEL, NO_LIBRARIES),
        (f"onnxruntime-gpu=={NEWEST}", NO_LIBRARIES),
        ("onnxruntime-gpu==1.27.0", NO_LIBRARIES),
    ],
)
def test_the_fixes_bring_all_that_cuda_needs_but_the_gpu(tmp_path, requirement, codes):
    sandbox = Sandbox(tmp_path, requirement)
    diagnosis = sandbox.doctor()
    assert errors(diagnosis) == ["driver-absent", *codes]
    assert list(by_code(paste_fixes(sandbox, diagnosis))) == ["driver-absent"]


@pytest.mark.full
def test_pips_libraries_off_the_path_are_named_and_mended_or_preloaded(tmp_path):
    sandbox = Sandbox(tmp_path, WITH_LIBRARIES)
    diagnosis = sandbox.doctor()
    assert errors(diagnosis) == ["driver-absent", *NO_LIBRARIES]
    for finding in diagnosis.findings[1:]:
        assert "off the loader's path" in finding.message and "--preload" in finding.message
        assert "pip install" not in finding.fix
    assert list(by_code(sandbox.doctor(preload="preload_dlls"))) == ["driver-absent"]
    assert list(by_code(paste_fixes(sandbox, diagnosis))) == ["driver-absent"]


@pytest.mark.full
def test_cudnn_8_where_9_is_needed_is_named_and_mended(with_libraries):
    with_libraries.paste("pip install nvidia-cudnn-cu12==8.9.7.29")
    diagnosis = with_libraries.doctor()
    assert errors(diagnosis) == ["driver-absent", "cudnn-missing"]
    assert "libcudnn.so.9.\nIt is here only in another major version, 8.9.7 in" in diagnosis.findings[1].message
    assert list(by_code(paste_fixes(with_libraries, diagnosis))) == ["driver-absent"]


@pytest.mark.full
def test_a_part_that_was_deleted_from_cudnn_is_named_and_mended(with_libraries):
    (with_libraries.site / "nvidia/cudnn/lib/libcudnn_engines_precompiled.so.9").unlink()
    diagnosis = with_libraries.doctor()
    assert errors(diagnosis) == ["driver-absent", "cudnn-sublibrary-load-failed"]
    assert list(by_code(paste_fixes(with_libraries, diagnosis))) == ["driver-absent"]


@pytest.mark.full
def test_the_segfault_without_a_driver_is_put_down_to_the_driver(with_libraries, tmp_path):
    diagnosis = with_libraries.doctor()
    assert list(by_code(diagnosis)) == ["driver-absent"]
    assert "SIGSEGV" in diagnosis.checks[-1].detail
    outcome = run(write_model(tmp_path / "a.onnx"), "--target", with_libraries.target, "--provider=cuda", "--batch=1")
    (finding,) = outcome.findings("error")
    assert (outcome.code, finding["code"]) == (1, "driver-absent")
    assert "SIGSEGV" in finding["message"]


@pytest.mark.full
def test_error_100_is_the_one_finding_when_all_else_is_there(with_libraries):
    with_libraries.add_to_path(real_driver())
    diagnosis = with_libraries.doctor()
    assert list(by_code(diagnosis)) == ["no-device-visible"]
    with_libraries.paste("export CUDA_VISIBLE_DEVICES=")
    (finding,) = with_libraries.doctor().findings
    assert "CUDA_VISIBLE_DEVICES is empty" in finding.message
