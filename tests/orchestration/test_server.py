import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from ortwatch.orchestration.server import Server, embedded_server
from ortwatch.records.finding import MeasureError
from ortwatch.records.home import home

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes through Linux's interfaces")

COMMAND = """
import sys
from ortwatch.orchestration.server import embedded_server

with embedded_server() as server:
    if sys.argv[1] == "paused":
        server.wait_until_ready()
        with server.paused():
            print(server.process.pid, flush=True)
            input()
    print(server.process.pid, flush=True)
    input()
"""


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A home whose first start was killed half-way, which the first test to use it must recover from."""
    folder = tmp_path_factory.mktemp("home") / "prefect"
    folder.mkdir(mode=0o700)
    (folder / "creating").touch()
    (folder / "prefect.db").write_text("half a database" * 100)
    return folder.parent


@contextmanager
def started() -> Iterator[Server]:
    with embedded_server() as server:
        server.wait_until_ready()
        yield server


@linux_only
def test_the_server_answers_only_to_a_password_that_others_cannot_read(
    shared_home: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("ORTWATCH_HOME", str(shared_home))
    monkeypatch.setenv("PREFECT_SERVER_DATABASE_CONNECTION_URL", "a setting for the user's own server")
    with started() as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        user, password = server.auth.split(":")

        assert client.post("/flows/count").status_code == 401
        assert client.post("/flows/count", auth=(user, "guess")).status_code == 401
        assert client.post("/flows/count", auth=(user, password)).json() == 0
        assert password not in Path(f"/proc/{server.process.pid}/cmdline").read_text()
        assert not any(password.encode() in file.read_bytes() for file in server.folder.iterdir())
    assert server.process.returncode is not None


@linux_only
@pytest.mark.parametrize(("moment", "number"), [("starting", signal.SIGTERM), ("paused", signal.SIGKILL)])
def test_the_server_ends_with_its_command(
    shared_home: Path, monkeypatch: pytest.MonkeyPatch, moment: str, number: int
) -> None:
    monkeypatch.setenv("ORTWATCH_HOME", str(shared_home))
    with subprocess.Popen(
        [sys.executable, "-c", COMMAND, moment], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as command:
        assert command.stdout
        server = os.pidfd_open(int(command.stdout.readline()))
        command.send_signal(number)
        ended, _, _ = select.select([server], [], [], 60)
        os.close(server)

    assert ended


def test_commands_on_one_home_take_turns_and_say_so() -> None:
    waiting = threading.Semaphore(0)
    servers: list[Server] = []
    overlaps: list[Server] = []

    def progress(text: str, done: int, total: int) -> None:
        if text.startswith("Waiting"):
            waiting.release()

    def command() -> None:
        with embedded_server(progress) as server:
            overlaps.extend(other for other in servers if other.process.poll() is None)
            servers.append(server)

    others = [threading.Thread(target=command) for _ in range(7)]
    with embedded_server() as first:
        servers.append(first)
        for thread in others:
            thread.start()
        assert all(waiting.acquire(timeout=60) for _ in others)
    for thread in others:
        thread.join()

    assert overlaps == []
    assert len({server.auth for server in servers}) == 8
    assert first.folder.stat().st_mode & 0o077 == 0


def test_a_home_that_cannot_be_written_is_named_with_the_fix(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "file").touch()  # Permissions wouldn't stop root.
    monkeypatch.setenv("ORTWATCH_HOME", str(tmp_path / "file"))

    with pytest.raises(MeasureError, match=f"{tmp_path}.*Set ORTWATCH_HOME"), embedded_server():
        pass


def test_a_server_that_cannot_start_says_why_and_keeps_its_data() -> None:
    database = home() / "prefect" / "prefect.db"
    database.parent.mkdir(parents=True)
    database.write_text("no database" * 100)

    with pytest.raises(MeasureError, match="--direct") as raised, started():
        pass

    assert "file is not a database" in str(raised.value.finding.evidence)
    assert database.read_text() == "no database" * 100
