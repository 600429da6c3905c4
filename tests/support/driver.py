"""A stand-in for NVIDIA's driver: enough of libcuda and NVML to be probed. It computes nothing."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

SOURCE = Path(__file__).with_name("stand_in_driver.c")
REPOSITORY = Path(__file__).parents[2]


@dataclass(frozen=True)
class StandInGpu:
    name: str = "Stand-in GPU"
    capability: tuple[int, int] = (8, 6)
    memory_mb: int = 24576
    exclusive: bool = False
    mig: bool = False
    """Whether CUDA sees one MIG instance of it, and NVML refuses questions about the whole."""
    used_mb: int = 0
    pid: int = 0
    """A process that NVML lists on it."""
    reserved_mb: int = 0

    @property
    def digits(self) -> uuid.UUID:
        return uuid.UUID(bytes=hashlib.sha256(self.name.encode()).digest()[:16])

    @property
    def uuid(self) -> str:
        return f"{'MIG' if self.mig else 'GPU'}-{self.digits}"

    def in_c(self) -> str:
        raw = ",".join(map(str, self.digits.bytes))
        numbers = [*self.capability, self.memory_mb, 3 * self.exclusive, int(self.mig), self.used_mb, self.pid]
        numbers.append(self.reserved_mb)
        return f'{{{json.dumps(self.name)},"{self.uuid}",{{{raw}}},{",".join(map(str, numbers))}}},'


def build_library(path: Path, source: str, **macros: object) -> Path:
    if not shutil.which("gcc"):
        pytest.skip("gcc is needed to build a stand-in library")
    path.parent.mkdir(parents=True, exist_ok=True)
    defines = [f"-D{name}={value}" for name, value in macros.items()]
    subprocess.run(["gcc", "-shared", "-fPIC", *defines, "-o", path, "-xc", "-"], input=source, text=True, check=True)
    return path


def build_driver(
    folder: Path,
    gpus: Sequence[StandInGpu] = (StandInGpu(),),
    driver: str = "580.65.06",
    error: int = 0,
    process_call: int = 2,
) -> Path:
    """Build libcuda.so.1 and libnvidia-ml.so.1 into `folder`, and return it for LD_LIBRARY_PATH.

    `gpus` are in NVML's order, and CUDA follows the indices in CUDA_VISIBLE_DEVICES. `error` is what cuInit returns.
    `process_call` is the one version of nvmlDeviceGetComputeRunningProcesses that NVML has. With 1 it is an old NVML
    in its other calls too.
    """
    table = "".join(gpu.in_c() for gpu in gpus)
    macros = {"GPUS": table, "DRIVER": json.dumps(driver), "INIT_ERROR": error, "PROCESS_CALL": process_call}
    build_library(folder / "libcuda.so.1", SOURCE.read_text(), CUDA=1, **macros)
    build_library(folder / "libnvidia-ml.so.1", SOURCE.read_text(), CUDA=0, **macros)
    return folder


def answer(code: str, libraries: Path | None = None, **variables: str) -> Any:
    """What `code` leaves in `result`, in a new process whose loader looks in `libraries` first."""
    environment = dict(os.environ)
    if libraries:
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        environment["LD_LIBRARY_PATH"] = str(libraries)
    command = [sys.executable, "-c", f"{code}\nimport json\nprint(json.dumps(result))"]
    done = subprocess.run(command, env=environment | variables, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
