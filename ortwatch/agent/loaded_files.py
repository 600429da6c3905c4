"""List the files that the measuring process has loaded. They are what identifies a build."""

from __future__ import annotations

import os
import re
import sys
from typing import Collection

from . import procfs

_DRIVER = re.compile(r"lib(cuda\.|cudadebugger|nvidia-|nvrm_|nvos\.|dxcore|nss_)")
"""These belong to the host, even when they are mounted into a container."""
_SYSTEM = re.compile(r"ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)[.-]")


def loaded_files(visitor: Collection[str] | None) -> dict[str, list[str]]:
    """Return the paths of each loaded Python package and native library, by its name.

    When Python only drives the C API, `visitor` has the files that it mapped for itself. They are left out, except for
    those that any program would load.
    """
    mapped = [path for path in procfs.mapped_files() if ".so" in os.path.basename(path)]
    if visitor is not None:
        preloaded = {os.path.realpath(path) for path in re.split("[: ]", os.environ.get("LD_PRELOAD", ""))}
        mapped = [p for p in mapped if p not in visitor or p in preloaded or _SYSTEM.match(os.path.basename(p))]
        return _by_name(mapped)
    modules = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sorted(sys.modules.items())}
    paths = {name: path for name, path in modules.items() if isinstance(path, str)}
    extensions = {os.path.realpath(path) for path in paths.values()}
    files = {"python": [sys.executable], **_by_name([path for path in mapped if path not in extensions])}
    for name, path in paths.items():
        package = name.partition(".")[0]
        if package == "sitecustomize" or not (package == __package__ or _is_standard(path)):
            files.setdefault(package, []).append(path)
    return files


def _by_name(libraries: list[str]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for path in sorted(libraries):
        if not _DRIVER.match(os.path.basename(path)):
            files.setdefault(os.path.basename(path), []).append(path)
    return files


def _is_standard(path: str) -> bool:
    """The interpreter stands for its standard library, since the agent decides which of its modules get loaded."""
    return path.startswith(os.path.dirname(os.__file__) + "/") and not re.search(r"/(site|dist)-packages/", path)
