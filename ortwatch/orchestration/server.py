"""Run ortwatch's own Prefect server on loopback, for one command or for as long as `serve` lasts.

This module imports no Prefect. The server is a child process, which runs `server_child.py`.
"""

import errno
import fcntl
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ortwatch.orchestration.lock import host_lock
from ortwatch.records.finding import MeasureError, OrtwatchError
from ortwatch.records.home import home, room_in
from ortwatch.records.request import Progress, silent

LOOPBACK = "127.0.0.1"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
START_SECONDS = 300
"""A first start compiles Prefect and migrates its database, perhaps on a busy machine."""
_ROOM = 8 << 20
"""The free bytes needed for the database and its journal. With fewer the server may fail, with no room to say why."""


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    folder: Path
    log: IO[bytes]
    auth: str = field(repr=False)
    """`USER:PASSWORD`."""

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/api"

    def wait_until_ready(self) -> None:
        """Wait until the server answers or dies. Its socket listens from the start, so one request is enough."""
        import httpx

        try:
            httpx.get(f"{self.url}/health", timeout=START_SECONDS, trust_env=False)
        except httpx.RequestError as error:
            self.log.seek(0)
            last_lines = self.log.read().decode(errors="replace").strip().splitlines()[-5:]
            raise MeasureError(
                "prefect-server-failed",
                f"The Prefect server didn't start, with its data in {self.folder}.",
                "Remove that folder, which holds no measurements, or run with --direct.",
                "\n".join(last_lines) or str(error),
            ) from error

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause the server while cases are timed, since its event loop uses the CPU even when idle."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextmanager
def embedded_server(progress: Progress = silent) -> Iterator[Server]:
    """Spawn the server and return at once, so that its start-up overlaps the caller's.

    A home has one server at a time, and other commands wait. So none starts up while another's cases are timed, none
    races on the migrations, and a paused one blocks nobody's writes.
    """
    folder = home() / "prefect"
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if room_in(folder) < _ROOM:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            log = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            lock = stack.enter_context((folder / "server.lock").open("ab"))
            _take(lock, progress)
        except OSError as error:
            raise MeasureError(
                "home-unwritable",
                f"The embedded Prefect server can't keep its data in {folder}: {error.strerror}.",
                "Set ORTWATCH_HOME to a folder that you can write to and that has room, or run with --direct.",
            ) from error
        progress("Starting Prefect", 0, 0)
        auth = f"ortwatch:{secrets.token_urlsafe(32)}"
        listener = socket.create_server((LOOPBACK, 0))
        yield stack.enter_context(spawn_server(listener, folder, log, lock, auth, persistent=False))


def _take(lock: IO[bytes], progress: Progress) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        progress("Waiting for another run to finish", 0, 0)
        fcntl.flock(lock, fcntl.LOCK_EX)


@contextmanager
def spawn_server(
    listener: socket.socket, folder: Path, log: IO[bytes], lock: IO[bytes], auth: str, persistent: bool
) -> Iterator[Server]:
    """Start the server on a listener, which it takes over. A `persistent` one has the UI, schedules and automations."""
    # The user's Prefect settings, in variables or in the working directory, are about some other server.
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("PREFECT_")}
    settings = {
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_API_AUTH_STRING": auth,
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    with listener:
        port = listener.getsockname()[1]
        process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "ortwatch.orchestration.server_child",
                str(listener.fileno()),
                *(["persistent"] if persistent else []),
            ],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=inherited | NO_TELEMETRY | settings,
            pass_fds=[listener.fileno(), lock.fileno()],
            process_group=0,  # Ctrl-C is for the command, which then has an interrupted run to record
        )
    with process:
        try:
            yield Server(process, port, folder, log, auth)
        finally:
            process.kill()  # SQLite keeps whatever was committed, and an orderly exit would only add time.


def password_file() -> Path:
    return home() / "serve" / "password"


@contextmanager
def persistent_server(port: int) -> Iterator[Server]:
    """Run the server of `serve`, with its UI and all services. Its data and password are kept between starts."""
    folder = password_file().parent
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = stack.enter_context((folder / "server.lock").open("ab"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            log = stack.enter_context((folder / "server.log").open("w+b"))
            auth = _password()
            listener = _listen(port)
            (folder / "address").write_text(f"http://{LOOPBACK}:{listener.getsockname()[1]}/api")
        except BlockingIOError:
            message = f"`ortwatch serve` is already running with the home {home()}."
            raise MeasureError("prefect-server-failed", message, "Stop it, or set another ORTWATCH_HOME.") from None
        except OSError as error:
            message = f"The Prefect server can't keep its data in {folder}: {error.strerror}."
            raise MeasureError(
                "home-unwritable", message, "Set ORTWATCH_HOME to a folder that you can write to."
            ) from None
        yield stack.enter_context(spawn_server(listener, folder, log, lock, auth, persistent=True))


@contextmanager
def ending_with(server: Server) -> Iterator[None]:
    """Interrupt the block if the server dies, once any run in progress has been saved."""
    over = threading.Event()

    def watch() -> None:
        while server.process.poll() is None:
            if over.wait(1):
                return
        with suppress(OrtwatchError), host_lock(silent):
            pass
        if not over.is_set():
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        if (status := server.process.poll()) is not None:
            message = f"The Prefect server ended with status {status}, so nothing more would be run."
            fix = f"See {server.folder / 'server.log'}, and start `ortwatch serve` again."
            raise MeasureError("prefect-server-failed", message, fix) from None


def persistent_server_variables() -> dict[str, str] | None:
    """Return Prefect's settings for the server of a `serve` that is running with this home, or None."""
    folder = password_file().parent
    try:
        with (folder / "server.lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        url = (folder / "address").read_text()
        return {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": _password(), "PREFECT_HOME": str(folder / "client")}
    except OSError:
        pass
    return None


def _password() -> str:
    with open(password_file(), "a+", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.seek(0)
        if not (auth := file.read().strip()):
            file.write(auth := f"ortwatch:{secrets.token_urlsafe(32)}")
    return auth


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        message = f"The Prefect server can't listen on port {port}: {os.strerror(error.errno or 0)}."
        fix = "Choose another with --port, or set PREFECT_API_URL to use the server that is there."
        raise MeasureError("prefect-server-failed", message, fix) from None
