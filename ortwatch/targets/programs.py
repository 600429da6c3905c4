"""Run the programs that prepare a target, and end them with ortwatch."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from filelock import FileLock
from uv import find_uv_bin

from ortwatch.records.finding import MeasureError
from ortwatch.secrets.hiding import hidden_output

# Nothing is ever written to its stdin, which the kernel closes when we die.
_WATCH = """
read -r _
for signal in 0 TERM KILL; do
    kill -s $signal -- "-$1"
    for _ in 1 2 3 4 5; do kill -s 0 -- "-$1" || exit; sleep 1; done
done
"""
_running: set[subprocess.Popen[bytes]] = set()


@contextlib.contextmanager
def ended_with_us(group: int) -> Iterator[None]:
    """End a process group as `end_group` does, if ortwatch is killed before it can do that itself."""
    nowhere = subprocess.DEVNULL
    command = ["/bin/sh", "-c", _WATCH, "sh", str(group)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True) as sh:
        try:
            yield
        finally:
            sh.kill()


def run_program(
    command: Sequence[str | Path], stdin: IO[bytes] | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run a program with both streams captured. `end_programs` can end it from another thread.

    Ctrl-C doesn't reach it, and it gets a moment to finish: an engine that is cut short leaves temporary files.
    """
    pipes, source = subprocess.PIPE, stdin or subprocess.DEVNULL
    with subprocess.Popen(command, stdin=source, stdout=pipes, stderr=pipes, start_new_session=True) as process:
        _running.add(process)
        try:
            with ended_with_us(process.pid):
                stdout, stderr = process.communicate(timeout=seconds)
        except BaseException:
            end_group(process, patience=1)
            raise
        finally:
            _running.discard(process)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def end_group(process: subprocess.Popen[bytes], patience: float) -> None:
    """Wait for a process to end by itself, then terminate its group, and at last kill it."""
    for number, seconds in ((0, patience), (signal.SIGTERM, 5), (signal.SIGKILL, 5)):
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(seconds)


def end_programs() -> None:
    for process in list(_running):
        process.terminate()


class UvFailed(Exception):
    """A uv command failed. The message is uv's own output."""


def uv(*arguments: str | Path, quiet: bool = True) -> str:
    """Run uv, and return what it wrote to stderr."""
    command = [find_uv_bin(), *["--quiet"] * quiet, "--color=never", *arguments]
    done = run_program(command)
    output = done.stderr.decode(errors="replace")
    if done.returncode:
        raise UvFailed(hidden_output(output.strip())[-1500:])
    return output


def is_filled(folder: Path) -> bool:
    return (folder / ".finished").exists()


def fill_once(folder: Path, fill: Callable[[], None]) -> None:
    """Fill a folder in ortwatch's home, unless that has been done.

    A second run waits for the first. It is filled in place, since an environment holds its own path.
    """
    if is_filled(folder):
        return
    try:
        with FileLock(f"{folder}.lock"):
            if is_filled(folder):
                return
            shutil.rmtree(folder, ignore_errors=True)
            try:
                fill()
            except UvFailed:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            (folder / ".finished").touch()
    except OSError as error:
        message = f"Can't make {folder}: {error.strerror or error}."
        raise MeasureError("target-unreachable", message, "Set ORTWATCH_HOME to a folder with room.") from None
