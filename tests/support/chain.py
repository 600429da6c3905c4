"""Runs suites in this process, which is quicker than the command, on a real agent and a real ONNX Runtime."""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.request import Request
from tests.support.models import write_model, write_suite

# A stand-in for a faulty build: the real package, which notes each inference and misbehaves for models of some names.
_WRAPPER = """
import json, os, signal, subprocess, sys, time, weakref

if "worker" in " ".join(sys.orig_argv):
    import onnxruntime

    alive = weakref.WeakSet()

    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, *arguments, **keywords):
            self.name = os.path.basename(path)[:-5]
            if self.name == "aborts_on_load":
                os.abort()
            super().__init__(path, *arguments, **keywords)
            alive.add(self)

        def run(self, names, feed):
            options, batch = self.get_session_options(), len(next(iter(feed.values())))
            timed = not options.enable_profiling
            note = dict(model=self.name, batch=batch, timed=timed, pid=os.getpid())
            note.update(loaded=sorted(each.name for each in alive), threads=len(os.listdir("/proc/self/task")))
            note.update(level=options.graph_optimization_level.name, supervisor=os.getppid())
            if self.name == "hangs_with_a_child":
                note.update(child=subprocess.Popen(["sleep", "600"]).pid)
            with open(os.path.join(os.path.dirname(__file__), "calls.jsonl"), "a") as file:
                file.write(json.dumps(note) + "\\n")
            if self.name == "floods" and not timed:
                os.write(1, b"x" * 20_000_000)
            if self.name == "segfaults" and batch == 8 and timed:
                os.write(2, b"noise\\n" * 1_000_000 + b"last words\\n")
                os.kill(os.getpid(), signal.SIGSEGV)
            if self.name == "hangs_with_a_child":
                time.sleep(600)
            return super().run(names, feed)

    onnxruntime.InferenceSession = Session
"""


def suite_of(folder, settings="", **models):
    """Each model is a graph in ONNX's textual syntax, or a pair of one and its own settings."""
    text = settings
    for name, model in models.items():
        graph, own = (model, "") if isinstance(model, str) else model
        # The name is in the file, since the agent keeps one copy of files that are the same.
        write_model(folder / f"{name}.onnx", graph, f'<ir_version: 9, opset_import: ["" : 19], doc_string: "{name}">')
        text += f'\n[[models]]\npath = "{name}.onnx"\n{own}'
    return write_suite(folder / "suite.toml", text)


def measure(*suites, python=None, **fields):
    """One run, in a history of its own."""
    with tempfile.TemporaryDirectory() as folder:
        target = f"python:{python}" if python else "local"
        return Pipeline().run(Request(tuple(map(str, suites)), target, db=f"{folder}/history.db", **fields))


def wrap_runtime(folder: Path) -> dict[str, str]:
    """The variables that put the stand-in around ONNX Runtime."""
    (folder / "wrapper").mkdir()
    (folder / "wrapper" / "sitecustomize.py").write_text(_WRAPPER)
    return {"PYTHONPATH": str(folder / "wrapper")}


def measure_wrapped(suite: Path, **fields):
    """The run, and the stand-in's note of each inference."""
    with mock.patch.dict(os.environ, wrap_runtime(suite.parent)):
        run = measure(suite, **fields)
    return run, noted_calls(suite.parent)


def noted_calls(folder: Path):
    path = folder / "wrapper" / "calls.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def results_of(run, model):
    return [result for result in run.results if result.case.model == model]


def findings_of(run, model):
    return {each.code: each for each in run.findings if any(title.split()[1] == model for title in each.cases)}


def errors_of(run):
    return [finding for finding in run.findings if finding.severity == "error"]
