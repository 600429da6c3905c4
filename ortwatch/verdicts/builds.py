"""Tells builds and hardware apart."""

import hashlib
import json

from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Environment

_HOST_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")


def fingerprint(environment: Environment) -> str:
    """The id of a build that is no image: its software, whatever the host and whichever providers are used."""
    variables = {name: value for name, value in environment.variables.items() if name not in _HOST_VARIABLES}
    system = [environment.python, environment.os, environment.libc, environment.machine]
    parts = [environment.onnxruntime, environment.onnxruntime_build, system, environment.packages, variables]
    return "sha256:" + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def hardware(case: Case, environment: Environment) -> str:
    """The kind of hardware whose timings form one series."""
    device = case.options.get("device_id", "0")
    if case.provider in NVIDIA_PROVIDERS and device.isdigit() and int(device) < len(environment.gpus):
        return environment.gpus[int(device)].name
    cpus = min(environment.cpu_quota or len(environment.cpus), len(environment.cpus)) or None
    parts = [environment.cpu or "unknown CPU", cpus and f"{cpus:g} CPUs", environment.emulated and "emulated"]
    return ", ".join(part for part in parts if part)
