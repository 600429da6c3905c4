"""The part of an environment that can be seen without loading ONNX Runtime or a driver."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import cgroup, packages, processor, procfs, variables


def describe(root: str = "") -> dict[str, Any]:
    """`root` is put before `/proc`, `/sys` and `/etc`."""
    system = os.uname()
    return {
        "python": sys.version.split()[0],
        "os": _os(root),
        "libc": _libc(),
        "kernel": system.release,
        "machine": system.machine,
        "emulated": processor.emulated(system.machine, root),
        "cpu": processor.model(root),
        "cpus": processor.allowed(),
        "cpu_quota": cgroup.cpu_quota(root),
        "packages": packages.installed(sys.path),
        "variables": variables.relevant(os.environ),
    }


def _os(root: str) -> str:
    if sys.platform == "darwin":
        import platform

        return f"macOS {platform.mac_ver()[0]}".strip()
    release = procfs.read(f"{root}/etc/os-release") or procfs.read(f"{root}/usr/lib/os-release")
    names = procfs.values(release, "PRETTY_NAME", "=") or procfs.values(release, "NAME", "=")
    return names[0].strip("\"'") if names else os.uname().sysname


def _libc() -> str | None:
    if any("/ld-musl-" in path for path in procfs.mapped_files()):
        return "musl"
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        return None
