"""Describe the CPU, operating system and Python packages of a target, without loading ONNX Runtime or a driver."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from typing import Any, Iterable, Iterator

from . import procfs, variables

# An Arm kernel gives the implementer and part numbers of the MIDR register in place of a name.
# These are the cores of cloud servers, Jetsons and Raspberry Pis. Any other is known by its numbers.
ARM_CORES = {
    ("0x41", "0xd03"): "Cortex-A53",
    ("0x41", "0xd07"): "Cortex-A57",
    ("0x41", "0xd08"): "Cortex-A72",
    ("0x41", "0xd0b"): "Cortex-A76",
    ("0x41", "0xd0c"): "Neoverse-N1",
    ("0x41", "0xd40"): "Neoverse-V1",
    ("0x41", "0xd42"): "Cortex-A78AE",
    ("0x41", "0xd49"): "Neoverse-N2",
    ("0x41", "0xd4f"): "Neoverse-V2",
    ("0x41", "0xd83"): "Neoverse-V3AE",
    ("0x41", "0xd84"): "Neoverse-V3",
    ("0x41", "0xd85"): "Cortex-X925",
    ("0x41", "0xd87"): "Cortex-A725",
    ("0x41", "0xd8e"): "Neoverse-N3",
    ("0x4e", "0x004"): "Carmel",
    ("0xc0", "0xac3"): "Ampere-1",
}

# What pip leaves after a failed uninstall starts with "~", and so doesn't match.
METADATA = re.compile(r"(?P<name>[A-Za-z0-9][\w.-]*?)(-(?P<version>\d[^-]*)(-py\d.*)?)?\.(dist-info|egg-info|egg)")


def describe(root: str = "") -> dict[str, Any]:
    """Return these fields of an environment. `root` is a prefix for `/proc`, `/sys` and `/etc`."""
    system = os.uname()
    return {
        "python": sys.version.split()[0],
        "os": _os(root),
        "libc": _libc(),
        "kernel": system.release,
        "machine": system.machine,
        "emulated": emulated(system.machine, root),
        "cpu": cpu_model(root),
        "cpus": allowed_cpus(),
        "cpu_quota": cpu_quota(root),
        "packages": installed_packages(sys.path),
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


def cpu_quota(root: str = "") -> float | None:
    """Return the tightest limit, in CPUs, on this process's cgroup and on its visible ancestors."""
    limits = (_limit(root + folder) for folder in _cgroup_folders(root))
    return min((limit for limit in limits if limit), default=None)


def throttling(root: str = "") -> tuple[int, int]:
    """Return in how many periods the cgroup with the tightest limit has run, and in how many it used up its quota."""
    limits = [(limit, folder) for folder in _cgroup_folders(root) if (limit := _limit(root + folder))]
    text = procfs.read(f"{root}{min(limits)[1]}/cpu.stat") if limits else ""
    periods, throttled = ("".join(procfs.values(text, key, " ")) for key in ("nr_periods", "nr_throttled"))
    return (int(periods), int(throttled)) if periods.isdecimal() and throttled.isdecimal() else (0, 0)


def _limit(folder: str) -> float | None:
    # Version 2 has one file and says "max" for no limit. Version 1 has two and says -1.
    words = procfs.read(f"{folder}/cpu.max").split()
    words = words or [procfs.read(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")]
    try:
        quota, period = map(int, words)
    except ValueError:
        return None
    return quota / period if quota > 0 and period > 0 else None


def _cgroup_folders(root: str) -> Iterator[str]:
    groups = _groups(root)
    for controller, top, mount_point in _mounts(root):
        yield mount_point
        group = groups.get(controller, "")
        # Without a cgroup namespace a container sees the host's name for its group, and has only that group mounted.
        if f"{group}/".startswith(f"{top}/") and ".." not in group.split("/"):
            folder = mount_point
            for name in filter(None, group[len(top) :].split("/")):
                folder = f"{folder}/{name}"
                yield folder


def _groups(root: str) -> dict[str, str]:
    """Return this process's cgroup for each controller. Version 2's controller has an empty name."""
    rows = (line.split(":", 2) for line in procfs.read(f"{root}/proc/self/cgroup").splitlines())
    return {controller: row[2] for row in rows if len(row) == 3 for controller in row[1].split(",")}


def _mounts(root: str) -> Iterator[tuple[str, str, str]]:
    """Yield the controller, top group and mount point of each hierarchy that can limit CPU time. See proc(5)."""
    for line in procfs.read(f"{root}/proc/self/mountinfo").splitlines():
        before, _, after = line.partition(" - ")
        mount, filesystem = before.split(), after.split()
        if len(mount) < 5 or not filesystem:
            continue
        if filesystem[0] == "cgroup2":
            yield "", mount[3].rstrip("/"), mount[4]
        elif filesystem[0] == "cgroup" and "cpu" in filesystem[-1].split(","):
            yield "cpu", mount[3].rstrip("/"), mount[4]


def cpu_model(root: str = "") -> str | None:
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string").decode(errors="replace") or None
    info = procfs.read(f"{root}/proc/cpuinfo")
    # Some Arm kernels have a model name too, but it is "ARMv8 Processor" for every core.
    cores = dict.fromkeys(zip(procfs.values(info, "CPU implementer"), procfs.values(info, "CPU part")))
    if cores:
        return " + ".join(ARM_CORES.get(core, f"Arm implementer {core[0]} part {core[1]}") for core in cores)
    names = procfs.values(info, "model name") or procfs.values(info, "cpu")
    return " ".join(names[0].split()) if names else None


def allowed_cpus() -> list[int]:
    try:
        return sorted(os.sched_getaffinity(0))
    except (AttributeError, OSError):
        return list(range(os.cpu_count() or 0))


def emulated(machine: str, root: str = "") -> bool:
    """Return whether qemu-user or Rosetta translates this process. `machine` is what `uname` reports."""
    if sys.platform == "darwin":
        return _sysctl("sysctl.proc_translated") == b"\x01"
    info = procfs.read(f"{root}/proc/cpuinfo")
    if "VirtualApple" in procfs.values(info, "vendor_id") or _real_program(root).startswith(("qemu-", "rosetta")):
        return True
    # An emulator that leaves /proc/cpuinfo alone shows the host's architecture there.
    if machine == "x86_64":
        return bool(procfs.values(info, "CPU implementer"))
    return machine.startswith(("aarch64", "arm")) and bool(procfs.values(info, "vendor_id"))


def _real_program(root: str) -> str:
    # QEMU answers for /proc/self/exe with the guest's program, but lets the thread's own link through.
    try:
        return os.path.basename(os.readlink(f"{root}/proc/thread-self/exe"))
    except OSError:
        return ""


def _sysctl(name: str) -> bytes:
    value = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(value) - 1)
    procfs.call(procfs.load(None), "sysctlbyname", name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def installed_packages(folders: Iterable[str]) -> dict[str, str]:
    """Return each package's version by its normalised name. As on import, the first folder that has it wins.

    The names of metadata folders are read, because importlib.metadata is far slower.
    """
    found: dict[str, str] = {}
    for folder in folders:
        for name, version in _packages_in(folder or "."):
            found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), version)
    return dict(sorted(found.items()))


def _packages_in(folder: str) -> Iterator[tuple[str, str]]:
    try:
        paths = [folder] if folder.endswith(".egg") else [f"{folder}/{name}" for name in sorted(os.listdir(folder))]
    except (OSError, ValueError):
        return
    for path in paths:
        match = METADATA.fullmatch(os.path.basename(path))
        version = match and (match["version"] or _stated_version(path))
        if match and version:
            yield match["name"], version


def _stated_version(path: str) -> str | None:
    """Read a version from a package's metadata, since `setup.py develop` and Debian leave it out of the name."""
    text = procfs.read(f"{path}/PKG-INFO") or procfs.read(f"{path}/METADATA") or procfs.read(path)
    return next(iter(procfs.values(text, "Version")), None)
