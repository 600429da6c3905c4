"""The installed Python packages, from the names of their metadata folders. importlib.metadata is far slower."""

from __future__ import annotations

import os
import re
from typing import Iterable, Iterator

from . import procfs

# What pip leaves after a failed uninstall starts with "~", and so doesn't match.
METADATA = re.compile(r"(?P<name>[A-Za-z0-9][\w.-]*?)(-(?P<version>\d[^-]*)(-py\d.*)?)?\.(dist-info|egg-info|egg)")


def installed(folders: Iterable[str]) -> dict[str, str]:
    """Normalised name to version. As on import, the first folder that has a package wins."""
    found: dict[str, str] = {}
    for folder in folders:
        for name, version in _in(folder or "."):
            found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), version)
    return dict(sorted(found.items()))


def _in(folder: str) -> Iterator[tuple[str, str]]:
    try:
        paths = [folder] if folder.endswith(".egg") else [f"{folder}/{name}" for name in sorted(os.listdir(folder))]
    except (OSError, ValueError):
        return
    for path in paths:
        match = METADATA.fullmatch(os.path.basename(path))
        version = match and (match["version"] or _stated_version(path))
        if match and version:
            yield match["name"], version


def _stated_version(path: str) -> str | None:
    """`setup.py develop` and Debian leave the version out of the folder's name."""
    text = procfs.read(f"{path}/PKG-INFO") or procfs.read(f"{path}/METADATA") or procfs.read(path)
    return next(iter(procfs.values(text, "Version")), None)
