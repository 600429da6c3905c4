"""A real PostgreSQL server on loopback."""

import os
import pwd
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest

from tests.support.cache import CACHE
from tests.support.images import free_port
from tests.support.runtimes import make_conda_prefix

PASSWORD = "hunter2-of-the-history"
OPEN_CACHE = Path("/var/cache/ortwatch-tests")
"""For root, whose home no other user can enter. The programs hold their own path, so a copy would not do."""


def postgres_prefix() -> Path:
    return make_conda_prefix("postgresql=17", cache=OPEN_CACHE if os.geteuid() == 0 else CACHE)


class Postgres:
    def __init__(self, folder: Path, address: str = "127.0.0.1") -> None:
        """Another address is for a test's own network namespace."""
        self._folder, self._address = folder, address
        self._prefix = postgres_prefix()
        self._how = {"cwd": folder, "env": {"TZ": "GMT"}, "stdin": subprocess.DEVNULL}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            self._leave_root()
        options = ["--username=ortwatch", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        subprocess.run([self._prefix / "bin/initdb", *options, "--no-sync", "data"], check=True, **self._how)
        with (folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")
        self.port = free_port()

    def _leave_root(self) -> None:
        """PostgreSQL refuses to run as root."""
        nobody = pwd.getpwnam("nobody")
        for path in (self._folder, self._folder / "password"):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        self._how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def url(self, database: str) -> str:
        return f"postgresql://ortwatch:{PASSWORD}@{self._address}:{self.port}/{database}"

    def new_database(self) -> str:
        """Its URL."""
        name = f"history_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self) -> None:
        listening = [f"--listen_addresses={self._address}", f"--port={self.port}"]
        settings = [*listening, "--unix_socket_directories=", "--fsync=off"]
        with (self._folder / "log").open("a") as log:
            command = [self._prefix / "bin/postgres", "-D", "data", *settings]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._how)
        while self._process.poll() is None:
            try:
                return psycopg.connect(self.url("postgres")).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL didn't start:\n{(self._folder / 'log').read_text()}")

    def stop(self) -> None:
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def ensure_running(self) -> None:
        if self._process.poll() is not None:
            self.start()


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix="ortwatch-postgres-") as folder:  # pytest's own are closed to other users
        server = Postgres(Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture
def postgres_url(postgres: Postgres) -> str:
    """Of an empty database, with its password."""
    postgres.ensure_running()
    return postgres.new_database()
