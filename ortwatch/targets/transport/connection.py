"""Turn any Python with stdin and stdout into the agent's supervisor, exchange frames with it, and end it.

`python -c CODE` can't be quoted so that it survives both `kubectl exec` (no shell) and `ssh` (a shell). So Python gets
two bare flags, which make it read stdin line by line. One short line then prints a marker and reads the agent's source.
"""

import contextlib
import errno
import os
import select
import signal
import subprocess
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files

from ortwatch.agent.frames import Blob, Capture, Channel, Closed, Garbled, Message
from ortwatch.records.finding import MeasureError
from ortwatch.secrets.forms import redact
from ortwatch.secrets.hiding import hidden_output
from ortwatch.targets.programs import end_group, ended_with_us

ARGUMENTS = ("-i", "-q")
MARKER = b"<ortwatch-agent-ready>"

# It must parse on any Python 3. It ends with _exit, or Python would go back to its prompt and take frames for code.
_BOOTSTRAP = """
import sys
sys.path[:] = [p for p in sys.path if p]
import os
try:
    if sys.version_info < (3, 8):
        raise OSError("this is Python %d.%d, and ortwatch needs 3.8 or newer" % sys.version_info[:2])
    if os.isatty(0):
        raise OSError("stdin is a terminal; leave out the command's -t")
    import zlib
    os.write(1, {head!r} + {tail!r})
    data = b""
    while len(data) < {size}:
        data += os.read(0, {size} - len(data)) or os._exit(0)
    exec(zlib.decompress(data), dict(__name__="unpack"))
    os._exit(0)
except BaseException as error:
    os.write(2, ("\\n%s: %s\\n" % (type(error).__name__, error)).encode())
finally:
    os._exit(70)
"""

SILENCE_SECONDS = 90
"""A busy supervisor sends a heartbeat every five seconds, so this much silence means a frozen pipe."""
REPLY_SECONDS = 1800
"""The time allowed beyond a request's own limit. It ends a target that keeps talking and never answers."""
MAX_BANNER = 4 << 20
_NOT_INHERITED = (
    "PREFECT_",
    "ORTWATCH_DASHBOARD_PASSWORD",
    "ORTWATCH_DB",
    "ORTWATCH_NOTIFY",
    "PGPASSWORD",
    "PYTHONSTARTUP",
)
_ROOM_FIX = "Give it room in TMPDIR, or set TMPDIR in the target."
_PIPE_FIX = "The target must give Python 3.8 or newer, with stdin and stdout passed through untouched."
_GARBLED_FIX = "Check that nothing else in the target writes to the agent's stdout."
_KILLED_FIX = (
    "Something outside ortwatch killed it. The kernel does that when memory runs out, so check the memory limit and "
    "the kernel's log, and run again."
)
_ENDED_FIX = "Check what stopped the target or cut the connection to it, and run again."
_SILENT_FIX = "Check that the target isn't suspended, swapping or cut off from this machine, and run again."
_STOPPING_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


@cache
def payload() -> bytes:
    modules = (file for file in files("ortwatch.agent").iterdir() if file.name.endswith(".py"))
    sources = {file.name: file.read_text(encoding="utf-8") for file in modules}
    return zlib.compress(f"{sources.pop('unpack.py')}\nunpack({sources!r})".encode(), 1)


def first_line() -> bytes:
    # The marker goes in two halves, so that a command which echoes its input doesn't seem ready.
    code = _BOOTSTRAP.format(head=MARKER[:5], tail=MARKER[5:], size=len(payload()))
    return f"exec({code!r})\n".encode()


class Unreachable(MeasureError):
    """The agent didn't start or was lost. `printed` is the end of its command's output."""

    def __init__(self, code: str, message: str, fix: str | None = None, evidence: str | None = None) -> None:
        super().__init__(code, message, fix, evidence)
        self.printed = evidence or ""


class Stopped(Unreachable):
    """The target was killed or paused from outside, so its Python and its command are not at fault."""


class _TimedOut(Exception):
    """The command took too long. The text completes a sentence that starts with "its command"."""


class Connection:
    prompt_seconds = 0
    """How long to wait for Python's prompt before writing to it."""
    engine_name: str | None = None
    """The container engine that schedules the target, if any."""
    setting_a_variable = "--engine-arg=--env={}"
    """How advice tells the user to set the `NAME=VALUE` that is filled in."""

    def __init__(self, name: str, command: Sequence[str], variables: Mapping[str, str] = os.environ) -> None:
        """Start the supervisor. `command` must start a Python, and must already end in `ARGUMENTS`."""
        self.name = name
        inherited = {key: value for key, value in variables.items() if not key.startswith(_NOT_INHERITED)}
        pipe = subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C doesn't reach it: it cleans up and ends when its stdin closes.
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=inherited, start_new_session=True
            )
        except OSError as error:
            message = f"Can't start {name}: {redact(command[0])}: {error.strerror}."
            raise MeasureError("target-unreachable", message, "Check the target's path or command.") from None
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._streams = self._process.stdin, self._process.stdout, self._process.stderr
        self._channel = Channel(self._process.stdout.fileno(), self._process.stdin.fileno(), self._wait)
        self._stderr = Capture(self._process.stderr.fileno())
        self._banner = b""
        self._deadline = time.monotonic() + REPLY_SECONDS
        self.on_close = contextlib.ExitStack()
        """What is closed once the command has ended."""
        try:
            self.on_close.enter_context(ended_with_us(self._process.pid))
            with self._as_unreachable(started=False):
                self.scratch = self._boot()
        except BaseException:
            self.close()
            raise

    def ask(self, op: str, blob: Blob = b"", **fields: object) -> tuple[Message, bytearray]:
        timeout = fields.get("timeout")
        self._deadline = time.monotonic() + REPLY_SECONDS + (timeout if isinstance(timeout, int | float) else 0)
        with self._as_unreachable(started=True):
            self._channel.send({"op": op, **fields}, blob)
            reply, data = self._channel.receive()
            while "heartbeat" in reply:
                reply, data = self._channel.receive()
        if "os_error" in reply:
            message = f"The agent in {self.name} failed: {reply['os_error']}."
            raise MeasureError("agent-failed", message, _ROOM_FIX)
        return reply, data

    def close(self) -> None:
        stdin, stdout, stderr = self._streams
        stdin.close()
        stdout.close()
        end_group(self._process, patience=10)
        stderr.close()
        self.on_close.close()

    def set_priority(self, high: bool) -> None:
        """Put the target ahead of other work, if that takes more than the worker can do for itself."""

    def _boot(self) -> str:
        self._wait_for_prompt()
        self._channel.write(first_line())
        while MARKER not in self._banner:
            if len(self._banner) > MAX_BANNER:
                raise Garbled(f"{MAX_BANNER >> 20} MB of output and no sign of Python")
            self._banner += self._channel.read_some(1 << 16)
        self._banner = b""
        self._channel.write(payload())
        return str(self._channel.receive()[0].get("scratch"))

    def _wait_for_prompt(self) -> None:
        deadline, stdout = time.monotonic() + self.prompt_seconds, self._channel.read_fd
        while (left := deadline - time.monotonic()) > 0 and len(self._banner) <= MAX_BANNER:
            if stdout in select.select([stdout, *self._stderr.fds], [], [], left)[0]:
                self._banner += self._channel.read_some(1 << 16)
            self._stderr.drain()
            if b">>> " in self._banner or b">>> " in self._stderr.data:
                return

    def _wait(self, fd: int, writing: bool) -> None:
        deadline = min(time.monotonic() + SILENCE_SECONDS, self._deadline)
        to_read, to_write = ([], [fd]) if writing else ([fd], [])
        while (left := deadline - time.monotonic()) > 0:
            readable, writable, _ = select.select(to_read + self._stderr.fds, to_write, [], left)
            if fd in readable or writable:
                return
            self._stderr.drain()
        if deadline == self._deadline:
            raise _TimedOut(f"went on for over {REPLY_SECONDS} s without finishing an answer")
        raise _TimedOut(f"was silent for {SILENCE_SECONDS} s")

    def _why_stopped(self, status: int | None) -> tuple[str, str] | None:
        """Return the cause and the fix if the target was stopped from outside. A running command's status is None."""
        for number in _STOPPING_SIGNALS:
            if status in (-number, 128 + number):  # A shell or an engine reports a signal as 128 more than its number.
                cause = f"it was killed by {number.name} (status {128 + number})"
                return cause, _KILLED_FIX if number == signal.SIGKILL else _ENDED_FIX
        return None

    @contextlib.contextmanager
    def _as_unreachable(self, started: bool) -> Iterator[None]:
        """Turn a closed, garbled or silent pipe into an `Unreachable` error that gives the likely cause."""
        try:
            yield
        except Closed:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            status = self._process.returncode
            cause, fix = "closed its pipe" if status is None else f"ended with status {status}", _ENDED_FIX
        except Garbled as error:
            cause, fix = f"sent {error}", _GARBLED_FIX
        except _TimedOut as error:
            cause, fix = str(error), _SILENT_FIX
        else:
            return
        printed = (self._banner.decode(errors="replace") + self._stderr.take()).replace(">>> ", "").strip()
        if os.strerror(errno.ENOSPC) in printed:
            fix = _ROOM_FIX
        elif not started:
            fix = _PIPE_FIX
        stopped = self._why_stopped(self._process.poll())
        cause, fix = stopped or (f"its command {cause}", fix)
        what = "was lost" if started else "didn't start"
        raise (Stopped if stopped else Unreachable)(
            "target-unreachable",
            f"The agent in {self.name} {what}: {cause}.",
            fix,
            hidden_output(printed)[-1500:] or None,
        )
