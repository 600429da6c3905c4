"""ortwatch's p50 against that of a bare `session.run` loop."""

import json
import statistics
import subprocess
import sys
import tempfile

from benchmarks.data import ztf_folder
from benchmarks.figures import Figure
from ortwatch.flows.chain import run_chain
from ortwatch.records.request import Request

ROUNDS = 25
CASES = [("acai_b.d1_dnn_20201130", 1), ("acai_b.d1_dnn_20201130", 8), ("btsbot-v1.0.1", 1)]
_BARE = """
import statistics, sys, time
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
feed = {each.name: numpy.random.rand(int(sys.argv[2]), *each.shape[1:]).astype("f") for each in session.get_inputs()}
for _ in range(10):
    session.run(None, feed)
times = []
while sum(times) < 0.05:
    started = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - started)
print(statistics.median(times) * 1000)
"""


def measure() -> list[Figure]:
    """Fresh processes take turns, and the figure is the median of the rounds' ratios."""
    figures = []
    for model, batch in CASES:
        path = str(ztf_folder() / "models" / f"{model}.onnx")
        rounds = [(_ours(path, batch), _bare(path, batch)) for _ in range(ROUNDS)]
        ratio = statistics.median(ours / bare for ours, bare in rounds)
        detail = f"ratio {ratio:.3f}, on a bare {statistics.median(bare for _, bare in rounds):.3g} ms"
        figures.append(Figure(f"p50 off a bare loop's, {model} batch {batch}", abs(ratio - 1) * 100, 2, "%", detail))
    return figures


def _ours(path: str, batch: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        request = Request((path,), providers=("cpu",), batches=(batch,), threads=1, db=f"{folder}/history.db")
        return run_chain(request).results[0].p50_ms


def _bare(path: str, batch: int) -> float:
    return json.loads(subprocess.check_output([sys.executable, "-c", _BARE, path, str(batch)]))
