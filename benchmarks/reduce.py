"""How long a fault in a real network takes to cut down, and how small it gets, beside Polygraphy's `debug reduce`.

Polygraphy needs a command that tells a good model from a bad one, and is given the quickest: a bare script. Only
ortwatch's time includes finding the optimiser, trying the workaround and running the reproducer in both builds.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import onnx

from benchmarks.figures import Figure
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.request import Request
from tests.causes.checks import suite_for
from tests.causes.networks import BAD, GOOD, release, write_inception
from tests.support.runtimes import NEWEST, make_environment

_CHECK = """
import subprocess, sys
import numpy as np, onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 3
session, random = onnxruntime.InferenceSession("polygraphy_debug.onnx", options), np.random.RandomState(0)
outputs = session.run(None, {each.name: random.rand(*each.shape).astype("f4") for each in session.get_inputs()})
if not sys.argv[1:]:
    np.savez("good.npz", *outputs)
    sys.exit()
subprocess.run([sys.argv[1], __file__], check=True)
pairs = zip(outputs, np.load("good.npz").values())
sys.exit(not all(np.allclose(ours, good, 1e-4, 1e-4 * np.sqrt(np.mean(good**2))) for ours, good in pairs))
"""


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        model = write_inception(Path(folder, "inception.onnx"))
        (ours_s, ours), (theirs_s, theirs) = _ortwatch(model), _polygraphy(model)
        whole = len(_nodes(model))
    assert ours == ["border", "smooth"], ours
    kept = "with" if {"border", "smooth"} <= set(theirs) else "without"
    times = f"{ours_s:.1f} s against {theirs_s:.1f} s"
    sizes = f"of {whole}; Polygraphy leaves {len(theirs)}, {kept} the guilty ones"
    return [
        Figure("finding a cause and its reproducer, over Polygraphy's debug reduce", ours_s / theirs_s, 1, "x", times),
        Figure("the reproducer's size", len(ours), 6, "nodes", sizes),
    ]


def _nodes(model: Path) -> list[str]:
    return [node.name for node in onnx.load(model).graph.node]


def _ortwatch(model: Path) -> tuple[float, list[str]]:
    seconds = {}

    def timed(task, *arguments):
        started = time.perf_counter()
        result = task(*arguments)
        seconds[task.__name__] = time.perf_counter() - started
        return result

    builds = {"target": f"python:{release(BAD)}", "against": f"python:{release(GOOD)}"}
    request = Request((str(suite_for(model)),), **builds, db=f"{model}.db", reproduce=str(model.parent))
    cause = Pipeline(step=timed).run(request).results[0].cause
    return seconds["find_causes"], _nodes(Path(cause.reproducer, "model.onnx"))


def _polygraphy(model: Path) -> tuple[float, list[str]]:
    python = make_environment(f"onnxruntime=={NEWEST}", "onnx", "onnx-graphsurgeon", "polygraphy")
    model.with_name("check.py").write_text(_CHECK)
    reduce = [python, python.with_name("polygraphy"), "debug", "reduce", model, "-o", "reduced.onnx", "--mode=bisect"]
    started = time.perf_counter()
    check = ["--check", release(BAD), "check.py", release(GOOD)]
    subprocess.run([*reduce, *check], cwd=model.parent, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started, _nodes(model.with_name("reduced.onnx"))
