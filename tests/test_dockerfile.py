"""Our own image, built by Docker from the repository as it is, on a Debian base that needs no registry."""

import json
import subprocess

import pytest

from tests.support.cache import output_of
from tests.support.command import Outcome
from tests.support.docker import our_image
from tests.support.runtimes import require_linux_x86

PACKAGES = (
    "import importlib.metadata as m, json; print(json.dumps({each.name: each.version for each in m.distributions()}))"
)


def run(*arguments: str) -> Outcome:
    command = ["docker", "run", "--rm", "--network=none", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    return Outcome(done.returncode, done.stdout, done.stderr)


def packages(image: str) -> dict[str, str]:
    return json.loads(run("--entrypoint=python", image, "-c", PACKAGES).stdout)


@pytest.fixture
def volume(docker_daemon):
    name = output_of("docker", "volume", "create")
    yield name
    output_of("docker", "volume", "rm", "--force", name)


@pytest.mark.slow
def test_the_default_image_runs_the_main_job_on_the_cpu_wheel_unprivileged_and_keeps_its_history(volume, tmp_path):
    tmp_path.chmod(0o755)
    mounts = [f"--volume={volume}:/var/lib/ortwatch", f"--volume={tmp_path}:/app/data/models:ro"]
    image = our_image()
    first = run(*mounts, "--read-only", "--tmpfs=/tmp", image)
    assert first.code == 0, first.stdout + first.stderr
    (saved,) = run(*mounts, image, "history", "--json").json["runs"]
    assert saved["verdict"] == "pass"
    assert "prefect.db" in run(*mounts, "--entrypoint=find", image, "/var/lib/ortwatch").stdout
    assert run("--entrypoint=id", image, "-u").stdout == "10001\n"
    assert [name for name in packages(image) if name.startswith(("onnxruntime", "nvidia"))] == ["onnxruntime"]


@pytest.mark.full
def test_the_gpu_image_has_all_that_cuda_needs_and_fails_with_a_reason_when_it_is_given_no_gpu(docker_daemon):
    require_linux_x86()
    image = our_image(use_gpu=True)
    versions = packages(image)
    assert (versions["onnxruntime-gpu"], "onnxruntime" in versions) == ("1.22.0", False)
    assert versions["nvidia-cuda-runtime-cu12"].startswith("12.8.")
    assert versions["nvidia-cudnn-cu12"].startswith("9.20.")
    site = "/opt/ortwatch/lib/python3*/site-packages"
    libraries = f"{site}/onnxruntime/capi/libonnxruntime_providers_cuda.so {site}/nvidia/cudnn/lib/*.so.9"
    links = run("--entrypoint=sh", image, "-c", f"ldd {libraries}")
    assert links.code == 0 and "libcudnn.so.9 => /opt/ortwatch/" in links.stdout
    assert "not found" not in links.stdout
    outcome = run(image)
    assert outcome.code == 1
    assert "FAIL: 0 of" in outcome.stdout
    assert "error driver-absent" in outcome.stdout
