"""Say where this process's packages are, so that the controller can keep a copy of its build."""

from __future__ import annotations

import os
import sys
from typing import Iterable

from .frames import Message


def describe(names: Iterable[str]) -> Message:
    """Return the standard library's folder, and the folders or the file of each top-level package among `names`."""
    modules = {name: getattr(sys.modules[name], "__dict__", {}) for name in names if name in sys.modules}
    places = {name: module.get("__path__") or [module.get("__file__")] for name, module in modules.items()}
    return {
        "packages": {name: [path for path in paths if isinstance(path, str)] for name, paths in places.items()},
        "standard_library": os.path.dirname(os.__file__),
    }
