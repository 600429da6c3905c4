"""Locate the folder for the default history and the caches, and measure a folder's free space."""

import os
import sys
from pathlib import Path


def home() -> Path:
    """Return `ORTWATCH_HOME`, or else the user's data folder. It may not exist yet."""
    if chosen := os.environ.get("ORTWATCH_HOME"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / "ortwatch"


def room_in(folder: Path) -> int:
    """Return how many bytes this user can still write there, as far as its file system says."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return sys.maxsize
    free = disk.f_bavail if os.geteuid() else disk.f_bfree
    return free * disk.f_frsize if disk.f_blocks else sys.maxsize
