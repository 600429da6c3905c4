"""What a diagnosis needs beyond the probe. It starts CUDA, so it is for a child that is thrown away."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import struct
import sys
from typing import Iterable, Mapping, Sequence

from . import elf, libraries, procfs
from .frames import Message
from .libcuda import Cuda, CudaError
from .nvidia import kernel_module_version
from .nvml import Nvml

# Finds libraries as the loader would, and where else they lie. Loading CUDA's would take seconds, or crash.

_SONAME = re.compile(r"lib(cu(?!rl|ps\b)|nv)[\w-]*\.so\.\d+(\.\d)?")
_DEFAULT_FOLDERS = ("/lib/*-linux-gnu", "/usr/lib/*-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")
_OTHER_FOLDERS = (
    *("/usr/local/cuda*/lib", "/usr/local/cuda*/lib64", "/usr/local/cuda*/targets/*/lib", "/usr/local/lib"),
    *("/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", "/usr/lib/*-linux-gnu/nvidia", "/usr/lib/*-linux-gnu/tegra"),
    *("/opt/*/lib", "/opt/*/lib64", "/usr/local/[Tt]ensor*/lib"),
)
# From glibc's dl-cache.h.
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER = struct.Struct("=20xI24x")  # the number of entries
_CACHE_ENTRY = struct.Struct("=8xI12x")  # where its path is, from the header


def loader_path() -> list[str]:
    return list(filter(None, re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))))


def cached(cache: str = "/etc/ld.so.cache") -> list[str]:
    """The paths in the loader's cache, with the copy that it prefers first. An image may have no ldconfig to ask."""
    with elf.mapped(cache) as data:
        start = data.find(_CACHE_MAGIC)
        if start < 0:
            return []
        try:
            (count,) = _CACHE_HEADER.unpack_from(data, start)
            entries = (start + _CACHE_HEADER.size + _CACHE_ENTRY.size * at for at in range(count))
            return [elf.text(data, start + _CACHE_ENTRY.unpack_from(data, entry)[0]) for entry in entries]
        except struct.error:
            return []


def expand(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(os.path.expanduser(pattern)))]


class Loader:
    def __init__(self, loads_later: Mapping[str, Sequence[str]]) -> None:
        """`loads_later` names, for a library, those that it opens by itself and its DT_NEEDED doesn't show."""
        self._loads_later = loads_later
        self._cached = cached()
        self._defaults = expand(_DEFAULT_FOLDERS)
        # The loader first takes what is in the process, which is how preload_dlls() and `import torch` work.
        self._loaded = {_dynamic(path).soname: path for path in procfs.mapped_files() if ".so" in path}
        # This is how conda's Python finds its environment's libraries.
        self._program_rpath = _dynamic(os.path.realpath(sys.executable)).rpath
        self.libraries: dict[str, Message] = {}
        """By name: the `path` that it resolves to, what it `needs`, and the folders `elsewhere` that hold it."""

    def needs_of(self, path: str, name: str = "") -> list[str]:
        """Resolves all that a library needs, breadth first as the loader does, and returns what it names itself."""
        first: Message = {"path": path}
        queue = [(name, first, self._program_rpath)]
        for soname, library, inherited in queue:
            own = _dynamic(library["path"])
            rpath = [*own.rpath, *inherited]
            library["needs"] = [*own.needed, *self._loads_later.get(soname, [])]
            for needed in library["needs"]:
                if not self._is_found(needed) and self._find(needed, [] if own.runpath else rpath, own.runpath):
                    queue.append((needed, self.libraries[needed], rpath))
        return list(first["needs"])

    def add_nvidia_libraries(self, beside: str | None) -> None:
        """Adds each NVIDIA library that lies anywhere, since what is opened later may be any of them."""
        copies = self._nvidia_copies(beside)
        for name in sorted(copies, key=lambda name: name not in self._loads_later):
            if name not in self.libraries and self._find(name, self._program_rpath, []) and name in self._loads_later:
                self.libraries[name]["needs"] = self.needs_of(self.libraries[name]["path"], name)
        for name, folders in copies.items():
            if not self._is_found(name):
                self.libraries[name]["elsewhere"] = folders

    def _nvidia_copies(self, beside: str | None) -> dict[str, list[str]]:
        prefixes = filter(None, [sys.prefix, os.environ.get("CONDA_PREFIX")])
        torch = [os.path.join(entry, "torch", "lib") for entry in sys.path]
        others = [*libraries.pip_folders(), *torch, *(f"{prefix}/lib" for prefix in prefixes), *expand(_OTHER_FOLDERS)]
        searched = [*loader_path(), *filter(None, [beside]), *others, *self._defaults]
        paths = [path for folder in searched for path in glob.glob(os.path.join(glob.escape(folder), "lib[cn][uv]*"))]
        copies: dict[str, list[str]] = {}
        for path in dict.fromkeys([*paths, *self._cached]):
            folder, name = os.path.split(path)
            if _SONAME.fullmatch(name) and _is_library(path):
                copies.setdefault(name, []).append(folder)
        return {**{name: [] for name in self._loaded if _SONAME.fullmatch(name)}, **copies}

    def _is_found(self, name: str) -> bool:
        return bool(self.libraries.get(name, {}).get("path"))

    def _find(self, name: str, before: list[str], after: list[str]) -> bool:
        candidates = [
            self._loaded.get(name, ""),
            *(os.path.join(folder, name) for folder in [*before, *loader_path(), *after]),
            *(path for path in self._cached if path.endswith(f"/{name}")),
            *(os.path.join(folder, name) for folder in self._defaults),
        ]
        path = next(filter(_is_library, candidates), None)
        self.libraries[name] = {"path": path, "real": path and os.path.realpath(path), "needs": [], "elsewhere": []}
        return path is not None


def _dynamic(path: str) -> elf.Dynamic:
    """With $ORIGIN filled in."""
    with elf.mapped(path) as data:
        found = elf.dynamic(data) or elf.Dynamic("", [], [], [])
    rpath, runpath = (
        [re.sub(r"\$\{?ORIGIN\}?", lambda _: os.path.dirname(path), each) for each in folders]
        for folders in (found.rpath, found.runpath)
    )
    return found._replace(rpath=rpath, runpath=runpath)


def _is_library(path: str) -> bool:
    """The loader steps over a 32-bit one. An empty file, as a badly built image has for libcuda, stops it."""
    if not os.path.isfile(path):
        return False
    with elf.mapped(path) as data:
        return data[:5] != b"\x7fELF\x01"


# /dev/nvidiactl is left out: a container that was granted no GPU can have it.
_DEVICES = ("/dev/nvidia[0-9]*", "/dev/dxg", "/dev/nvgpu/igpu*", "/dev/nvhost-gpu")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


def gather(library: str | None, loads_later: Mapping[str, Sequence[str]]) -> Message:
    """`library` is the libonnxruntime.so in use, if the Python package isn't."""
    loader, folder = Loader(loads_later), _runtime_folder(library)
    providers = {
        name: _provider(loader, path)
        for name in ("shared", "cuda", "tensorrt")
        if folder and os.path.isfile(path := os.path.join(folder, f"libonnxruntime_providers_{name}.so"))
    }
    loader.add_nvidia_libraries(folder)
    devices = [path for pattern in _DEVICES for path in sorted(glob.glob(pattern))]
    return {
        "place": _place(),
        "devices": devices,
        "denied": [path for path in devices if not os.access(path, os.R_OK | os.W_OK)],
        "cards": _cards(),
        "tegra": os.path.exists("/etc/nv_tegra_release"),
        "runtime_folder": folder,
        "providers": providers,
        "libraries": loader.libraries,
        **_driver(),
    }


def _runtime_folder(library: str | None) -> str | None:
    if library:
        return os.path.dirname(library)
    spec = importlib.util.find_spec("onnxruntime")
    return next((os.path.join(folder, "capi") for folder in (spec and spec.submodule_search_locations) or []), None)


def _provider(loader: Loader, path: str) -> Message:
    with elf.mapped(path) as data:
        return {"needs": loader.needs_of(path), **elf.gpu_code(data, elf.section(data, ".nv_fatbin"))}


def _place() -> str:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "pod"
    if os.path.exists("/run/.containerenv"):
        return "podman"
    return "docker" if os.path.exists("/.dockerenv") else "host"


def _cards() -> int:
    """The bus shows the host's cards even to a container that wasn't granted one."""
    return sum(
        procfs.read(f"{device}/vendor") == _NVIDIA_VENDOR and procfs.read(f"{device}/class").startswith(_DISPLAY_CLASS)
        for device in glob.glob("/sys/bus/pci/devices/*")
    )


def _driver() -> Message:
    nvml = Nvml()
    facts: Message = {"nvml_error": nvml.error, "nvml_gpus": len(nvml.gpus()), "kernel_module": kernel_module_version()}
    try:
        Cuda().gpus()
    except CudaError as error:
        facts.update(cuda_error=error.code, cuda_failure=str(error))
    return facts
