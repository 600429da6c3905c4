"""The Prefect server that `serve` keeps, and how other commands on this machine find it."""

import fcntl
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ortwatch.records.finding import MeasureError, OrtwatchError
from ortwatch.records.home import home
from ortwatch.records.progress import silent
from ortwatch.server import LOOPBACK, Server, spawn_server
from ortwatch.tasks.lock import host_lock


def password_file() -> Path:
    return home() / "serve" / "password"


@contextmanager
def lasting_server(port: int) -> Iterator[Server]:
    """With its UI and all its services. Its data and its password last from one start to the next."""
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
        with spawn_server(listener, folder, log, lock, auth, lasting=True) as server:
            yield server


@contextmanager
def ending_with(server: Server) -> Iterator[None]:
    """Interrupts the block if the server dies, once any run in progress has been saved."""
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


def lasting_server_variables() -> dict[str, str] | None:
    """Prefect's settings for the server of a `serve` that is running with our home."""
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
