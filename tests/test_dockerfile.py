"""Our own image, built from the repository as it is, on a Debian base that needs no registry."""

import json
import ssl
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.cache import output_of
from tests.support.command import Outcome
from tests.support.images import build_image, podman, python_base_image
from tests.support.runtimes import require_linux_x86

ROOT = Path(__file__).parents[1]
PACKAGES = (
    "import importlib.metadata as m, json; print(json.dumps({each.name: each.version for each in m.distributions()}))"
)


@contextmanager
def built(*options: str) -> Iterator[str]:
    # A machine may reach its package index only with certificates of its own.
    trusting = f"FROM {python_base_image()}\nCOPY ca.pem /\nENV PIP_CERT=/ca.pem SSL_CERT_FILE=/ca.pem"
    certificates = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")
    base = build_image("localhost/ortwatch-tests/trusting", trusting, {"ca.pem": certificates})
    tag = f"localhost/ortwatch-tests/ours:{uuid.uuid4().hex}"
    build = [podman(), "build", "--network=host", "--pull=never", "--format=docker", f"--build-arg=BASE_IMAGE={base}"]
    output_of(*build, *options, "--tag", tag, ROOT)
    try:
        yield tag
    finally:
        output_of(podman(), "rmi", "--no-prune", tag)  # Its layers make the next build quick.


def run(*arguments: str) -> Outcome:
    command = [podman(), "run", "--rm", "--network=none", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    return Outcome(done.returncode, done.stdout, done.stderr)


def packages(image: str) -> dict[str, str]:
    return json.loads(run("--entrypoint=python", image, "-c", PACKAGES).stdout)


@pytest.fixture
def volume(podman):
    name = output_of(podman, "volume", "create")
    yield name
    output_of(podman, "volume", "rm", "--force", name)


@pytest.mark.slow
def test_the_default_image_runs_the_main_job_on_the_cpu_wheel_unprivileged_and_keeps_its_history(volume, tmp_path):
    tmp_path.chmod(0o755)
    mounts = [f"--volume={volume}:/var/lib/ortwatch", f"--volume={tmp_path}:/app/data/models:ro"]
    with built() as image:
        first = run(*mounts, "--read-only", image)
        assert first.code == 0, first.stdout + first.stderr
        (saved,) = run(*mounts, image, "history", "--json").json["runs"]
        assert saved["verdict"] == "pass"
        assert "prefect.db" in run(*mounts, "--entrypoint=find", image, "/var/lib/ortwatch").stdout
        assert run("--entrypoint=id", image, "-u").stdout == "10001\n"
        assert [name for name in packages(image) if name.startswith(("onnxruntime", "nvidia"))] == ["onnxruntime"]


@pytest.mark.full
def test_the_gpu_image_has_all_that_cuda_needs_and_fails_with_a_reason_when_it_is_given_no_gpu():
    require_linux_x86()
    with built("--build-arg=USE_GPU=true", "--layers=false") as image:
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
