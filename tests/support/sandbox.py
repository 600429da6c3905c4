"""An environment that a test may break and mend. It runs in a container, where the machine's own CUDA can't be seen."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from ortwatch.doctor.examination import examine_target
from ortwatch.records.request import TargetOptions, silent
from ortwatch.targets.kinds import parse_target
from tests.support.cache import CACHE, output_of
from tests.support.images import bare_image, podman
from tests.support.runtimes import make_conda_prefix, portable_python, require_linux_x86

KEPT = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
# uv stands in for pip, so that every environment links to one download of NVIDIA's gigabytes.
PIP = """
pip() {{
    verb=$1 && shift
    if [ "$1" = -y ]; then shift; fi
    {uv} --no-config pip "$verb" --quiet --python {python} "$@"
}}
"""


class Sandbox:
    def __init__(self, folder: Path, *requirements: str) -> None:
        require_linux_x86()
        self.folder, self.variables = folder, {}
        self.python = folder / "venv" / "bin" / "python"
        self.site = folder / "venv" / "lib" / "python3.11" / "site-packages"
        base = portable_python() / "bin" / "python3"
        output_of(find_uv_bin(), "--no-config", "venv", "--python", base, folder / "venv")
        self.paste(f"pip install {shlex.join(requirements)}")

    @property
    def target(self) -> str:
        flags = [f"--volume={self.folder}:{self.folder}", f"--volume={CACHE}:{CACHE}:ro"]
        flags += [f"--env={name}={value}" for name, value in self.variables.items()]
        command = [podman(), "run", "--rm", "-i", "--network=none", *flags, bare_image(), str(self.python)]
        return f"exec:{shlex.join(command)}"

    def paste(self, script: str) -> None:
        """Runs it in a shell, and keeps the variables that it leaves."""
        pip = PIP.format(uv=shlex.quote(find_uv_bin()), python=shlex.quote(str(self.python)))
        variables = {name: value for name, value in os.environ.items() if name not in KEPT} | self.variables
        done = subprocess.run(["sh", "-ec", f"{pip}\n{script}\nenv -0"], env=variables, capture_output=True, text=True)
        if done.returncode:
            pytest.fail(f"{script}\nexited {done.returncode}:\n{done.stderr}")
        pairs = (line.partition("=") for line in done.stdout.split("\0"))
        self.variables = {name: value for name, _, value in pairs if name in KEPT}

    def add_to_path(self, folder: Path) -> None:
        self.paste(f'export LD_LIBRARY_PATH={shlex.quote(str(folder))}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')

    def doctor(self, provider="cuda", preload=None):
        return examine_target(parse_target(self.target, TargetOptions()), provider, preload, silent)


def real_driver() -> Path:
    """The folder of NVIDIA's real user-mode driver. In a container that has no GPU it gives error 100."""
    return next(make_conda_prefix("cuda-compat-impl=590.48.01").rglob("libcuda.so.1")).parent
