"""ortwatch's p50 against that of a bare `session.run` loop.

Two whole commands differ by more than 2% on a shared machine, whatever they are. So the agent's timing, which is where
a run's p50 comes from, takes turns with the bare loop on one CPU.
"""

import os
import statistics
import subprocess
import sys
from contextlib import closing

from benchmarks.data import ztf_folder
from benchmarks.figures import Figure
from ortwatch.data.inputs import fit_inputs
from ortwatch.records.case import Case
from ortwatch.records.request import silent
from ortwatch.records.suite import Model
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job
from ortwatch.targets.python import local

PAIRS, TURNS = 7, 20
CASES = [("acai_b.d1_dnn_20201130", 1), ("acai_b.d1_dnn_20201130", 8), ("btsbot-v1.0.1", 1)]
_BARE = """
import os, statistics, sys, time
os.sched_setaffinity(0, [int(sys.argv[3])])
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
feed = {each.name: numpy.random.rand(int(sys.argv[2]), *each.shape[1:]).astype("f") for each in session.get_inputs()}
for line in sys.stdin:
    times = []
    for _ in range(int(line)):
        started = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - started)
    print(statistics.median(times) * 1000, flush=True)
"""


def measure() -> list[Figure]:
    figures = []
    with closing(local("local").start(silent)) as agent:
        for name, batch in CASES:
            model = Model("bench", "bench", name, str(ztf_folder() / "models" / f"{name}.onnx"))
            file = agent.examine(model.path)
            job = Job(Case("bench", name, "cpu", batch, threads=1), model, file, fit_inputs(model, file))
            ratio = statistics.median(_one_pair(agent, job) for _ in range(PAIRS))
            detail = f"ratio {ratio:.3f}, the median of {PAIRS} pairs of processes"
            figures.append(Figure(f"p50 off a bare loop's, {name} batch {batch}", abs(ratio - 1) * 100, 2, "%", detail))
    return figures


def _one_pair(agent, job: Job) -> float:
    cpu = max(os.sched_getaffinity(0))
    agent.fresh_child((cpu,))
    session = Session(agent, job)
    session.prepare()
    command = [sys.executable, "-c", _BARE, job.model.path, str(job.case.batch), str(cpu)]
    ratios = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bare:
        for _ in range(TURNS + 1):
            ours = session.time(job.model.seconds, 5000)["wall"]
            print(len(ours), file=bare.stdin, flush=True)
            ratios.append(statistics.median(ours) / float(bare.stdout.readline()))
    return statistics.median(ratios[1:])  # The first turn is the warm-up.
