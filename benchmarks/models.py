"""A suite of 60 models against one of 6: the time of the whole command, and the peak memory on both sides.

"The same memory" allows a tenth more, since the controller holds every case's results until the run is saved.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import onnx

from benchmarks.data import ztf_folder
from benchmarks.figures import Figure

SAME_MEMORY = 1.1
# ru_maxrss would start from the peak of the process that started it.
_WITH_PEAK = """
import atexit, sys
from ortwatch.agent.procfs import peak_mb
from ortwatch.cli import main
atexit.register(lambda: print(peak_mb(), file=sys.stderr))
main()
"""


@dataclass(frozen=True)
class _Cost:
    seconds: float
    cpu_seconds: float
    controller_mb: float
    target_mb: float


def measure() -> list[Figure]:
    few, many = _cost(1), _cost(10)
    times = (
        f"{many.seconds:.1f} s against {few.seconds:.1f} s; CPU {many.cpu_seconds:.1f} s and {few.cpu_seconds:.1f} s"
    )
    peaks = {"controller": (many.controller_mb, few.controller_mb), "target": (many.target_mb, few.target_mb)}
    return [
        Figure("60 models over 6, in time", many.seconds / few.seconds, 11, "x", times),
        *(
            Figure(f"60 models over 6, in the {side}'s memory", a / b, SAME_MEMORY, "x", f"{a:.0f} MB against {b:.0f}")
            for side, (a, b) in peaks.items()
        ),
    ]


def _suite(folder: Path, copies: int) -> Path:
    """The ZTF models with their alerts. No two copies have the same bytes, so none can stand in for another."""
    ztf, text = ztf_folder(), "threads = 1\nbatches = [1, 8]\n"
    for copy in range(copies):
        for table in (ztf / "alerts.toml").read_text().split("[[models]]")[1:]:
            (path,) = re.findall(r'path = "(.*)"', table)
            model, name = onnx.load(ztf / path), f"{copy}-{Path(path).name}"
            model.doc_string = name
            onnx.save(model, folder / name)
            text += "[[models]]" + table.replace(path, name).replace('"alerts/', f'"{ztf}/alerts/')
    (folder / "suite.toml").write_text(text)
    return folder / "suite.toml"


def _cost(copies: int) -> _Cost:
    """With `--direct`, since Prefect's start-up and memory would flatter the ratios."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-c", _WITH_PEAK, "run", _suite(Path(home), copies), "--provider=cpu"]
        variables = {**os.environ, "ORTWATCH_HOME": home, "ORTWATCH_DB": f"{home}/history.db"}
        started, cpu = time.perf_counter(), _cpu_seconds()
        done = subprocess.run([*command, "--direct", "--json"], env=variables, capture_output=True, text=True)
        seconds, cpu = time.perf_counter() - started, _cpu_seconds() - cpu
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads(done.stdout)["results"]
    assert [result["outputs"] for result in results] == ["match"] * 12 * copies
    return _Cost(seconds, cpu, float(done.stderr.split()[-1]), max(result["host_mb"] for result in results))


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
