"""Folders in ortwatch's home that uv fills once."""

import fcntl
import shutil
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from ortwatch.records.finding import MeasureError
from ortwatch.records.hiding import hidden_output
from ortwatch.targets.preparing import run_program


class UvFailed(Exception):
    """Its text is what uv said."""


def uv(*arguments: str | Path, quiet: bool = True) -> str:
    """What it said."""
    command = [find_uv_bin(), *["--quiet"] * quiet, "--color=never", *arguments]
    done = run_program(command)
    said = done.stderr.decode(errors="replace")
    if done.returncode:
        raise UvFailed(hidden_output(said.strip())[-1500:])
    return said


def is_filled(folder: Path) -> bool:
    return (folder / ".finished").exists()


def fill_once(folder: Path, fill: Callable[[], None]) -> None:
    """A second run waits for the first. It is filled in place, since an environment holds its own path."""
    if is_filled(folder):
        return
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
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
