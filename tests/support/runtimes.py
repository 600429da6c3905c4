"""Real ONNX Runtime installations. Each is a plain function, for the benchmarks, and a fixture of the same name."""

import platform
import shlex
import sys
from ctypes.util import find_library
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.cache import CACHE, locked, made_once, output_of, program

# Pinned, so that a warm cache and a fresh one hold the same thing.
NEWEST = "1.32.0"
OLDEST_LIBRARY = "1.15.1"

THIS_PYTHON = Path(sys.executable).resolve()


def require_linux_x86() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("this runtime is only built for Linux on x86-64")


def make_environment(*requirements: str, python: Path = THIS_PYTHON) -> Path:
    """The Python of a virtual environment with these requirements. It is shared, so don't change it."""

    def make(folder: Path) -> None:
        uv = [find_uv_bin(), "--no-config"]
        output_of(*uv, "venv", "--python", python, folder)
        if requirements:
            output_of(*uv, "pip", "install", "--compile-bytecode", "--python", folder, *requirements)

    return made_once("venv", (str(python), requirements), make) / "bin" / "python"


def make_conda_prefix(*packages: str, cache: Path = CACHE) -> Path:
    """A folder with these conda-forge packages installed in it."""

    def make(folder: Path) -> None:
        channel = ["--override-channels", "--channel", "conda-forge"]
        with locked("micromamba"):  # Its package cache is shared.
            output_of(program("micromamba"), "create", "--yes", "--quiet", "--prefix", folder, *channel, *packages)

    return made_once("conda", packages, make, cache)


def cpu_python() -> Path:
    return make_environment(f"onnxruntime=={NEWEST}")


def extensions_python() -> Path:
    return make_environment(f"onnxruntime=={NEWEST}", "onnxruntime-extensions==0.15.0")


def python38() -> Path:
    """The oldest Python that the agent supports, with the last ONNX Runtime made for it."""
    return make_environment("onnxruntime==1.19.2", python=make_conda_prefix("python=3.8") / "bin" / "python")


def gpu122_python() -> Path:
    """The GPU wheel for CUDA 12, with none of the libraries that it needs."""
    require_linux_x86()
    return make_environment("onnxruntime-gpu==1.22.0")


def openvino_python() -> Path:
    require_linux_x86()
    return make_environment("onnxruntime-openvino==1.24.1")


def webgpu_python() -> Path:
    """A script that stands in for a Python whose WebGPU plugin runs on lavapipe, Mesa's software Vulkan device."""
    require_linux_x86()
    if not find_library("vulkan"):
        pytest.skip("the Vulkan loader (libvulkan1) isn't installed")
    driver = make_conda_prefix("mesa-lavapipe=26.2") / "share/vulkan/icd.d/lvp_icd.x86_64.json"
    python = make_environment(f"onnxruntime=={NEWEST}", "onnxruntime-ep-webgpu==0.4.0")
    script = (
        "#!/bin/sh\n"
        f"export VK_ICD_FILENAMES={shlex.quote(str(driver))} ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1\n"
        'export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-${TMPDIR:-/tmp}}"\n'
        f'exec {shlex.quote(str(python))} "$@"\n'
    )

    def make(folder: Path) -> None:
        folder.mkdir()
        (folder / "python").write_text(script)
        (folder / "python").chmod(0o755)

    return made_once("webgpu", script, make) / "python"


def old_library() -> Path:
    require_linux_x86()
    prefix = make_conda_prefix(f"onnxruntime-cpp={OLDEST_LIBRARY}=*_cpu")
    return prefix / "lib" / f"libonnxruntime.so.{OLDEST_LIBRARY}"


def new_library() -> Path:
    require_linux_x86()
    (library,) = cpu_python().parents[1].glob(f"lib/*/site-packages/onnxruntime/capi/libonnxruntime.so.{NEWEST}")
    return library


def portable_python() -> Path:
    """A folder whose bin/python3 works wherever it is mounted. It has neither NumPy nor ONNX Runtime."""
    return make_conda_prefix("python=3.11.17")


cpu_python_fixture = pytest.fixture(cpu_python, scope="session", name="cpu_python")
python38_fixture = pytest.fixture(python38, scope="session", name="python38")
gpu122_python_fixture = pytest.fixture(gpu122_python, scope="session", name="gpu122_python")
openvino_python_fixture = pytest.fixture(openvino_python, scope="session", name="openvino_python")
webgpu_python_fixture = pytest.fixture(webgpu_python, scope="session", name="webgpu_python")
old_library_fixture = pytest.fixture(old_library, scope="session", name="old_library")
new_library_fixture = pytest.fixture(new_library, scope="session", name="new_library")
portable_python_fixture = pytest.fixture(portable_python, scope="session", name="portable_python")
