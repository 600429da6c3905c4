"""Run the programs that prepare a target, and end them with ortwatch."""

import contextlib
import shutil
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
whom=$1; shift
for signal; do
    kill -s "$signal" -- "$whom"
    for _ in 1 2 3 4 5; do kill -s 0 -- "$whom" || exit; sleep 1; done
done
"""
_running: set[subprocess.Popen[bytes]] = set()


@contextlib.contextmanager
def ended_with_us(pid: int, *signals: str) -> Iterator[None]:
    """Signal a process if ortwatch is killed before it can end that process itself.

    The signals go five seconds apart. As for `kill`, a negative `pid` is a process group, and "0" sends nothing.
    """
    nowhere = subprocess.DEVNULL
    command = ["/bin/sh", "-c", _WATCH, "sh", str(pid), *signals]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True) as sh:
        try:
            yield
        finally:
            sh.kill()


def run_program(
    command: Sequence[str | Path], stdin: IO[bytes] | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run a program with both streams captured. `end_programs` can end it from another thread."""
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
