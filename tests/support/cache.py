"""Things that are slow to make, kept between test runs. Delete the folder to make them all again."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("ORTWATCH_TEST_CACHE") or Path.home() / ".cache" / "ortwatch-tests").resolve()


def key(*recipe: object) -> str:
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]


@contextmanager
def locked(name: str) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def with_a_second_try(make: Callable[[], object]) -> None:
    """For set-up that downloads."""
    try:
        make()
    except RuntimeError:
        make()


def made_once(kind: str, recipe: object, make: Callable[[Path], object], cache: Path = CACHE) -> Path:
    """The folder that `make` creates for this recipe. It is made in place, since environments hold their own path."""
    folder = cache / f"{kind}-{key(recipe)}"
    finished = folder / ".finished"

    def afresh() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)

    with locked(folder.name):
        if not finished.exists():
            with_a_second_try(afresh)
            finished.write_text(f"{recipe}\n")
    return folder


def program(name: str) -> str:
    return shutil.which(name) or pytest.skip(f"{name} isn't installed")


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()
