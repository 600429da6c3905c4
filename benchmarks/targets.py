"""What a container adds to a run, and what a large model adds to the controller's memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from onnx import helper

from benchmarks.figures import Figure
from tests.support import images, runtimes
from tests.support.models import write_model, write_suite

ROUNDS = 5
ROWS, COLUMNS = 250_000, 1000
MODEL_MB = ROWS * COLUMNS * 4 / 1e6
# The controller reports its own peak, since what the OS reports to a parent includes the agent's.
_CONTROLLER = """
import atexit, pathlib, re, sys
from ortwatch.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1], file=sys.stderr))
main()
"""


def measure() -> list[Figure]:
    images.podman()
    with tempfile.TemporaryDirectory(prefix="ortwatch-bench-") as name:
        folder = Path(name)
        small = _suite(write_model(folder / "small.onnx"))
        return [*_overheads(small), _memory(small, folder)]


def _overheads(suite: Path) -> list[Figure]:
    """The targets take turns, all on the same release. The first round warms the caches and isn't counted."""
    targets = {
        "python:": f"python:{runtimes.cpu_python()}",
        "an image with Python": f"podman:{images.ort_image()}",
        "an image with no Python": f"podman:{images.library_image()}",
    }
    rounds = [{name: _run(suite, target)[0] for name, target in targets.items()} for _ in range(ROUNDS + 1)][1:]
    plain = statistics.median(each["python:"] for each in rounds)
    detail = f"median of {ROUNDS} runs through podman; the run takes {plain:.1f} s on python:"
    return [
        Figure(f"{name} over python:", statistics.median(r[name] - r["python:"] for r in rounds), 3, "s", detail)
        for name in list(targets)[1:]
    ]


def _memory(small: Path, folder: Path) -> Figure:
    large, target = _suite(_large_model(folder / "large.onnx")), f"podman:{images.ort_image()}"
    (_, before), (seconds, after) = _run(small, target), _run(large, target)
    detail = f"the controller peaks at {after:.0f} MB, against {before:.0f} MB; the run takes {seconds:.0f} s"
    return Figure("controller's memory for a 1 GB model", after - before, MODEL_MB / 10, "MB", detail)


def _large_model(path: Path) -> Path:
    """One file that holds its weights, which is the harder case: the graph can't be read without passing them."""
    weights = helper.make_tensor("w", onnx.TensorProto.FLOAT, [ROWS, COLUMNS], bytes(ROWS * COLUMNS * 4), raw=True)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", ROWS])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["N", COLUMNS])
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "large", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    model.graph.initializer.append(weights)
    onnx.save(model, path)
    return path


def _suite(model: Path) -> Path:
    return write_suite(model.with_suffix(".toml"), f'batches = [1]\n[[models]]\npath = "{model.name}"')


def _run(suite: Path, target: str) -> tuple[float, float]:
    """Its seconds, and the controller's peak in MB. Each has a new history, so none is timed beside a baseline."""
    command = [sys.executable, "-c", _CONTROLLER, "run", "--direct", str(suite), f"--target={target}"]
    with tempfile.TemporaryDirectory(dir=suite.parent) as home:
        settings = {
            "ORTWATCH_HOME": home,
            "ORTWATCH_DB": f"{home}/history.db",
            "ORTWATCH_PORTABLE_PYTHON": str(runtimes.portable_python()),
        }
        started = time.perf_counter()
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(f"The run on {target} failed:\n{done.stdout}{done.stderr}")
    return seconds, int(done.stderr.split()[-1]) * 1024 / 1e6
