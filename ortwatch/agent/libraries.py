"""List the libraries that this process has loaded, and find others as the dynamic loader would.

The search only reads files, because loading CUDA's libraries takes seconds and may crash.
"""

from __future__ import annotations

import ctypes
import glob
import os
import re
import struct
import sys
from typing import Any, Collection, Iterable, Mapping, Sequence

from . import elf, procfs
from .frames import Message

# auditwheel adds a hash to the name of a library that it bundles. NVML is left out, as it is the agent that loads it.
NVIDIA_LIBRARY = re.compile(
    r"(?P<name>lib(cuda|cudart|cudla|cublas(Lt)?|cudnn\w*|cufftw?|curand|cusolver|cusparse(Lt)?|cupti|nccl"
    r"|nvrtc(-builtins)?|nvJitLink|nvinfer\w*|nvonnxparser|nvidia-ptxjitcompiler))"
    r"(-[0-9a-f]{8})?\.so(\.(?P<version>\d+(\.\d+)*))?"
)

_DRIVER = re.compile(r"lib(cuda\.|cudadebugger|nvidia-|nvrm_|nvos\.|dxcore|nss_)")
"""Libraries that belong to the host, even when they are mounted into a container."""
_SYSTEM = re.compile(r"ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)[.-]")
_HOOK = re.compile(r"__editable__|_distutils_hack$|_virtualenv$")
"""What installers add to every start of Python. The packages that these lead to count by themselves."""
_OWN_CODE = re.compile(r"(?m)^import[ \t](?!.*(__editable__|_distutils_hack|_virtualenv\b))")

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


def loaded() -> dict[str, Any]:
    """Return the NVIDIA libraries that this process has loaded, and their versions.

    Call this after the first inference: cuDNN may load only then, and asking for its version can load part of it.
    """
    matches = ((NVIDIA_LIBRARY.fullmatch(os.path.basename(path)), path) for path in procfs.mapped_files())
    paths = dict(sorted((match["name"], path) for match, path in matches if match))
    return {
        "cuda": _cuda(paths["libcudart"]) if "libcudart" in paths else None,
        "cudnn": _cudnn(paths) if "libcudnn" in paths else None,
        "tensorrt": _tensorrt(paths["libnvinfer"]) if "libnvinfer" in paths else None,
        "libraries": paths,
    }


def pip_folders() -> list[str]:
    """Return the folders, in the order of `sys.path`, in which NVIDIA's wheels have put libraries."""
    folders = [
        os.path.abspath(folder)
        for entry in sys.path
        for pattern in ("nvidia/*/lib", "tensorrt_libs")
        for folder in sorted(glob.glob(os.path.join(glob.escape(entry), pattern)))
    ]
    return [folder for folder in dict.fromkeys(folders) if glob.glob(os.path.join(glob.escape(folder), "*.so*"))]


def _cuda(path: str) -> str | None:
    number = ctypes.c_int()
    if procfs.call(_mapped(path), "cudaRuntimeGetVersion", ctypes.byref(number)) == 0 and number.value > 0:
        return f"{number.value // 1000}.{number.value % 1000 // 10}"
    version = _named_version(path)
    # Every CUDA 11 has the name libcudart.so.11.0.
    return "11" if version == ["11", "0"] else ".".join(version[:2]) or None


def _cudnn(paths: dict[str, str]) -> str | None:
    path = paths["libcudnn"]
    version = _named_version(path)
    # libcudnn forwards this call to another library, and aborts if that is missing. So call that one directly.
    core = "libcudnn_ops_infer" if version[:1] == ["8"] else "libcudnn_graph"
    beside = os.path.join(os.path.dirname(path), ".".join([core, "so", *version[:1]]))
    library = procfs.load(paths.get(core, beside))
    return _dotted_version(procfs.call(library, "cudnnGetVersion")) or ".".join(version[:3]) or None


def _tensorrt(path: str) -> str | None:
    return (
        _dotted_version(procfs.call(_mapped(path), "getInferLibVersion")) or ".".join(_named_version(path)[:3]) or None
    )


def _dotted_version(number: int | None) -> str | None:
    """Decode a version number. The major version is worth 1,000 up to cuDNN 8 and TensorRT 8, and 10,000 later."""
    if number is None or number <= 0:
        return None
    major, rest = divmod(number, 1000 if number < 10000 else 10000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _mapped(path: str) -> ctypes.CDLL | None:
    return procfs.load(path, os.RTLD_NOLOAD)


def _named_version(path: str) -> list[str]:
    return re.findall(r"\d+", path.rpartition(".so")[2])


def loaded_files(pythons_own: Collection[str] | None) -> dict[str, list[str]]:
    """Return the paths of each loaded Python package and native library, by name. These identify a build.

    When Python only drives the C API, `pythons_own` has the files that it mapped for itself. They are left out,
    except for those that any program would load.
    """
    mapped = [path for path in procfs.mapped_files() if ".so" in os.path.basename(path)]
    if pythons_own is not None:
        preloaded = {os.path.realpath(path) for path in re.split("[: ]", os.environ.get("LD_PRELOAD", ""))}
        mapped = [p for p in mapped if p not in pythons_own or p in preloaded or _SYSTEM.match(os.path.basename(p))]
        return _by_name(mapped)
    modules = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sorted(sys.modules.items())}
    paths = {name: path for name, path in modules.items() if isinstance(path, str)}
    extensions = {os.path.realpath(path) for path in paths.values() if ".so" in path}
    files = {"python": [sys.executable], **_by_name([path for path in mapped if path not in extensions])}
    for name, path in paths.items():
        package = name.partition(".")[0]
        if package == "sitecustomize" or not (package == __package__ or _is_standard(path) or _HOOK.match(package)):
            files.setdefault(package, []).append(path)
    return {**_by_name(_start_up_files()), **files}


def _start_up_files() -> list[str]:
    """Return the .pth files that run code of their own at every start of Python, other than installers' hooks."""
    folders = [folder for folder in dict.fromkeys(sys.path) if re.search(r"(site|dist)-packages/?$", folder)]
    paths = [path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), "*.pth"))]
    return [path for path in paths if _OWN_CODE.search(procfs.read(path))]


def _by_name(libraries: list[str]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for path in sorted(libraries):
        if not _DRIVER.match(os.path.basename(path)):
            files.setdefault(os.path.basename(path), []).append(path)
    return files


def _is_standard(path: str) -> bool:
    """Return whether a module is in the standard library."""
    # Such modules don't identify a build, because the agent decides which are loaded. The interpreter stands for them.
    return path.startswith(os.path.dirname(os.__file__) + "/") and not re.search(r"/(site|dist)-packages/", path)


def loader_path() -> list[str]:
    return list(filter(None, re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))))


def cached(cache: str = "/etc/ld.so.cache") -> list[str]:
    """Return the paths in the loader's cache, preferred copies first. An image may have no ldconfig to ask."""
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
    """Resolves libraries by name as the dynamic loader would, and notes copies that it wouldn't find."""

    def __init__(self, loads_later: Mapping[str, Sequence[str]]) -> None:
        """Read the loader's settings. `loads_later` gives what each library opens without listing it in DT_NEEDED."""
        self._loads_later = loads_later
        self._cached = cached()
        self._defaults = expand(_DEFAULT_FOLDERS)
        # The loader first takes what is in the process, which is how preload_dlls() and `import torch` work.
        self._loaded = {_dynamic(path).soname: path for path in procfs.mapped_files() if ".so" in path}
        # This is how conda's Python finds its environment's libraries.
        self._program_rpath = _dynamic(os.path.realpath(sys.executable)).rpath
        self.libraries: dict[str, Message] = {}
        """For each name, the `path` that it resolves to, what it `needs`, and the folders `elsewhere` that hold it."""

    def needs_of(self, path: str, name: str = "") -> list[str]:
        """Resolve all of a library's dependencies, breadth first as the loader does, and return the direct ones."""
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
        """Add every NVIDIA library in the usual folders, since any of them may be opened later."""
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
        others = [*pip_folders(), *torch, *(f"{prefix}/lib" for prefix in prefixes), *expand(_OTHER_FOLDERS)]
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
    """Return a library's dynamic section, with $ORIGIN replaced by its folder."""
    with elf.mapped(path) as data:
        found = elf.dynamic(data) or elf.Dynamic("", [], [], [])
    rpath, runpath = (
        [re.sub(r"\$\{?ORIGIN\}?", lambda _: os.path.dirname(path), folder) for folder in folders]
        for folders in (found.rpath, found.runpath)
    )
    return found._replace(rpath=rpath, runpath=runpath)


def _is_library(path: str) -> bool:
    """Return whether the loader would take this file."""
    # It skips a 32-bit library, but it stops at an empty file, such as a badly built image has for libcuda.
    if not os.path.isfile(path):
        return False
    with elf.mapped(path) as data:
        return data[:5] != b"\x7fELF\x01"
