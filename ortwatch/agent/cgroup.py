"""The CPU limit that a container or a service manager put on this process."""

from __future__ import annotations

from typing import Iterator

from . import procfs


def cpu_quota(root: str = "") -> float | None:
    """The tightest limit, in CPUs, on this process's cgroup and on those above it that can be seen."""
    limits = (_limit(root + folder) for folder in _folders(root))
    return min((limit for limit in limits if limit), default=None)


def _limit(folder: str) -> float | None:
    # Version 2 has one file and says "max" for no limit. Version 1 has two and says -1.
    words = procfs.read(f"{folder}/cpu.max").split()
    words = words or [procfs.read(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")]
    try:
        quota, period = map(int, words)
    except ValueError:
        return None
    return quota / period if quota > 0 and period > 0 else None


def _folders(root: str) -> Iterator[str]:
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
    """This process's cgroup for each controller. Version 2's controller has no name."""
    rows = (line.split(":", 2) for line in procfs.read(f"{root}/proc/self/cgroup").splitlines())
    return {controller: row[2] for row in rows if len(row) == 3 for controller in row[1].split(",")}


def _mounts(root: str) -> Iterator[tuple[str, str, str]]:
    """The controller, topmost group and mount point of each hierarchy that can limit CPU time. See proc(5)."""
    for line in procfs.read(f"{root}/proc/self/mountinfo").splitlines():
        before, _, after = line.partition(" - ")
        mount, filesystem = before.split(), after.split()
        if len(mount) < 5 or not filesystem:
            continue
        if filesystem[0] == "cgroup2":
            yield "", mount[3].rstrip("/"), mount[4]
        elif filesystem[0] == "cgroup" and "cpu" in filesystem[-1].split(","):
            yield "cpu", mount[3].rstrip("/"), mount[4]
