"""Gather what `doctor` needs to know of a target. This starts CUDA, so run it in a worker that is then discarded."""

from __future__ import annotations

import glob
import importlib.util
import os
from typing import Mapping, Sequence

from . import elf, procfs
from .backend import CUDA, PLUGINS
from .frames import Message
from .libcuda import Cuda, CudaError
from .libraries import Loader
from .nvidia import kernel_module_version
from .nvml import Nvml

# /dev/nvidiactl is left out: a container that was granted no GPU can have it.
_DEVICES = ("/dev/nvidia[0-9]*", "/dev/dxg", "/dev/nvgpu/igpu*", "/dev/nvhost-gpu")
_SIBLINGS = "/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list"
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


def gather(library: str | None, loads_later: Mapping[str, Sequence[str]]) -> Message:
    """Return the evidence. `library` is the libonnxruntime.so in use, or None for the Python package."""
    loader, folder = Loader(loads_later), _runtime_folder(library)
    providers = {
        name: _provider(loader, path)
        for name in ("shared", "cuda", "tensorrt")
        if folder and os.path.isfile(path := os.path.join(folder, f"libonnxruntime_providers_{name}.so"))
    }
    plugin = None if library or "cuda" in providers else _cuda_plugin()
    if plugin:
        providers["cuda"] = {**_provider(loader, plugin), "is_plugin": True}
    loader.add_nvidia_libraries(folder)
    devices = [path for pattern in _DEVICES for path in sorted(glob.glob(pattern))]
    return {
        "place": _place(),
        "devices": devices,
        "denied": [path for path in devices if not os.access(path, os.R_OK | os.W_OK)],
        "cards": _cards(),
        "cores": len({procfs.read(path) for path in glob.glob(_SIBLINGS)}) or None,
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


def _cuda_plugin() -> str | None:
    spec = importlib.util.find_spec(PLUGINS[CUDA])
    for folder in (spec and spec.submodule_search_locations) or []:
        for path in glob.glob(os.path.join(glob.escape(folder), "libonnxruntime_providers_cuda*.so")):
            return path
    return None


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
    """Count NVIDIA's cards on the PCI bus, which shows the host's even to a container that wasn't granted one."""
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
