"""Tell builds and hardware apart."""

import hashlib
import json
import re

from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Build, Environment

Side = tuple[Build, Environment]
LOADED_ON_USE = ("cuda", "cudnn", "tensorrt")
_HOST_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
_RUNTIME_PACKAGE = re.compile(r"onnxruntime|nvidia|cuda|tensorrt|openvino|numpy|torch")


def fingerprint(environment: Environment) -> str:
    """Return the id of a build that is no image: its variables, and the files that loading ONNX Runtime loads.

    A runtime that won't load is identified by the installed packages.
    """
    parts = [environment.files or environment.packages, _variables(environment)]
    return "sha256:" + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def is_same_build(earlier: Side, now: Side) -> bool:
    """Say whether two runs measured the same software.

    Equal ids aren't enough: they leave out the libraries that are loaded on use, and the flags that start an image.
    """
    (old_build, old), (new_build, new) = earlier, now
    on_both = [(getattr(old, name), getattr(new, name)) for name in LOADED_ON_USE]
    on_both += [(digest, new.files.get(name)) for name, digest in old.files.items()]
    if _variables(old) != _variables(new) or any(one and other and one != other for one, other in on_both):
        return False
    if old.files:
        return old_build.id == new_build.id
    # A history of release 0.1 has no files, and other ids for environments. Its versions are all that it knows.
    same_image = old_build.id == new_build.id or not (old_build.image or new_build.image)
    return same_image and _versions(old) == _versions(new)


def _variables(environment: Environment) -> dict[str, str]:
    return {name: value for name, value in environment.variables.items() if name not in _HOST_VARIABLES}


def _versions(environment: Environment) -> list[object]:
    packages = {name: version for name, version in environment.packages.items() if _RUNTIME_PACKAGE.search(name)}
    system = environment.python, environment.os, environment.libc, environment.machine
    return [environment.onnxruntime, environment.onnxruntime_build, system, packages]


def hardware(case: Case, environment: Environment) -> str:
    """Return the kind of hardware whose timings form one series."""
    device = case.options.get("device_id", "0")
    if case.provider in NVIDIA_PROVIDERS and device.isdigit() and int(device) < len(environment.gpus):
        return environment.gpus[int(device)].name
    cpus = min(environment.cpu_quota or len(environment.cpus), len(environment.cpus)) or None
    parts = [environment.cpu or "unknown CPU", cpus and f"{cpus:g} CPUs", environment.emulated and "emulated"]
    return ", ".join(part for part in parts if part)
