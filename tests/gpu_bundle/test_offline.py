"""A real bundle, in a container that has Python 3.12, no network and no GPU."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_bundle.packages import ROOT
from tests.support.cache import CACHE
from tests.support.driver import build_driver
from tests.support.images import bare_image, podman
from tests.support.runtimes import make_conda_prefix, make_environment, require_linux_x86

pytestmark = pytest.mark.full

FOLDER = CACHE / "gpu-bundle"
"""Its parts are kept between runs."""
VULKAN = Path("/usr/lib/x86_64-linux-gnu/libvulkan.so.1")
HOST_HAS = ["click==8.1.7", "numpy==2.4.6", "onnxruntime==1.29.0", "nvidia-cuda-runtime==13.0.96"]
"""A package that is too old, one that is borrowed, a CPU wheel that must stay out of sight, and a library of CUDA."""


@pytest.fixture(scope="module")
def bundle(ztf, tmp_path_factory):
    require_linux_x86()
    listing = tmp_path_factory.mktemp("host") / "freeze.txt"
    listing.write_text("\n".join(HOST_HAS))
    flags = f"--folder={FOLDER}", f"--host-has={listing}", "--with=onnxruntime-ep-webgpu==0.4.0"
    subprocess.run([sys.executable, "-m", "gpu_bundle.build", *flags], cwd=ROOT, check=True)
    return FOLDER


@pytest.fixture
def check(bundle, tmp_path):
    """Returns the exit code and the JSON."""
    python = make_environment(*HOST_HAS, python=make_conda_prefix("python=3.12") / "bin" / "python")

    def check(*flags, folder=bundle, variables=()):
        mounts = [f"--volume={path}:{path}:ro" for path in {python.parents[1], python.resolve().parents[1], folder}]
        engine = [podman(), "run", "--rm", "--network=none", f"--volume={tmp_path}:/out", *mounts, *variables]
        command = [python, folder / "check.pyz", "--output=/out/gpu-check.json", *flags]
        code = subprocess.run([*engine, bare_image(), *command]).returncode
        return code, json.loads((tmp_path / "gpu-check.json").read_text())

    return check


def with_status(document, *statuses):
    return [name for name, check in document["checks"].items() if check["status"] in statuses]


def test_the_parts_are_small_enough_to_carry(bundle):
    assert max(path.stat().st_size for path in bundle.iterdir()) <= 48_000_000
    assert [path.name for path in bundle.glob("driver-*")] == ["driver-1.part"]


def test_the_first_part_is_enough_for_the_drivers_checks(check, bundle, tmp_path):
    """A stand-in driver answers `doctor`. The other checks ask it for more than it has, such as nvidia-smi."""
    (first := tmp_path / "first").mkdir()
    for name in ("check.pyz", "driver-1.part"):
        shutil.copy(bundle / name, first)
    _, document = check(folder=first, variables=[f"--env=LD_LIBRARY_PATH={build_driver(first / 'stand-in')}"])
    passed, failed = with_status(document, "passed"), with_status(document, "failed")
    assert "tests/gpu/test_doctor.py::test_the_gpu_is_granted_and_its_driver_starts" in passed
    assert not [name for name in failed if "No module named" in document["checks"][name]["reason"]]
    assert "runtime-1.part is missing" in document["checks"]["pairs"]["reason"]


def test_without_a_gpu_every_check_of_cuda_fails_and_nothing_is_timed(check):
    code, document = check("--seconds=900")
    assert (code, document["verdict"]) == (1, "fail")
    assert with_status(document, "passed", "measured", "unfinished") == ["install"]
    assert all("tensorrt" in name for name in with_status(document, "not run"))
    assert "There is no NVIDIA driver" in document["checks"]["doctor"]["reason"]
    figures = [check.get("figures") or {} for check in document["checks"].values()]
    assert {case["p50_ms"] for each in figures for case in each.get("cases", ())} == {None}
    assert not any("records" in each for each in figures)


def test_a_rehearsal_on_the_cpu_gives_every_figure_and_is_no_pass(check, tmp_path):
    code, document = check("--provider=cpu")
    assert (code, with_status(document, "failed", "unfinished")) == (3, [])
    assert with_status(document, "measured") == ["score-error", "bare-loop", "pairs"]
    packages = document["checks"]["doctor"]["figures"]["environment"]["packages"]
    assert "onnxruntime-gpu" in packages and "onnxruntime" not in packages
    assert document["checks"]["install"]["figures"]["borrowed"] == {"numpy": "2.4.6", "nvidia-cuda-runtime": "13.0.96"}
    assert max(case["max_abs_error"] for case in document["checks"]["score-error"]["figures"]["cases"]) < 1e-5
    command = [sys.executable, "-m", "benchmarks.calibrate", "--bundle", tmp_path / "gpu-check.json"]
    assert "cpu one 10%" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def test_a_rehearsal_on_webgpu_gives_the_published_scores(check):
    """The device is software, and would need many minutes for the timed checks."""
    if not VULKAN.exists():
        pytest.skip("Debian's Vulkan loader (libvulkan1) isn't installed")
    mesa = make_conda_prefix("mesa-lavapipe=26.2")
    variables = [
        *(f"--volume={path}:{path}:ro" for path in (mesa, VULKAN)),
        f"--env=VK_ICD_FILENAMES={mesa}/share/vulkan/icd.d/lvp_icd.x86_64.json",
        "--env=ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1",
        "--env=XDG_RUNTIME_DIR=/tmp",
    ]
    only = [f"--only={name}" for name in ("doctor", "score-error")]
    code, document = check("--provider=webgpu", *only, variables=variables)
    assert (code, with_status(document, "failed")) == (3, [])
    assert with_status(document, "passed", "measured") == ["install", "doctor", "score-error"]
    assert max(case["max_abs_error"] for case in document["checks"]["score-error"]["figures"]["cases"]) < 1e-5
