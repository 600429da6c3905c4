"""List the libraries and packages that this process has loaded, and the NVIDIA libraries that pip installed."""

from __future__ import annotations

import ctypes
import glob
import os
import re
import sys
from typing import Any, Collection

from . import procfs

# The NVIDIA libraries that this process really loaded, and those that pip installed for it.

# auditwheel adds a hash to the name of a library that it bundles. NVML is left out, as it is the agent that loads it.
NVIDIA_LIBRARY = re.compile(
    r"(?P<name>lib(cuda|cudart|cudla|cublas(Lt)?|cudnn\w*|cufftw?|curand|cusolver|cusparse(Lt)?|cupti|nccl"
    r"|nvrtc(-builtins)?|nvJitLink|nvinfer\w*|nvonnxparser|nvidia-ptxjitcompiler))"
    r"(-[0-9a-f]{8})?\.so(\.(?P<version>\d+(\.\d+)*))?"
)


def loaded() -> dict[str, Any]:
    """Call this after the first inference: cuDNN may load only then, and asking its version can load part of it."""
    matches = ((NVIDIA_LIBRARY.fullmatch(os.path.basename(path)), path) for path in procfs.mapped_files())
    paths = dict(sorted((match["name"], path) for match, path in matches if match))
    return {
        "cuda": _cuda(paths["libcudart"]) if "libcudart" in paths else None,
        "cudnn": _cudnn(paths) if "libcudnn" in paths else None,
        "tensorrt": _tensorrt(paths["libnvinfer"]) if "libnvinfer" in paths else None,
        "libraries": paths,
    }


def pip_folders() -> list[str]:
    """In the order of `sys.path`. NVIDIA's wheels put their libraries where the loader doesn't look."""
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
    # libcudnn hands the question to another library, and aborts the process if it can't find it. So ask that one.
    core = "libcudnn_ops_infer" if version[:1] == ["8"] else "libcudnn_graph"
    beside = os.path.join(os.path.dirname(path), ".".join([core, "so", *version[:1]]))
    library = procfs.load(paths.get(core, beside))
    return _decode(procfs.call(library, "cudnnGetVersion")) or ".".join(version[:3]) or None


def _tensorrt(path: str) -> str | None:
    return _decode(procfs.call(_mapped(path), "getInferLibVersion")) or ".".join(_named_version(path)[:3]) or None


def _decode(number: int | None) -> str | None:
    """The major version counts 1,000 up to cuDNN 8 and TensorRT 8, and 10,000 after them."""
    if number is None or number <= 0:
        return None
    major, rest = divmod(number, 1000 if number < 10000 else 10000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _mapped(path: str) -> ctypes.CDLL | None:
    return procfs.load(path, os.RTLD_NOLOAD)


def _named_version(path: str) -> list[str]:
    return re.findall(r"\d+", path.rpartition(".so")[2])


# List the files that the measuring process has loaded. They are what identifies a build.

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
