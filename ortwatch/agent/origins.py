"""Say where this process's interpreter and packages are, so that the controller can keep a copy of its build."""

from __future__ import annotations

import os
import sys
from typing import Iterable

from .frames import Message


def describe(names: Iterable[str]) -> Message:
    """Return the interpreter, and the folders or the file of each top-level package among `names`."""
    modules = {name: getattr(sys.modules[name], "__dict__", {}) for name in names if name in sys.modules}
    places = {name: module.get("__path__") or [module.get("__file__")] for name, module in modules.items()}
    is_conda = os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    return {
        "packages": {name: [path for path in paths if isinstance(path, str)] for name, paths in places.items()},
        "python": _base_interpreter(),
        # Only in a conda environment does the interpreter change and vanish along with the packages.
        "standard_library": os.path.dirname(os.__file__) if is_conda else None,
    }


def _base_interpreter() -> str:
    """Return the interpreter that a virtual environment's is a link to, or a copy of."""
    real = os.path.realpath(sys.executable)
    if sys.prefix == sys.base_prefix or not real.startswith(os.path.realpath(sys.prefix) + "/"):
        return real
    return os.path.join(sys.base_prefix, "bin", f"python{sys.version_info[0]}.{sys.version_info[1]}")
