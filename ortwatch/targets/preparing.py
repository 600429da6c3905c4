"""Programs that prepare a target, which an interrupt must end though another thread waits for them."""

import contextlib
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ortwatch.targets.orphans import ended_with_us

_running: set[subprocess.Popen[bytes]] = set()


def run_program(
    command: Sequence[str | Path], stdin: IO[bytes] | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """As `subprocess.run`, with both streams captured."""
    pipes = subprocess.PIPE
    with subprocess.Popen(command, stdin=stdin or subprocess.DEVNULL, stdout=pipes, stderr=pipes) as process:
        _running.add(process)
        try:
            with ended_with_us(process.pid, "TERM", "KILL"):
                stdout, stderr = process.communicate(timeout=seconds)
        except BaseException:
            process.terminate()  # An engine that is killed outright leaves its build's containers behind.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
            raise
        finally:
            _running.discard(process)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def end_programs() -> None:
    for process in list(_running):
        process.terminate()
