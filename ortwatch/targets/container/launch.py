"""Start a supervisor in a container, with one of the image's Pythons if it has any, or else with a portable one.

Each container is labelled and ends with its controller. If even that fails, a later run removes it.
"""

import contextlib
import hashlib
import os
import re
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import basename

from ortwatch.agent.discovery import PYTHON_IS_NAMED
from ortwatch.agent.programs import PYTHON
from ortwatch.records.finding import MeasureError
from ortwatch.records.request import Progress
from ortwatch.targets.container import portable
from ortwatch.targets.container.engine import Engine, Grant, value_of
from ortwatch.targets.container.entry_point import EntryPoint, decide
from ortwatch.targets.container.pythons import with_own_python
from ortwatch.targets.container.stored_image import StoredImage
from ortwatch.targets.transport.connection import ARGUMENTS, Connection, Stopped, Unreachable

LABEL = "ortwatch.agent"
STARTING_SECONDS = 3600
_NAME = re.compile(r"ortwatch-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-(?P<time>\d+)-[0-9a-f]+")
# The pause lets a client that was just started create its container.
_WATCH = 'read -r _ || sleep 1; exec "$@"'
_STATE = "{{.State.Status}} {{.State.OOMKilled}} {{.HostConfig.Memory}}"
_KILLED = 137
_REMOVE = ("rm", "--force", "--volumes")
_USUAL_WEIGHT, _HIGHEST_WEIGHT = 1024, 262144
_PAUSED_FIX = f"Keep whatever pauses containers away from those labelled {LABEL}, and run again."
_MEMORY_FIX = (
    "Raise its limit with --engine-arg=--memory=SIZE, or free memory on its host. Models that ortwatch sends count "
    "towards the limit, unless --engine-arg=--env=ORTWATCH_SCRATCH=/tmp moves them to disk."
)

SCRATCH = "/.ortwatch-scratch"
_READ_SCRIPT = 'head -c 65536 "$(command -v "$1" || echo "$1")"'
_HOST_VARIABLES = {"docker": "DOCKER_HOST", "podman": "CONTAINER_HOST"}
_LOCAL_SOCKET = re.compile(r"(unix://.*)?")


class Watcher:
    """A process that runs a command to clean up when it is closed, or when the controller is killed."""

    def __init__(self, command: Sequence[str]) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(b"\n", timeout=60)


def removal(engine: Engine, container: str) -> list[str]:
    return [engine.name, *_REMOVE, container]


class Container(Connection):
    """A connection to an agent in a container. It has a watcher, since a hung entry point ignores a closed stdin."""

    prompt_seconds = 5  # Podman can drop the last output of an entry point that fails while input is on its way.

    def __init__(self, target: str, engine: Engine, name: str, arguments: Sequence[str], weighted: bool) -> None:
        """`weighted` says that the user has set its CPU weight, which is then left alone."""
        self._engine, self._container, self.engine_name = engine, name, engine.name
        self._weighted, self._is_high = weighted, False
        self._watcher = Watcher(removal(engine, name))
        super().__init__(target, [engine.name, *arguments])

    def close(self) -> None:
        super().close()
        self._watcher.close()

    def set_priority(self, high: bool) -> None:
        """Change the container's CPU weight. An engine that may not do so refuses, which is harmless."""
        if high != self._is_high and not self._weighted:
            self._is_high = high
            self._engine.ask("update", f"--cpu-shares={_HIGHEST_WEIGHT if high else _USUAL_WEIGHT}", self._container)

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
    """Return a container name that identifies its host and process, since engines differ in how they list labels."""
    return f"ortwatch-{_host()}-{os.getpid()}-{int(time.time())}-{secrets.token_hex(3)}"


def sweep(engine: Engine) -> None:
    """Remove the containers that dead controllers have left behind."""
    rows = engine.lines("ps", "--all", f"--filter=label={LABEL}", "--format={{.Names}} {{.Status}}")
    if dead := [name for name, _, status in (row.partition(" ") for row in rows) if _is_dead(name, status)]:
        engine.ask(*_REMOVE, *dead)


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
    """Return an id that is equal for controllers which can see each other's processes."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        parts += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Launch:
    target: str
    engine: Engine
    image: StoredImage
    engine_args: Sequence[str]
    grant: Grant

    def entry_point(self, keep: bool) -> EntryPoint:
        """Split the image's entry point as the user's flags say, or else as `decide` does."""
        words = self.image.entry_point
        if (given := value_of(self.engine_args, "--entrypoint")) is not None:
            return EntryPoint([given] if given else [], words, "overridden: --entrypoint was passed to the engine")
        return decide(words, self._read_script, keep)

    def _read_script(self, path: str) -> str:
        """Return the start of a script in the image. An image with no shell gives an empty string."""
        return self.engine.ask("run", *self.arguments(new_name(), [], ["sh", "-c", _READ_SCRIPT, "sh", path])).text

    def with_python(self, wrappers: list[str], python: str) -> Container:
        return self._start([f"--env={PYTHON_IS_NAMED}=1"], [*wrappers, python, *ARGUMENTS])

    def with_any_python(self, wrappers: list[str], command: list[str], progress: Progress) -> Container:
        named = [word for word in command if PYTHON.fullmatch(basename(word))]
        if container := with_own_python(lambda words: self._start([], [*wrappers, *words]), named):
            return container
        return self._with_portable(wrappers, portable.portable_python(self.image.architecture, progress))

    def _with_portable(self, wrappers: list[str], python: portable.Portable) -> Container:
        command = [*wrappers, *portable.COMMAND]
        try:
            if _LOCAL_SOCKET.fullmatch(os.environ.get(_HOST_VARIABLES[self.engine.name], "")):
                try:
                    return self._start(python.mounts(), command)
                except Stopped:
                    raise
                except Unreachable:
                    pass  # The engine may still be elsewhere: in a VM, behind a context, or outside our own container.
            return self._start([f"--volume={portable.FOLDER}"], command, python)
        except Stopped:
            raise
        except Unreachable as error:
            raise portable.does_not_run(self.target, self.image.architecture, error.printed) from None

    def _start(self, flags: list[str], command: list[str], python: portable.Portable | None = None) -> Container:
        """Start a container and connect to its agent. A portable `python` is copied in first."""
        # Podman looks for its detach keys even in a stream that is no terminal.
        keys = ["--detach-keys="] if self.engine.name == "podman" else []
        weighted = value_of(self.engine_args, "--cpu-shares", "-c") is not None
        while True:
            name = new_name()
            # The container's watcher removes it. Until then the engine can be asked why it ended.
            arguments = self.arguments(name, ["--interactive", "--rm=false", *flags, *self.grant.flags], command)
            try:
                if python is None:
                    return Container(self.target, self.engine, name, ["run", *keys, *arguments], weighted)
                self._create(name, arguments, python)
                start = ["start", *keys, "--attach", "--interactive", name]
                return Container(self.target, self.engine, name, start, weighted)
            except Unreachable as error:
                if keys and "invalid detach keys" in error.printed:  # Its remote client can't turn them off.
                    keys = []
                elif not self.grant.retreat(error.printed):
                    raise

    def _create(self, name: str, arguments: list[str], python: portable.Portable) -> None:
        with tempfile.TemporaryFile() as tar:
            python.write_tar(tar)
            tar.seek(0)
            answer = self.engine.ask("create", *arguments)
            if answer.ok:
                answer = self.engine.ask("cp", "-", f"{name}:{portable.FOLDER}", stdin=tar, seconds=1800)
        if not answer.ok:
            self.engine.ask(*_REMOVE, name)
            raise Unreachable("target-unreachable", "Python couldn't be copied in.", evidence=answer.complaint)

    def arguments(self, name: str, flags: list[str], command: list[str]) -> list[str]:
        """Return the engine's arguments. The user's flags override the defaults, but not what the agent needs."""
        defaults = [
            *([] if value_of(self.engine_args, "--network", "--net") else ["--network=none"]),
            "--log-driver=none",  # or the engine would keep every tensor that passes
            "--rm",
            "--no-healthcheck",
            "--stop-timeout=1",
            f"--tmpfs={SCRATCH}:rw,exec,mode=1777",
            f"--env=ORTWATCH_SCRATCH={SCRATCH}",
        ]
        fixed = ["--pull=never", f"--name={name}", f"--label={LABEL}=1", f"--entrypoint={command[0]}"]
        return [*defaults, *flags, *self.engine_args, *fixed, self.image.id, *command[1:]]
