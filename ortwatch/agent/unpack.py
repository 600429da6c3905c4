"""Install the agent in a target and start it. This file is sent as text, followed by a call to `unpack`."""

from __future__ import annotations

import importlib
import os
import shutil
import sys
import tempfile

PACKAGE = "ortwatch_agent"


def unpack(sources: dict[str, str]) -> None:
    """Write the agent into a scratch folder, run it, and remove the folder."""
    scratch = _make_scratch()
    try:
        os.mkdir(os.path.join(scratch, PACKAGE))
        for name, source in sources.items():
            with open(os.path.join(scratch, PACKAGE, name), "w", encoding="utf-8") as file:
                file.write(source)
        sys.path.append(scratch)
        importlib.import_module(f"{PACKAGE}.supervisor").main(scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _make_scratch() -> str:
    folders = [os.environ.get("ORTWATCH_SCRATCH"), os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"]
    for folder in filter(None, folders):
        try:
            return os.path.abspath(tempfile.mkdtemp(prefix="ortwatch-agent-", dir=folder))
        except OSError:
            continue
    raise OSError("no folder can be written to; set TMPDIR in the target to one that can")
