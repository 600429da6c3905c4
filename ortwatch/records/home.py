"""Where ortwatch keeps its default history and its caches."""

import os
from pathlib import Path


def home() -> Path:
    """`ORTWATCH_HOME`, else the user's data folder. It may not exist yet."""
    if chosen := os.environ.get("ORTWATCH_HOME"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / "ortwatch"
