"""Our containers: each is labelled, ends with its controller, and is swept up later if even that failed."""

import contextlib
import hashlib
import os
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Sequence

from ortwatch.records.finding import MeasureError
from ortwatch.targets.connection import Connection
from ortwatch.targets.engine import Engine

LABEL = "ortwatch.agent"
STARTING_SECONDS = 3600
_NAME = re.compile(r"ortwatch-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-(?P<time>\d+)-[0-9a-f]+")
# The pause lets a client that was just started create its container.
_WATCH = 'read -r _ || sleep 1; exec "$@"'
_STATE = "{{.State.Status}} {{.State.OOMKilled}} {{.HostConfig.Memory}}"
_KILLED = 137
_PAUSED_FIX = f"Keep whatever pauses containers away from those labelled {LABEL}, and run again."
_MEMORY_FIX = (
    "Raise its limit with --engine-arg=--memory=SIZE, or free memory on its host. Models that ortwatch sends count "
    "towards the limit, unless --engine-arg=--env=ORTWATCH_SCRATCH=/tmp moves them to disk."
)


class Watcher:
    """Removes a container when it is closed. It outlives a killed controller, and does the same then."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, "sh", engine.name, *removal(name)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(b"\n", timeout=60)


class Container(Connection):
    """The agent ends when its stdin closes, but an entry point that hangs before it doesn't, so it needs a watcher."""

    def __init__(self, target: str, engine: Engine, name: str, arguments: Sequence[str]) -> None:
        self._engine, self._container = engine, name
        self._watcher = Watcher(engine, name)
        super().__init__(target, [engine.name, *arguments])

    def close(self) -> None:
        super().close()
        self._watcher.close()

    def _why_stopped(self, status: int | None) -> tuple[str, str] | None:
        answer = ""
        with contextlib.suppress(MeasureError):
            answer = self._engine.ask("container", "inspect", f"--format={_STATE}", self._container, seconds=20).text
        state, out_of_memory, limit = [*answer.split(), "", "", ""][:3]
        if state == "paused":
            self._watcher.close()  # A paused container would ignore every gentler way of ending it.
            return "its container was paused", _PAUSED_FIX
        if status == _KILLED and out_of_memory == "true":
            return "its container ran out of memory", _MEMORY_FIX
        if status == _KILLED and limit.isdigit() and int(limit):  # Podman 4 doesn't always record the kernel's kill.
            cause = f"it was killed by SIGKILL (status {_KILLED}), probably because its container ran out of memory"
            return f"{cause} at the limit of {int(limit) >> 20} MB", _MEMORY_FIX
        return super()._why_stopped(status)


def new_name() -> str:
    """It says whose container it is, since engines don't list labels alike."""
    return f"ortwatch-{_host()}-{os.getpid()}-{int(time.time())}-{secrets.token_hex(3)}"


def removal(*names: str) -> list[str]:
    return ["rm", "--force", "--volumes", *names]


def sweep(engine: Engine) -> None:
    rows = engine.lines("ps", "--all", f"--filter=label={LABEL}", "--format={{.Names}} {{.Status}}")
    if dead := [name for name, _, status in (row.partition(" ") for row in rows) if _is_dead(name, status)]:
        engine.ask(*removal(*dead))


def _is_dead(name: str, status: str) -> bool:
    owner = _NAME.fullmatch(name)
    if owner and owner["host"] == _host():
        return not _is_alive(int(owner["pid"]))
    # Another host's controller may share the engine, and be about to start what it has created.
    return not status.startswith("Up") and (not owner or time.time() - int(owner["time"]) > STARTING_SECONDS)


def _is_alive(pid: int) -> bool:
    try:
        with contextlib.suppress(PermissionError):
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def _host() -> str:
    """Equal for controllers that can see each other's processes."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        parts += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]
