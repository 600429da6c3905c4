"""Real commands under a parent that adopts whatever they leave running, with a home and a TMPDIR of their own."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import pytest

from tests.support.cache import output_of, program
from tests.support.command import ORTWATCH, Outcome
from tests.support.formats import nightly_suite

PATIENCE = 120
"""Seconds. It is for a hang, and far above what a busy machine needs."""

# It notes the command's id and then its exit code, and ends when the last descendant has. 36 makes it their reaper.
_PARENT = """
import ctypes, os, signal, sys
notes = int(sys.argv[1])
os.set_inheritable(notes, False)
assert ctypes.CDLL(None).prctl(36, ctypes.c_ulong(1)) == 0
command = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ, setsid=True, setsigdef=[signal.SIGINT])
os.write(notes, b"%d\\n" % command)
try:
    while True:
        pid, status = os.wait()
        if pid == command:
            os.write(notes, b"%d\\n" % os.waitstatus_to_exitcode(status))
except ChildProcessError:
    pass
"""


class Started:
    def __init__(self, command, variables, logs):
        self.stdout, self.stderr = logs.with_suffix(".out"), logs.with_suffix(".err")
        read, write = os.pipe()
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self._parent = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _PARENT, str(write), *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[write],
                env=variables,
            )
        os.close(write)
        self._notes = os.fdopen(read, "rb", buffering=0)
        self.pid = int(self._notes.readline())

    def ends_within(self, seconds):
        return bool(select.select([self._notes], [], [], seconds)[0])

    def wait_until(self, condition):
        """Or until it has ended."""
        deadline = time.monotonic() + PATIENCE
        while not condition() and not self.ends_within(0.002):
            assert time.monotonic() < deadline, self.stderr.read_text()

    def is_listening(self):
        """Whether Python has started and reached our first lines, which take SIGTERM."""
        with suppress(OSError):
            caught = Path(f"/proc/{self.pid}/status").read_text().partition("SigCgt:")[2].split()[0]
            return int(caught, 16) >> (signal.SIGTERM - 1) & 1
        return False

    def send(self, number):
        """Ctrl-C goes to the whole group, as from a terminal."""
        with suppress(ProcessLookupError):
            if not self.ends_within(0):
                (os.killpg if number == signal.SIGINT else os.kill)(self.pid, number)

    def outcome(self):
        """Once it and all that it started have ended."""
        assert self.ends_within(PATIENCE), f"It hangs.\n{self.stderr.read_text()}"
        code = int(self._notes.readline())
        assert self.ends_within(PATIENCE), [Path(f"/proc/{pid}/cmdline").read_text() for pid in self._adopted()]
        outcome = Outcome(code, self.stdout.read_text(), self.stderr.read_text())
        assert not any(words in outcome.stderr for words in ("Traceback", "Exception ignored")), outcome.stderr
        return outcome

    def close(self):
        while not self._notes.closed and self._parent.poll() is None:
            for pid in self._adopted():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
        self._notes.close()

    def children(self):
        return _children_of(self.pid)

    def _adopted(self):
        """Its children, as far as they are named in what Linux says of it alone."""
        with suppress(OSError):
            return _children_of(self._parent.pid)
        self._parent.kill()
        return []


def _children_of(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


class Host:
    """`prefix` is a command that every ortwatch is started through."""

    def __init__(self, folder, stack):
        self.folder, self._stack, self._numbers = folder, stack, count()
        self.home, self.tmp, self.prefix = folder / "home", folder / "tmp", []
        self.tmp.mkdir()
        self.suite = nightly_suite(folder)

    @property
    def history(self):
        return self.home / "history.db"

    def start(self, *arguments, command=ORTWATCH, **variables):
        variables = {"ORTWATCH_HOME": self.home, "TMPDIR": self.tmp, "COLUMNS": 100, **variables}
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        started = Started([*self.prefix, *command, *arguments], environment, self.folder / str(next(self._numbers)))
        self._stack.callback(started.close)
        return started

    def ortwatch(self, *arguments, **keywords):
        """With --json. It must leave nothing behind."""
        outcome = self.start(*arguments, "--json", **keywords).outcome()
        assert self.leftovers() == []
        return outcome

    def run(self, *flags, **keywords):
        return self.ortwatch("run", self.suite, "--direct", *flags, **keywords)

    def leftovers(self):
        partial = [path for ending in ("part", "partial", "db-journal") for path in self.home.rglob(f"*.{ending}")]
        return [*self.tmp.iterdir(), *partial]


@pytest.fixture
def host(tmp_path):
    if sys.platform != "linux":
        pytest.skip("needs Linux's namespaces and its adoption of orphans")
    with ExitStack() as stack:
        yield Host(tmp_path, stack)


class Disk:
    """A small tmpfs that only the host's commands see, at `path`. The test reaches it at `outside`."""

    def __init__(self, path, holder, enter):
        self.path, self.outside, self._enter = path, Path(f"/proc/{holder.pid}/root{path}"), enter

    def fill(self, leaving=0):
        room = os.statvfs(self.outside)
        with (self.outside / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, room.f_bfree * room.f_frsize - leaving)

    def free(self):
        (self.outside / "filler").unlink()

    def make_read_only(self):
        output_of(*self._enter, "mount", "-o", "remount,bind,ro", self.path)

    def names(self):
        return sorted(str(path.relative_to(self.outside)) for path in self.outside.rglob("*") if path.is_file())


@pytest.fixture
def disk(host):
    (path := host.folder / "disk").mkdir()
    as_root = ["--user", "--map-root-user"] if os.geteuid() else []
    script = 'mount -t tmpfs -o size=16m tmpfs "$0" && echo mounted && read -r _'
    command = [program("unshare"), *as_root, "--mount", "sh", "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user can't mount a tmpfs in a namespace of their own")
        as_root = ["--user", "--preserve-credentials"] if os.geteuid() else []
        host.prefix = [program("nsenter"), f"--target={holder.pid}", *as_root, "--mount"]
        yield Disk(path, holder, host.prefix)
