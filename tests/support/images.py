"""Real containers, made without a registry and kept in a podman storage of the tests' own.

`podman` and the images are plain functions, for the benchmarks, and fixtures of the same name.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.cache import CACHE, key, locked, made_once, output_of, program, with_a_second_try
from tests.support.runtimes import NEWEST, new_library

DEBIAN, DEBIAN_PYTHON = "bookworm", "3.11"
APT_SOURCES = Path("/etc/apt/sources.list.d/debian.sources")

# Podman's default limits are above what a nested machine grants, and crun refuses such a machine's cgroups.
SETTINGS = {
    "CONTAINERS_CONF": """
        [containers]
        default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
        [engine]
        runtime = "runc"
        events_logger = "file"
        tmp_dir = "{transient}/libpod"
    """,
    "CONTAINERS_STORAGE_CONF": """
        [storage]
        driver = "overlay"
        graphroot = "{storage}"
        runroot = "{transient}/run"
    """,
    "CONTAINERS_REGISTRIES_CONF": "unqualified-search-registries = []",
}


def podman_variables() -> dict[str, str]:
    # Podman wants a short path for this, and one that a reboot clears.
    transient = Path(os.environ.get("XDG_RUNTIME_DIR", "/run")) / f"ortwatch-{key(CACHE)}"
    texts = {name: text.format(storage=CACHE / "images", transient=transient) for name, text in SETTINGS.items()}

    def make(folder: Path) -> None:
        folder.mkdir()
        for name, text in texts.items():
            (folder / name).write_text(text)

    folder = made_once("podman", texts, make)
    return {name: str(folder / name) for name in texts}


@cache
def podman() -> str:
    """The podman program, after pointing this process and its children at the tests' storage."""
    path = program("podman")
    os.environ.update(podman_variables())
    try:
        with locked("podman"):  # the first command creates the storage
            output_of(path, "images")
    except RuntimeError as error:
        pytest.skip(f"podman can't run here: {error}")
    return path


def build_image(tag: str, dockerfile: str, files: Mapping[str, str | bytes | Path] | None = None) -> str:
    """Builds with no network and returns the tag. `files` is the context: contents, or a file or folder to copy.

    Unchanged layers are reused. Test runs share the storage, so a test that moves a tag needs a name of its own.
    """
    with tempfile.TemporaryDirectory() as context:
        for name, source in {"Dockerfile": dockerfile, **(files or {})}.items():
            path = Path(context, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if not isinstance(source, Path):
                path.write_bytes(source.encode() if isinstance(source, str) else source)
            elif source.is_dir():
                shutil.copytree(source, path, symlinks=True)
            else:
                shutil.copy(source, path)
        output_of(podman(), "build", "--network=none", "--pull=never", "--format=docker", "--tag", tag, context)
    return tag


def image_made_once(name: str, recipe: object, make: Callable[[str, Path], object]) -> str:
    """The tag of the image that `make` creates, given that tag and a scratch folder."""
    tag = f"localhost/ortwatch-tests/{name}:{key(recipe)}"

    def afresh() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            make(tag, Path(scratch))

    with locked(f"image-{name}"):
        if subprocess.run([podman(), "image", "exists", tag]).returncode:
            with_a_second_try(afresh)
    return tag


def derived_image(name: str, dockerfile: str, files: Mapping[str, str | bytes | Path] | None = None) -> str:
    """An image that no test changes. A file given by its path is known by that path, not by its contents."""
    return image_made_once(name, (dockerfile, files), lambda tag, _: build_image(tag, dockerfile, files))


def debian_image(name: str, *packages: str) -> str:
    # The machine's own mirror may be the only one that it can reach.
    mirror = [APT_SOURCES] if APT_SOURCES.exists() and DEBIAN in APT_SOURCES.read_text() else []
    options = ["--variant=apt", *(f"--include={package}" for package in packages), DEBIAN]
    path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

    def make(tag: str, scratch: Path) -> None:
        output_of(program("mmdebstrap"), *options, scratch / "root.tar", *mirror)
        output_of(podman(), "import", "--change", path, scratch / "root.tar", tag)

    return image_made_once(name, (options, path), make)


def bare_image() -> str:
    """Debian with no Python."""
    return debian_image("bare")


def python_base_image() -> str:
    """Debian with its python3 and venv, and no ONNX Runtime."""
    return debian_image("python", "python3", "python3-venv", "ca-certificates")


def ort_image() -> str:
    """The Python image, with the newest CPU wheel in /opt/venv, which is first on PATH."""
    requirement = f"onnxruntime=={NEWEST}"
    site = f"/opt/venv/lib/python{DEBIAN_PYTHON}/site-packages"
    dockerfile = f"""
        FROM {python_base_image()}
        COPY packages {site}
        RUN python3 -m venv --without-pip /opt/venv && python3 -m compileall -q -j0 {site}
        ENV PATH=/opt/venv/bin:$PATH
    """

    def make(tag: str, scratch: Path) -> None:
        install = [find_uv_bin(), "--no-config", "pip", "install", "--python-version", DEBIAN_PYTHON]
        output_of(*install, "--target", scratch, requirement)
        build_image(tag, dockerfile, {"packages": scratch})

    return image_made_once("ort", (dockerfile, requirement), make)


def patched_image(image: str, code: str) -> str:
    """The ONNX Runtime image, with `code` at the end of its onnxruntime package, and a command."""
    package = f"/opt/venv/lib/python{DEBIAN_PYTHON}/site-packages/onnxruntime/__init__.py"
    dockerfile = f'FROM {image}\nCOPY code /\nRUN cat /code >> {package}\nCMD ["python3", "-m", "app"]'
    return derived_image("patched", dockerfile, {"code": code})


def library_image() -> str:
    """Like boom's: no Python, and the newest libonnxruntime.so named by ORT_DYLIB_PATH."""
    dockerfile = f"""
        FROM {bare_image()}
        COPY library /opt/ort/libonnxruntime.so
        ENV ORT_DYLIB_PATH=/opt/ort/libonnxruntime.so
    """
    return derived_image("library", dockerfile, {"library": new_library()})


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command: list[str], is_ready: Callable[[], bool]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command) as server:
        try:
            deadline = time.monotonic() + 30
            while not is_ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{' '.join(command)} didn't open its socket")
                time.sleep(0.02)
            yield server
        finally:
            server.kill()


def podman_service(address: str) -> list[str]:
    # The idle limit ends a service whose test run was killed.
    return [podman(), "system", "service", "--time=600", address]


@pytest.fixture
def registry(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """The address of an empty registry on loopback, which keeps its images in `tmp_path / "registry"`.

    Ask for it before `docker_client`, whose engine reads at its start which registries have no TLS.
    """
    podman()
    port = free_port()
    address, settings, trust = f"127.0.0.1:{port}", tmp_path / "registry.yaml", tmp_path / "registries.conf"
    settings.write_text(
        "version: 0.1\n"
        "log: {level: error, accesslog: {disabled: true}}\n"
        f"storage: {{filesystem: {{rootdirectory: {tmp_path / 'registry'}}}}}\n"
        f"http: {{addr: '{address}'}}\n"
    )
    trust.write_text(f'{SETTINGS["CONTAINERS_REGISTRIES_CONF"]}\n[[registry]]\nlocation="{address}"\ninsecure=true')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(trust))
    with serving([program("docker-registry"), "serve", str(settings)], lambda: is_listening(port)):
        yield address


@pytest.fixture
def docker_client(monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """The real docker program, whose engine for this one test is podman's service on the tests' storage."""
    docker = program("docker")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path holds about 100 bytes, so not under tmp_path
        path = Path(folder, "engine.sock")
        monkeypatch.setenv("DOCKER_HOST", f"unix://{path}")
        monkeypatch.setenv("DOCKER_CONFIG", folder)
        Path(folder, "config.json").write_text("{}")  # podman reads it too, and stops if it is missing
        for name in ("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY"):
            monkeypatch.delenv(name, raising=False)
        with serving(podman_service(f"unix://{path}"), path.exists):
            yield docker


@pytest.fixture
def remote_docker_client(docker_client: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """The same over TCP, as a client reaches an engine on another host."""
    port = free_port()
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
    with serving(podman_service(f"tcp://127.0.0.1:{port}"), lambda: is_listening(port)):
        yield docker_client


podman_fixture = pytest.fixture(podman, scope="session", name="podman")
bare_image_fixture = pytest.fixture(bare_image, scope="session", name="bare_image")
python_base_image_fixture = pytest.fixture(python_base_image, scope="session", name="python_base_image")
ort_image_fixture = pytest.fixture(ort_image, scope="session", name="ort_image")
library_image_fixture = pytest.fixture(library_image, scope="session", name="library_image")
