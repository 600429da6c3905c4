"""Run checks in worker processes, so that a crash or a hang costs one check.

A worker is a command that takes the names of checks as its last arguments, and calls `report` as it goes through them.
"""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from select import select
from typing import Any

from gpu_bundle.results import FAILED, MEASURED, NOT_RUN, UNFINISHED, Results

PATIENCE = 90
"""Seconds that a worker may go without a report."""
REASON_LENGTH = 4000
_PIPE = "GPU_BUNDLE_PIPE"


def report(name: str, status: str, reason: str | None = None, **fields: object) -> None:
    """Send a check's status from a worker. A check that is under way is `UNFINISHED`."""
    with open(int(os.environ[_PIPE]), "w", closefd=False) as pipe:
        print(json.dumps({"name": name, "status": status, "reason": reason, **fields}), file=pipe)


def run_checks(
    command: Sequence[str], names: Sequence[str], results: Results, deadline: float, patience: float = PATIENCE
) -> None:
    """Run checks until `time.monotonic` reaches the deadline. When a worker is lost, a new one takes the rest."""
    while (waiting := results.having(NOT_RUN, names)) and time.monotonic() < deadline:
        timed_out, died, output = _run_worker([*command, *waiting], results, deadline, patience)
        lost = results.having(UNFINISHED, waiting)
        if timed_out and time.monotonic() >= deadline:
            status, reason = UNFINISHED, "Its time was up."
        else:
            status = UNFINISHED if timed_out else FAILED
            ending = f"was stopped after {patience:g} s" if timed_out else "ended"
            reason = f"Its process {ending} without a result.\n{output}"
            if results.having(NOT_RUN, waiting) == waiting:  # Another worker wouldn't begin either.
                lost = waiting
            elif timed_out or died:  # A measurement that goes on until the deadline may fail after its first figures.
                lost = lost or results.having(MEASURED, waiting[-1:])
        for name in lost:
            results.update(name, status, reason)


def _run_worker(command: Sequence[str], results: Results, deadline: float, patience: float) -> tuple[bool, bool, str]:
    """Save a worker's reports. Return whether it had to be stopped, whether it died, and the end of what it printed."""
    reading, writing = os.pipe()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        worker = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {_PIPE: str(writing)},
            pass_fds=[writing],
            start_new_session=True,
        )
        os.close(writing)
        timed_out, died, started = False, False, dict[str, float]()
        try:
            for fields in _reports(reading, deadline, patience):
                now, has_result = time.monotonic(), fields["status"] != UNFINISHED
                seconds = now - started.setdefault(fields["name"], now)
                results.update(**fields, seconds=round(seconds, 1) if has_result else None)
                if has_result:
                    print(f"{fields['status']:9}{seconds:6.1f} s  {fields['name']}", flush=True)
            with suppress(subprocess.TimeoutExpired):
                died = worker.wait(2) != 0
        except TimeoutError:
            timed_out = True
        finally:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)  # ortwatch's agents end when their controller does.
            worker.wait()
            os.close(reading)
        log.seek(0)
        return timed_out, died, log.read()[-REASON_LENGTH:]


def _reports(pipe: int, deadline: float, patience: float) -> Iterator[dict[str, Any]]:
    pending = b""
    while (left := deadline - time.monotonic()) > 0 and select([pipe], [], [], min(left, patience))[0]:
        if not (received := os.read(pipe, 1 << 16)):
            return
        *lines, pending = (pending + received).split(b"\n")
        yield from map(json.loads, lines)
    raise TimeoutError
