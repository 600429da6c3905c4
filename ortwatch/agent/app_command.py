"""Run an application's own command with the recorder in each of its Pythons, and collect what they recorded."""

from __future__ import annotations

import glob
import json
import os
import re
import select
import shlex
import tempfile
import time
from typing import Callable, Mapping

from . import procfs
from .frames import Capture, Message
from .process_tree import ProcessTree
from .recorder import MAILBOX, MAILBOX_BYTES, sample_hash
from .variables import relevant

_SHELL = "/bin/sh"
_LOOK_SECONDS = 0.05
_RUNS_PYTHON = re.compile(r"python|uwsgi|gunicorn|celery")
"""The servers embed Python, or give their workers their own name."""
_SITECUSTOMIZE = """
import sys
if sys.version_info >= (3, 8):
    sys.path.append({root!r})
    from {package}.recorder import install
    sys.path.remove({root!r})
    install({site!r})
"""


def record(
    command: str, seconds: float, python: str, variables: Mapping[str, str], heartbeat: Callable[[], None]
) -> Message:
    """Return the command's `status`, which is None if it had to be stopped, its `output` and its `sessions`.

    `unrecorded` says whether one of its processes was seen to load ONNX Runtime without the recorder, or may have.
    `python` is the one that has ONNX Runtime, and comes first on the command's PATH.
    """
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    site = tempfile.mkdtemp(prefix="app-", dir=root)
    os.mkdir(os.path.join(site, "recorded"))
    with open(mailbox := os.path.join(site, "recorded", MAILBOX), "wb") as empty:
        empty.write(b" " * MAILBOX_BYTES)
    with open(os.path.join(site, "sitecustomize.py"), "w", encoding="utf-8") as file:
        file.write(_SITECUSTOMIZE.format(root=root, package=__package__, site=site))
    environment = {**os.environ, **variables, "ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
    for name, first in (("PATH", os.path.dirname(python)), ("PYTHONPATH", site)):
        environment[name] = os.pathsep.join(filter(None, [first, environment.get(name)]))
    status, output, unrecorded = _run(command, seconds, environment, heartbeat)
    paths = sorted(glob.glob(os.path.join(glob.escape(site), "recorded", "*.json")))
    sessions = [_read(path, relevant(environment)) for path in paths]
    return {"status": status, "output": output + procfs.read(mailbox), "unrecorded": unrecorded, "sessions": sessions}


def _run(
    command: str, seconds: float, environment: Mapping[str, str], heartbeat: Callable[[], None]
) -> tuple[int | None, str, bool]:
    try:
        tree = ProcessTree([_SHELL, "-c", command] if os.path.exists(_SHELL) else shlex.split(command), environment)
    except (OSError, ValueError) as error:
        return 127, str(error), False
    process, unrecorded = tree.command, False
    assert process.stdout
    with process.stdout:
        capture, deadline, next_look = Capture(process.stdout.fileno()), time.monotonic() + seconds, 0.0
        try:
            while process.poll() is None and time.monotonic() < deadline:
                select.select(capture.fds, [], [], _LOOK_SECONDS)
                capture.drain()
                heartbeat()
                if time.monotonic() >= next_look:
                    # What is read of a process that is ending may be cut short, so it counts only if it is seen twice.
                    unrecorded |= any(_is_unrecorded(pid) and _is_unrecorded(pid) for pid in tree.running())
                    next_look = time.monotonic() + _LOOK_SECONDS
            return process.poll(), capture.take(), unrecorded
        finally:
            tree.end(capture.drain)  # What it started would otherwise run beside the timing.


def _is_unrecorded(pid: int) -> bool:
    """Say whether a process has mapped ONNX Runtime's Python module, and not the recorder's mailbox.

    In a container, even root can't see what another user's process has mapped. Such a Python can't reach the recorder
    either, so it counts.
    """
    if mapped := procfs.read(f"/proc/{pid}/maps"):
        return "onnxruntime_pybind11_state" in mapped and MAILBOX not in mapped
    users = {int(line.split()[1]) for line in procfs.values(procfs.read(f"/proc/{pid}/status"), "Uid")}
    program = os.path.basename(re.split(r"[\0 ]", procfs.read(f"/proc/{pid}/cmdline"))[0])
    return bool(users - {os.geteuid()} and _RUNS_PYTHON.search(program))


def _read(path: str, inherited: Mapping[str, str]) -> Message:
    with open(path) as file:
        session: Message = json.load(file)
    own = {name: value for name, value in session["variables"].items() if inherited.get(name) != value}
    sample, stem = session.pop("sample"), path[: -len("json")]
    if session["path"] and session["copy"] and sample_hash(session["path"]) != sample:
        session["path"] = None
    return {
        **session,
        "variables": {name: value for name, value in own.items() if not name.startswith("PYTHON")},
        "overwritten": bool(sample) and sample_hash(session["path"] or session["copy"]) not in (sample, None),
        "calls": sorted(glob.glob(glob.escape(stem) + "*.calls")),
        **{ending: os.path.exists(stem + ending) for ending in ("called", "raised")},
    }
