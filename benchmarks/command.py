"""The whole command: against Polygraphy, its start-up, and its memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.data import ztf_folder
from benchmarks.figures import Figure
from ortwatch.agent.graph import read_graph
from ortwatch.db.database import Database
from ortwatch.db.queries import find_run
from tests.support.command import ORTWATCH
from tests.support.runtimes import NEWEST, make_environment

ROUNDS = 3
_WITH_PEAK = """
import atexit, resource, sys
from ortwatch.cli import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))
main()
"""


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as home:
        variables = {**os.environ, "ORTWATCH_HOME": home, "ORTWATCH_DB": f"{home}/history.db"}
        return [_against_polygraphy(variables), _help(), _memory(variables)]


def _seconds(*command, variables=None) -> float:
    started = time.perf_counter()
    subprocess.run(command, env=variables, check=True, capture_output=True)
    return time.perf_counter() - started


def _against_polygraphy(variables: dict[str, str]) -> Figure:
    """Both use one environment's ONNX Runtime, and leave the number of threads to it, since Polygraphy can't set it."""
    python, models = with_polygraphy(), ztf_folder() / "models"
    ours, theirs = [], []
    for number in range(ROUNDS + 1):
        flags = "--direct", "--provider=cpu", f"--target=python:{python}", f"--track={number}"
        ours.append(_seconds(*ORTWATCH, "run", models, *flags, variables=variables))
        theirs.append(polygraphy_seconds() if number else 0)
    samples = [len(each.samples) // 4 for each in find_run(Database(variables["ORTWATCH_DB"]), "last").results]
    assert len(samples) == 18 and min(samples) >= 20, samples
    ours_s, theirs_s = statistics.median(ours[1:]), statistics.median(theirs[1:])
    detail = f"{ours_s:.1f} s against {theirs_s:.1f} s, with {min(samples)} to {max(samples)} samples a case"
    return Figure("18 ZTF cases with --direct over Polygraphy", ours_s / theirs_s, 0.9, "x", detail)


def with_polygraphy() -> Path:
    return make_environment(f"onnxruntime=={NEWEST}", "onnx", "polygraphy")


def polygraphy_seconds() -> float:
    """Polygraphy's loop over the 18 cases."""
    python, models = with_polygraphy(), sorted((ztf_folder() / "models").glob("*.onnx"))
    return sum(_seconds(*_polygraphy(python, model, batch)) for model in models for batch in (1, 8, 32))


def _polygraphy(python, model, batch: int) -> list:
    shapes = [f"{each['name']}:{[batch, *each['shape'][1:]]}".replace(" ", "") for each in read_graph(model).inputs]
    timing = ["--onnxrt", "--warm-up", "3", "--iters", "20", "--sequential-runners"]  # It has no warm-up without.
    return [python, python.with_name("polygraphy"), "run", model, *timing, "--input-shapes", *shapes]


def _help() -> Figure:
    return Figure("--help", statistics.median(_seconds(*ORTWATCH, "--help") for _ in range(9)), 0.4, "s", "median of 9")


def _memory(variables: dict[str, str]) -> Figure:
    command = [sys.executable, "-c", _WITH_PEAK, "run", ztf_folder() / "alerts.toml"]
    printed = subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout
    return Figure("the controller's peak memory", float(printed.split()[-1]), 400, "MB", "alerts.toml through Prefect")
