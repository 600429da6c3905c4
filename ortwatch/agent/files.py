"""Look after the supervisor's scratch folder, and list and hash a model's files just as the controller does."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import Callable, Iterable, Iterator

from .frames import PIECE

_CLAIMED = "claimed"


def claim(scratch: str) -> None:
    """Lock the scratch folder until this process ends, and remove the folders of agents that were killed."""
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(scratch, os.O_RDONLY), fcntl.LOCK_EX)
        os.mkdir(os.path.join(scratch, _CLAIMED))
    for folder in glob.glob(os.path.join(glob.escape(os.path.dirname(scratch)), "ortwatch-agent-*")):
        with contextlib.suppress(OSError):
            _remove_if_abandoned(folder)


def _remove_if_abandoned(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(fd)
        is_new = _CLAIMED not in os.listdir(fd) and time.time() - status.st_mtime < 60  # and so not locked yet
        if status.st_uid == os.getuid() and not is_new:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    finally:
        os.close(fd)


def model_hash(file_hashes: list[str]) -> str:
    """Return a model's hash: its file's SHA-256, or with external data a SHA-256 of all the files' hashes."""
    return file_hashes[0] if len(file_hashes) == 1 else hashlib.sha256("".join(file_hashes).encode()).hexdigest()


def group_hash(file_hashes: Iterable[str]) -> str:
    """Return the short hash that an environment records for a package's files, or a library's."""
    return hashlib.sha256("".join(file_hashes).encode()).hexdigest()[:16]


def file_hash(path: str, heartbeat: Callable[[], None] = lambda: None) -> str:
    digest = hashlib.sha256()
    for piece in pieces_of(path):
        digest.update(piece)
        heartbeat()
    return digest.hexdigest()


def pieces_of(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(PIECE), b"")


def models_in(folder: str) -> list[str]:
    """Return the paths of a folder's NAME.onnx and NAME/model.onnx files."""
    found = [*Path(folder).glob("*.[oO][nN][nN][xX]"), *Path(folder).glob("*/model.onnx")]
    # macOS leaves a "._NAME" file of attributes beside each file that it copies.
    return [str(path) for path in sorted(found) if not path.name.startswith("._") and not path.is_dir()]


def model_files(path: str, external: list[str]) -> dict[str, str]:
    """Return the paths of a model's files by their names in its folder, with the model itself first."""
    names = dict.fromkeys([os.path.basename(path), *map(os.path.normpath, external)])
    return {name: os.path.join(os.path.dirname(path), name) for name in names}
