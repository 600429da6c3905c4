"""Serve the controller's requests inside a target: keep its files, and run one worker at a time as a child process.

The supervisor never loads ONNX Runtime, so it survives a crash there. Each public method of `Supervisor` answers one
kind of request. It ends when its stdin closes.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

from . import files, libraries, vocabulary
from .child import Child
from .discovery import Search
from .frames import PIECE, Blob, Channel, Closed, Message, Reply
from .graph import BadModel, read_graph

HEARTBEAT_SECONDS = 5


class _ControllerGone(Exception):
    pass


class Supervisor:
    def __init__(self, channel: Channel, scratch: str) -> None:
        self._channel, self._scratch = channel, scratch
        self._child: Child | None = None
        self._last_beat = time.monotonic()

    def put(self, blob: Blob, name: str) -> Reply:
        """Append bytes to a file in the scratch folder."""
        path = os.path.join(self._scratch, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.write(blob)
        return {}, b""

    def link(self, blob: Blob, name: str, destination: str) -> Reply:
        path = os.path.join(self._scratch, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(destination, path)
        return {}, b""

    def get(self, blob: Blob, path: str, offset: int) -> Reply:
        with open(path, "rb") as file:
            file.seek(offset)
            return {}, file.read(PIECE)

    def examine(self, blob: Blob, path: str, hash_weights: bool = True) -> Reply:
        try:
            graph = read_graph(path)
        except BadModel as error:
            return {"bad_model": {"code": error.code, "cause": error.cause, "fix": error.fix}}, b""
        paths = files.model_files(path, graph.external)
        hashed = paths.values() if hash_weights else [path]
        digest = files.model_hash([files.file_hash(file, self._heartbeat) for file in hashed])
        signature = {"inputs": graph.inputs, "outputs": graph.outputs, "half": graph.half}
        return {"files": paths, "hash": digest, "random_outputs": graph.random_outputs, **signature}, b""

    def list_models(self, blob: Blob, path: str) -> Reply:
        return {"models": files.models_in(path) if os.path.isdir(path) else None}, b""

    def list_files(self, blob: Blob, prefix: str) -> Reply:
        return {"paths": sorted(glob.glob(glob.escape(prefix) + "*"))}, b""

    def hash_files(self, blob: Blob, groups: dict[str, list[str]]) -> Reply:
        """Return a short hash for each group of files. A module that came from an archive has no file to hash."""
        hashes = {
            name: [files.file_hash(path, self._heartbeat) for path in paths if os.access(path, os.R_OK)]
            for name, paths in groups.items()
        }
        return {"hashes": {name: files.group_hash(group) for name, group in hashes.items()}}, b""

    def unknown_names(self, blob: Blob, path: str, names: list[str]) -> Reply:
        return {"names": vocabulary.unknown_to(vocabulary.main_library(path), names)}, b""

    def optimiser_names(self, blob: Blob, path: str) -> Reply:
        return {"names": vocabulary.optimiser_names(vocabulary.main_library(path))}, b""

    def run_script(
        self, blob: Blob, path: str, timeout: float, pip_libraries: bool, python: str | None, variables: dict[str, str]
    ) -> Reply:
        """Run a script in the children's Python, and return its exit status, or None if it takes too long."""
        python = python or sys.executable
        variables = {**os.environ, **_variables_for(python, pip_libraries), **variables, "ORT_DISABLE_TELEMETRY": "1"}
        null, deadline = subprocess.DEVNULL, time.monotonic() + timeout
        script = subprocess.Popen(
            [python, path], stdin=null, stdout=null, stderr=null, env=variables, start_new_session=True
        )
        try:
            while script.returncode is None and time.monotonic() < deadline:
                self._heartbeat()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    script.wait(0.5)
            return {"status": script.returncode}, b""
        finally:
            if script.returncode is None:
                os.killpg(script.pid, signal.SIGKILL)
                script.wait()

    def find(self, blob: Blob, command: list[str] | None) -> Reply:
        """Look for the ONNX Runtime of an image's command, or else of this Python."""
        search = Search(self._heartbeat)
        if command is None:
            return search.from_python(sys.executable, _isolation()), b""
        return search.from_command(command), b""

    def spawn(self, blob: Blob, pip_libraries: bool, python: str | None, variables: dict[str, str]) -> Reply:
        self.end_child(blob)
        python = python or sys.executable
        self._child = Child(python, {**_variables_for(python, pip_libraries), **variables}, self._heartbeat)
        return {}, b""

    def run_app(self, blob: Blob, pip_libraries: bool, python: str | None, command: str, timeout: float) -> Reply:
        from .app_command import record

        self.end_child(blob)
        python = python or sys.executable
        return record(command, timeout, python, _variables_for(python, pip_libraries), self._heartbeat), b""

    def ask_child(self, blob: Blob, request: Message, timeout: float, pause: bool, keep: bool = False) -> Reply:
        """Pass a request to the child.

        A child that fails is ended, since a CUDA error can spoil its later calls. With `keep`, one that raised is not.
        """
        assert self._child is not None
        reply, data = self._child.ask(request, blob, timeout)
        if "failure" in reply and not (keep and reply["failure"]["kind"] == "raised"):
            self.end_child(blob)
            # ONNX Runtime silently truncates a profile on a full disk, which is no fault of the build.
            if request["op"] == "profile" and not shutil.disk_usage(self._scratch).free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._scratch)
        elif pause:
            self._child.pause()
        return reply, data

    def end_child(self, blob: Blob) -> Reply:
        child, self._child = self._child, None
        if child:
            child.end()
        return {}, b""

    def _heartbeat(self) -> None:
        """Tell the controller that a long request is still in progress, or raise if the controller has gone."""
        # The controller waits for each reply, so stdin can be readable now only because it has closed.
        if select.select([self._channel.read_fd], [], [], 0)[0]:
            raise _ControllerGone
        if time.monotonic() - self._last_beat > HEARTBEAT_SECONDS:
            self._last_beat = time.monotonic()
            try:
                self._channel.send({"heartbeat": True})
            except Closed:
                raise _ControllerGone from None


def _variables_for(python: str, pip_libraries: bool) -> dict[str, str]:
    variables = _isolation() if python == sys.executable else {}
    if pip_libraries and (folders := libraries.pip_folders()):
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))
    return variables


def _isolation() -> dict[str, str]:
    """Return the variables that make a child ignore the target's Python settings, if this Python has -I."""
    if not sys.flags.ignore_environment:
        return {}
    return {**{name: "" for name in os.environ if name.startswith("PYTHON")}, "PYTHONNOUSERSITE": "1"}


def _answer(supervisor: Any, request: Message, blob: Blob) -> Reply:
    try:
        reply: Reply = getattr(supervisor, request.pop("op"))(blob, **request)
        return reply
    except OSError as error:
        return {"os_error": str(error)}, b""


def _exit_on_signal(number: int, frame: object) -> None:
    raise _ControllerGone


def main(scratch: str) -> None:
    channel = Channel(0, os.dup(1))
    os.dup2(2, 1)  # A stray print must not land between frames.
    files.claim(scratch)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    supervisor = Supervisor(channel, scratch)
    endings = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    try:
        with contextlib.suppress(Closed, _ControllerGone):
            for number in endings:
                signal.signal(number, _exit_on_signal)
            channel.send({"scratch": scratch})
            while True:
                channel.send(*_answer(supervisor, *channel.receive()))
    finally:
        for number in endings:
            signal.signal(number, signal.SIG_IGN)
        supervisor.end_child(b"")
