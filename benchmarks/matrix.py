"""A matrix of the ZTF alerts suite over six real releases, through Prefect. It prints the grid of docs/versions.md."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.data import ztf_folder
from benchmarks.figures import Figure
from tests.support.command import ORTWATCH
from tests.support.models import write_model
from tests.support.releases import RELEASES_HOME, SIX_RELEASES, target_flags


def warm_caches() -> None:
    """Installs the releases, compiles them and makes Prefect's database. Each is run alone, so no rounds follow."""
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder, "double.onnx"))
        for target in SIX_RELEASES:
            _matrix(folder, model, f"--target={target}", *["--direct"] * (target != SIX_RELEASES[0]))


def measure() -> list[Figure]:
    warm_caches()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        grid = _matrix(folder, ztf_folder() / "alerts.toml", *target_flags(SIX_RELEASES))
        seconds = time.perf_counter() - started
    print(grid)
    return [Figure("18 ZTF cases on six releases", seconds, 360, "s", "all passed; the grid is above")]


def _matrix(folder: str, *arguments) -> str:
    variables = {**os.environ, "ORTWATCH_HOME": str(RELEASES_HOME), "COLUMNS": "110"}
    command = [*ORTWATCH, "matrix", *arguments, "--provider=cpu", f"--db={folder}/history.db"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
