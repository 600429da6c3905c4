"""Which CPU this is, and whether it is real."""

from __future__ import annotations

import ctypes
import os
import sys

from . import native, procfs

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


def model(root: str = "") -> str | None:
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string").decode(errors="replace") or None
    info = procfs.read(f"{root}/proc/cpuinfo")
    # Some Arm kernels have a model name too, but it is "ARMv8 Processor" for every core.
    cores = dict.fromkeys(zip(procfs.values(info, "CPU implementer"), procfs.values(info, "CPU part")))
    if cores:
        return " + ".join(ARM_CORES.get(core, f"Arm implementer {core[0]} part {core[1]}") for core in cores)
    names = procfs.values(info, "model name") or procfs.values(info, "cpu")
    return " ".join(names[0].split()) if names else None


def allowed() -> list[int]:
    try:
        return sorted(os.sched_getaffinity(0))
    except (AttributeError, OSError):
        return list(range(os.cpu_count() or 0))


def emulated(machine: str, root: str = "") -> bool:
    """Whether qemu-user or Rosetta translates this process, which `uname` says is for `machine`."""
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
    native.call(native.load(None), "sysctlbyname", name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value
