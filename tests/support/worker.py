"""A real worker, asked directly: one session at a time, on the Python package or on a library."""

import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from ortwatch.agent import tensors
from ortwatch.agent.backend import CPU, Settings
from ortwatch.agent.graph import read_graph
from ortwatch.data.arrays import from_wire, to_wire
from ortwatch.records.measurement import CLOCKS
from ortwatch.targets.transport.agent import Agent, Runtime
from ortwatch.targets.transport.connection import ARGUMENTS, Connection


def library_beside(python):
    """The libonnxruntime.so in an environment's wheel."""
    (library,) = Path(python).parents[1].glob("lib/*/site-packages/onnxruntime/capi/libonnxruntime.so.*")
    return library


class Worker:
    def __init__(self, python, library=None, **variables):
        self.library = library
        self._folder = tempfile.TemporaryDirectory()
        variables["TMPDIR"] = self._folder.name
        assignments = [f"{name}={value}" for name, value in variables.items()]
        connection = Connection("the test's Python", ["env", *assignments, str(python), *ARGUMENTS])
        self._agent = Agent(connection, Runtime(pip_libraries=True))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._agent.close()
        self._folder.cleanup()

    def start(self, preload=None):
        self._agent.spawn()
        self._is_open = False
        library = self.library and str(self.library)
        reply, _ = self._agent.ask("start", "import", 120, preload=preload, cpus=None, library=library)
        self.environment = reply["environment"]

    def open(self, path, provider=CPU, options=None, *, profile=False, **chosen):
        """Replaces the session, and returns the new one's providers."""
        self._close()
        declared = read_graph(str(path)).outputs
        outputs = {value["name"]: value["element"] for value in declared}
        chosen.setdefault("containers", [value["name"] for value in declared if value["kind"] != "tensor"])
        prefix = f"{self._folder.name}/profile" if profile else None
        settings = Settings(str(path), provider, options or {}, None, 99, "host", outputs, prefix)._replace(**chosen)
        providers = self._ask("open", settings=settings._asdict())[0]["providers"]
        self._is_open = True
        return providers

    def run(self, **inputs):
        index, blob = tensors.pack(to_wire(inputs))
        reply, data = self._ask("run", blob, index=index)
        return from_wire(tensors.unpack(reply["index"], data))

    def prepare(self, **inputs):
        index, blob = tensors.pack(to_wire(inputs))
        self._ask("prepare", blob, index=index)

    def time(self, turns, skip=0):
        return np.frombuffer(self._ask("time", seconds=600, most=turns, skip=skip)[1], CLOCKS)

    def events(self):
        """Closes the session, which makes ONNX Runtime write its profile."""
        self._close()
        (file,) = Path(self._folder.name).glob("profile*")
        events = json.loads(file.read_text())
        file.unlink()
        return events

    def status(self, field):
        """A number from the worker's /proc/PID/status."""
        return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{worker_in(self._folder.name)}/status").read_text())[1])

    def _close(self):
        if self._is_open:
            self._is_open = False
            self._ask("close")

    def _ask(self, op, blob=b"", **fields):
        return self._agent.ask(op, "run", 600, blob, case="case", **fields)


def processes_in(folder):
    """The command line of each live process that was started with this TMPDIR, by its id."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TMPDIR={folder}".encode() in (entry / "environ").read_bytes().split(b"\0"):
                found[int(entry.name)] = (entry / "cmdline").read_text()
    return found


def worker_in(folder):
    (pid,) = (pid for pid, command in processes_in(folder).items() if ".worker import" in command)
    return pid
