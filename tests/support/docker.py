"""A real Docker daemon from Debian's packages, in folders and namespaces of its own, so the host stays as it was."""

import base64
import json
import os
import secrets
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cache import CACHE, locked, made_once, output_of, program
from tests.support.images import build_image, podman, python_base_image, serving

ROOT = Path(__file__).parents[2]
_PACKAGES = "docker.io", "containerd", "tini"
# Whatever it is told, the daemon writes to /run and /opt, and raises a limit in /proc/sys/kernel.
_APART = """
mount --make-rshared /
mount -t tmpfs none /run
mount -t tmpfs none /opt
mount --bind -o ro /proc/sys/kernel /proc/sys/kernel
"""
_NO_NETWORKS = {"bridge": "none", **dict.fromkeys(["iptables", "ip6tables", "ip-forward", "ip-masq"], False)}


def _unpacked() -> Path:
    """Installing the packages would start a daemon on the host."""

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as downloads:
            output_of("env", f"--chdir={downloads}", program("apt-get"), "download", *_PACKAGES)
            for package in Path(downloads).glob("*.deb"):
                output_of("dpkg-deb", "--extract", package, folder)

    return made_once("dockerd", _PACKAGES, make)


@contextmanager
def daemon(patch: pytest.MonkeyPatch, own_network: bool = False) -> Iterator[None]:
    """Points `docker` at a new daemon. Its images outlast it, and its containers don't.

    With `own_network` it has bridges and published ports, and no route out. Otherwise containers have the host's
    network or none.
    """
    if os.geteuid():
        pytest.skip("a Docker daemon needs root")
    for needed in ("docker", "runc", "unshare", "ip", "iptables"):
        program(needed)
    programs, cgroup = _unpacked() / "usr", f"ortwatch-tests-{secrets.token_hex(4)}"
    with locked("dockerd"), tempfile.TemporaryDirectory() as folder:  # A socket's path holds about 100 bytes.
        settings = {
            "hosts": [host := f"unix://{folder}/docker.sock"],
            "data-root": str(CACHE / "docker"),
            "deprecated-key-path": f"{folder}/key.json",
            "cgroup-parent": f"/{cgroup}",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "log-level": "error",
        }
        Path(folder, "daemon.json").write_text(json.dumps(settings | ({} if own_network else _NO_NETWORKS)))
        Path(folder, "config.json").write_text("{}")
        for name, value in {"DOCKER_HOST": host, "DOCKER_CONFIG": folder, "DOCKER_BUILDKIT": "0"}.items():
            patch.setenv(name, value)
        for name in ("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY"):
            patch.delenv(name, raising=False)
        script = f"{_APART}{'ip link set lo up' * own_network}\nexec dockerd --config-file={folder}/daemon.json"
        # The daemon is the first process of its namespace, so all that it started ends with it.
        apart = ["unshare", "--pid", "--kill-child", "--mount-proc", *["--net"] * own_network]
        path = f"PATH={programs}/sbin:{programs}/bin:{os.environ['PATH']}"
        try:
            with serving(["env", path, *apart, "sh", "-ec", script], _answers):
                try:
                    yield
                finally:
                    if left := output_of("docker", "ps", "--all", "--quiet").split():
                        subprocess.run(["docker", "rm", "--force", *left], capture_output=True)
        finally:
            for group in (*Path("/sys/fs/cgroup").glob(f"*/{cgroup}"), Path("/sys/fs/cgroup", cgroup)):
                with suppress(OSError):
                    group.rmdir()


def _answers() -> bool:
    return not subprocess.run(["docker", "info"], capture_output=True).returncode


def load(tag: str) -> str:
    """Copies an image from Podman's storage to the daemon, unless it is there, and returns its tag."""
    there = subprocess.run(["docker", "image", "inspect", "--format={{.Id}}", tag], capture_output=True, text=True)
    if output_of(podman(), "image", "inspect", "--format={{.Id}}", tag) not in there.stdout:
        with tempfile.TemporaryDirectory() as folder:
            output_of(podman(), "save", f"--output={folder}/image.tar", tag)
            output_of("docker", "load", f"--input={folder}/image.tar")
    return tag


def patched_in_docker(name: str, base: str, code: str) -> str:
    """Builds on an image of Podman's, with `code` at the end of its onnxruntime package and the label test=NAME."""
    tag, package = f"localhost/ortwatch-tests/{name}:latest", "$(find /opt/venv -path '*/onnxruntime/__init__.py')"
    append = f"echo {base64.b64encode(code.encode()).decode()} | base64 -d >> {package}"
    build = ["docker", "build", "--quiet", "--network=none", f"--tag={tag}", "-"]
    subprocess.run(build, input=f"FROM {load(base)}\nLABEL test={name}\nRUN {append}", text=True, check=True)
    return tag


def our_image(use_gpu: bool = False) -> str:
    """Builds our Dockerfile on a Debian base that needs no registry."""
    # A machine may reach its package index only with certificates of its own.
    trusting = f"FROM {python_base_image()}\nCOPY ca.pem /\nENV PIP_CERT=/ca.pem SSL_CERT_FILE=/ca.pem"
    certificates = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")
    base = load(build_image("localhost/ortwatch-tests/trusting", trusting, {"ca.pem": certificates}))
    tag = f"localhost/ortwatch-tests/ours:{'gpu' if use_gpu else 'cpu'}"
    arguments = f"--build-arg=BASE_IMAGE={base}", f"--build-arg=USE_GPU={json.dumps(use_gpu)}"
    output_of("docker", "build", "--network=host", *arguments, f"--tag={tag}", ROOT)
    return tag


@pytest.fixture
def docker_daemon(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    with daemon(monkeypatch):
        yield


@dataclass(frozen=True)
class RealEngine:
    name: str

    def image(self, tag: str) -> str:
        """Makes an image of Podman's known to this engine."""
        return load(tag) if self.name == "docker" else tag

    def target(self, tag: str) -> str:
        return f"{self.name}:{self.image(tag)}"


@pytest.fixture(params=["podman", pytest.param("docker", marks=pytest.mark.slow)])
def real_engine(request: pytest.FixtureRequest, podman: str) -> RealEngine:
    if request.param == "docker":
        request.getfixturevalue("docker_daemon")
    return RealEngine(request.param)
