"""Load ONNX Runtime and run models, as the supervisor's child. Each public method of `Worker` answers one request."""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import os
import signal
import sys
import time
import traceback
from array import array
from itertools import chain
from typing import Any

from . import libraries, machine, nvidia, nvidia_options, origins, procfs, profile, tensors, variables
from .backend import CPU, CUDA, TENSORRT, Backend, Call, Session, Settings
from .clock import Clock, raise_priority, wait_for_idle_threads
from .frames import MAX_BLOB, Blob, Channel, Closed, Message, Reply
from .graph import read_graph

_PR_SET_PDEATHSIG = 1


class Worker:
    def __init__(self) -> None:
        self._backend: Backend
        self._sessions: dict[str, Session] = {}
        self._calls: dict[str, list[list[Call]]] = {}
        """For each step of a case's cycle, each caller's call."""
        self._soaks: dict[str, object] = {}
        self._last_timed = ""
        self._gpu_memory: nvidia.GpuMemory | None = None
        self._gpus: dict[str, int] = {}
        """The `device_id` of each case that is on one of NVIDIA's providers."""
        self._mapped_before_library: list[str] | None = None

    def machine(self, blob: Blob) -> Reply:
        facts = {"environment": machine.describe(), "has_package": bool(importlib.util.find_spec("onnxruntime"))}
        return {**facts, "all_variables": variables.digest(os.environ)}, b""

    def gpus(self, blob: Blob) -> Reply:
        return {"environment": nvidia.describe()}, b""

    def gpu_use(self, blob: Blob) -> Reply:
        return {"use": nvidia.use()}, b""

    def evidence(self, blob: Blob, library: str | None, loads_later: dict[str, list[str]]) -> Reply:
        from .evidence import gather

        return {"evidence": gather(library, loads_later)}, b""

    def libraries(self, blob: Blob) -> Reply:
        return {"environment": libraries.loaded()}, b""

    def files(self, blob: Blob) -> Reply:
        paths = libraries.loaded_files(self._mapped_before_library)
        return {"paths": paths, **origins.describe(paths)}, b""

    def start(self, blob: Blob, preload: str | None, cpus: list[int] | None, library: str | None = None) -> Reply:
        """Load ONNX Runtime. `library` is the path of a libonnxruntime.so to use instead of the Python package."""
        if library and preload:
            raise ValueError(f"`preload = {preload!r}` is for ONNX Runtime's Python package, and this is {library}")
        if cpus:
            os.sched_setaffinity(0, cpus)  # Before any thread exists, so that all of them inherit it.
        if preload == "torch":
            importlib.import_module("torch")
        if library:
            from .c_api import CBackend

            self._mapped_before_library = procfs.mapped_files()
            self._backend = CBackend(library)
        else:
            from .python_api import PythonBackend

            self._backend = PythonBackend(preload_dlls=preload == "preload_dlls")
        return {"environment": self._backend.describe()}, b""

    def open(self, blob: Blob, case: str, settings: Message) -> Reply:
        chosen = Settings(**settings)
        if chosen.provider in (CUDA, TENSORRT):
            self._gpus[case] = chosen.device_id
            self._gpu_memory = self._gpu_memory or nvidia.GpuMemory(chosen.device_id)
            self._gpu_memory.device_ids.add(chosen.device_id)
        if not self._sessions:
            procfs.reset_peak()
        with nvidia_options.configured(chosen, through_c_api=self._mapped_before_library is not None) as configured:
            reply: Message = {"shipped": nvidia_options.has_shipped_engines(chosen)}
            threads, started = procfs.thread_ids(), time.perf_counter()
            session = self._sessions[case] = self._backend.open(configured)
            ms = (time.perf_counter() - started) * 1000
        reply.update(ms=ms, providers=session.providers(), new_threads=len(procfs.thread_ids() - threads))
        return reply, b""

    def close(self, blob: Blob, case: str) -> Reply:
        self._calls.pop(case, None)
        self._soaks.pop(case, None)
        self._gpus.pop(case, None)
        self._sessions.pop(case).close()
        return {}, b""

    def run(self, blob: Blob, case: str, index: list[Message]) -> Reply:
        """Run one inference, and return its time and outputs."""
        call = self._sessions[case].prepare(tensors.unpack(index, blob))
        started = time.perf_counter()
        result = call.run()
        ms = (time.perf_counter() - started) * 1000
        index, data = tensors.pack(call.outputs(result))
        if len(data) > MAX_BLOB:
            raise ValueError(f"the outputs take {len(data):,} bytes, over the limit of {MAX_BLOB:,}; lower the batch")
        return {"ms": ms, "index": index, "providers": self._sessions[case].providers()}, data

    def prepare(self, blob: Blob, case: str, index: list[Message], callers: int = 1) -> Reply:
        """Add a feed to the cycle of calls that `time` repeats. Only the last call of a cycle is timed."""
        feed = tensors.unpack(index, blob)
        self._calls.setdefault(case, []).append([self._sessions[case].prepare(feed) for _ in range(callers)])
        return {}, b""

    def time(self, blob: Blob, case: str, seconds: float, most: int, skip: int, urgent: bool = False) -> Reply:
        """Run `skip` untimed cycles, then time at least one, until `seconds` pass or there are `most` samples.

        A sample has a time for each of the clocks of `Clock.time`. An `urgent` case is one that waits for a CPU
        would spoil, so it gets a high priority, and the other sessions' threads are left to come to rest first.
        On an NVIDIA GPU, the reply has its state before and after the calls.
        """
        if urgent:
            raise_priority()
            if len(self._sessions) > 1 and case != self._last_timed:
                wait_for_idle_threads()
        self._last_timed = case
        gpu_state = nvidia.state_reader(self._gpus[case]) if case in self._gpus else None
        if not gpu_state:
            return self._time(case, seconds, most, skip)
        before = gpu_state()
        reply, samples = self._time(case, seconds, most, skip)
        return {**reply, "gpu_states": [before, gpu_state()]}, samples

    def _time(self, case: str, seconds: float, most: int, skip: int) -> Reply:
        cycles = [[call.run for call in cycle] for cycle in zip(*self._calls[case])]
        if len(cycles) > 1:
            from .callers import time_callers

            return {"sees_waits": False}, array("d", time_callers(cycles, seconds, most)).tobytes()
        *others, run = cycles[0]
        samples = array("d")
        gc.disable()
        try:
            with contextlib.closing(Clock(self._sessions[case].providers()[0] == CPU)) as clock:
                for call in [*others, run] * skip:
                    call()
                deadline = time.perf_counter() + seconds
                while (left := max(most, 1) - len(samples) // 3) > 0:
                    for other in others:
                        other()
                    samples.extend(chain(*clock.time(run, 1 if others else left)))
                    if time.perf_counter() >= deadline:
                        break
        finally:
            gc.enable()
        return {"sees_waits": clock.sees_waits}, samples.tobytes()

    def start_soak(self, blob: Blob, case: str, ignored: list[str], urgent: bool) -> Reply:
        from .soak import Soak

        if urgent:
            raise_priority()
        self._soaks[case] = Soak(self._sessions[case], self._gpu_memory, ignored)
        return {}, b""

    def soak(self, blob: Blob, case: str, step: str, **fields: object) -> Reply:
        reply: Reply = getattr(self._soaks[case], step)(blob, **fields)
        return reply

    def thresholds(self, blob: Blob, path: str) -> Reply:
        from .boundaries import thresholds

        return {"thresholds": thresholds(path)}, b""

    def expose_logits(self, blob: Blob, path: str, folder: str) -> Reply:
        from .boundaries import expose_logits

        return expose_logits(path, folder), b""

    def memory(self, blob: Blob) -> Reply:
        return {"host_mb": procfs.peak_mb(), "gpu_mb": self._gpu_memory and self._gpu_memory.used_mb()}, b""

    def profile(self, blob: Blob, case: str, path: str, runs: int) -> Reply:
        file, graph = self._sessions[case].end_profile(), read_graph(path)
        nodes = profile.summarise(file, graph, runs)
        os.unlink(file)
        return {"nodes": nodes, "model_nodes": sum(computes for _, computes in graph.nodes)}, b""


def _die_with_the_supervisor() -> None:
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _answer(worker: Any, request: Message, blob: Blob) -> Reply:
    try:
        reply: Reply = getattr(worker, request.pop("op"))(blob, **request)
        return reply
    except Exception as error:
        message = "".join(traceback.format_exception_only(type(error), error)).strip()
        return {"failure": {"kind": "raised", "message": message[:20_000]}}, b""


def main() -> None:
    _die_with_the_supervisor()
    fds = [int(fd) for fd in sys.argv[1:]]
    for fd in fds:
        os.set_inheritable(fd, False)
    channel, worker = Channel(fds[0], fds[1]), Worker()
    with contextlib.suppress(Closed):
        while True:
            channel.send(*_answer(worker, *channel.receive()))
