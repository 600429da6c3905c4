"""Programs that prepare a target, which an interrupt must end though another thread waits for them."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

_running: set[subprocess.Popen[bytes]] = set()


def run_child(
    command: Sequence[str | Path], stdin: IO[bytes] | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """As `subprocess.run`, with both streams captured."""
    pipes = subprocess.PIPE
    with subprocess.Popen(command, stdin=stdin or subprocess.DEVNULL, stdout=pipes, stderr=pipes) as child:
        _running.add(child)
        try:
            stdout, stderr = child.communicate(timeout=seconds)
        except BaseException:
            child.kill()
            raise
        finally:
            _running.discard(child)
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)


def end_children() -> None:
    for child in list(_running):
        child.terminate()
