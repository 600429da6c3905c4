"""Finds libraries as the loader would, and where else they lie. Loading CUDA's would take seconds, or crash."""

from __future__ import annotations

import glob
import os
import re
import sys
from typing import Iterable, Mapping, Sequence

from . import elf, libraries, procfs
from .frames import Message

_SONAME = re.compile(r"lib(cu(?!rl|ps\b)|nv)[\w-]*\.so\.\d+(\.\d)?")
_DEFAULT_FOLDERS = ("/lib/*-linux-gnu", "/usr/lib/*-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")
_OTHER_FOLDERS = (
    *("/usr/local/cuda*/lib", "/usr/local/cuda*/lib64", "/usr/local/cuda*/targets/*/lib", "/usr/local/lib"),
    *("/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", "/usr/lib/*-linux-gnu/nvidia", "/usr/lib/*-linux-gnu/tegra"),
    *("/opt/*/lib", "/opt/*/lib64", "/usr/local/[Tt]ensor*/lib"),
)


def loader_path() -> list[str]:
    return list(filter(None, re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))))


def cached() -> list[str]:
    """The cache ends in a table of plain paths, so an image needs no ldconfig."""
    return [text for text in procfs.read("/etc/ld.so.cache").split("\0") if text.startswith("/")]


def expand(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(os.path.expanduser(pattern)))]


class Loader:
    def __init__(self, loads_later: Mapping[str, Sequence[str]]) -> None:
        """`loads_later` names, for a library, those that it opens by itself and its DT_NEEDED doesn't show."""
        self._loads_later = loads_later
        self._cached = cached()
        self._defaults = expand(_DEFAULT_FOLDERS)
        # The loader first takes what is in the process, which is how preload_dlls() and `import torch` work.
        self._loaded = procfs.mapped_files()
        self.libraries: dict[str, Message] = {}
        """By name: the `path` that it resolves to, what it `needs`, and the folders `elsewhere` that hold it."""

    def needs_of(self, path: str) -> list[str]:
        """Resolves all that a library needs, breadth first as the loader does, and returns what it names itself."""
        queue = [path]
        answers = [self._resolve_needs(each, queue) for each in queue]
        for library in self.libraries.values():
            if library["path"] in queue:
                library["needs"] = answers[queue.index(library["path"])]
        return answers[0]

    def add_nvidia_libraries(self, beside: str | None) -> None:
        """Adds each NVIDIA library that lies anywhere, since what is opened later may be any of them."""
        prefixes = filter(None, [sys.prefix, os.environ.get("CONDA_PREFIX")])
        torch = [os.path.join(entry, "torch", "lib") for entry in sys.path]
        others = [*libraries.pip_folders(), *torch, *(f"{prefix}/lib" for prefix in prefixes), *expand(_OTHER_FOLDERS)]
        searched = [*loader_path(), *filter(None, [beside]), *others, *self._defaults]
        paths = [path for folder in searched for path in glob.glob(os.path.join(glob.escape(folder), "lib[cn][uv]*"))]
        for path in dict.fromkeys([*paths, *self._cached]):
            name = os.path.basename(path)
            if _SONAME.fullmatch(name) and os.path.isfile(path):
                if name not in self.libraries and self._note(name, [], []) and name.startswith("libcudnn.so"):
                    self.needs_of(self.libraries[name]["path"])
                if not self.libraries[name]["path"]:
                    self.libraries[name]["elsewhere"].append(os.path.dirname(path))

    def _resolve_needs(self, path: str, queue: list[str]) -> list[str]:
        with elf.mapped(path) as data:
            needed, *searched = elf.dynamic(data) or elf.Dynamic([], [], [])
        before, after = (
            [re.sub(r"\$\{?ORIGIN\}?", lambda _: os.path.dirname(path), each) for each in folders]
            for folders in searched
        )
        needed += self._loads_later.get(re.sub(r"(\.so\.\d+).*", r"\1", os.path.basename(path)), [])
        for name in needed:
            if not self.libraries.get(name, {}).get("path") and self._note(name, before, after):
                queue.append(self.libraries[name]["path"])
        return needed

    def _note(self, name: str, before: list[str], after: list[str]) -> bool:
        candidates = [
            *(path for path in self._loaded if re.fullmatch(re.escape(name) + r"(\.\d+)*", os.path.basename(path))),
            *(os.path.join(folder, name) for folder in [*before, *loader_path(), *after]),
            *(path for path in self._cached if os.path.basename(path) == name),
            *(os.path.join(folder, name) for folder in self._defaults),
        ]
        path = next(filter(_is_library, candidates), None)
        self.libraries[name] = {"path": path, "real": path and os.path.realpath(path), "needs": [], "elsewhere": []}
        return path is not None


def _is_library(path: str) -> bool:
    """The loader steps over a 32-bit one. An empty file, as a badly built image has for libcuda, stops it."""
    with elf.mapped(path) as data:
        return os.path.isfile(path) and data[:5] != b"\x7fELF\x01"
