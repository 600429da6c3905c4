"""compose.yaml, as the real Compose reads it. Nothing here starts it."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.runtimes import make_conda_prefix

ROOT = Path(__file__).parents[1]
PASSWORDS = {"PREFECT_API_AUTH_STRING": "admin:hunter2", "POSTGRES_PASSWORD": "p@ss/word"}


def read(variables):
    compose = make_conda_prefix("docker-compose=5.5.1") / "bin" / "docker-compose"
    command = [compose, "--env-file=/dev/null", f"--file={ROOT / 'compose.yaml'}", "config", "--format=json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = read(PASSWORDS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("name", PASSWORDS)
def test_no_password_has_a_default(name):
    done = read(PASSWORDS | {name: ""})
    assert done.returncode and name in done.stderr


def test_ports_are_published_on_loopback_only(services):
    ports = {(port["host_ip"], port["target"]) for service in services.values() for port in service.get("ports", [])}
    assert ports == {("127.0.0.1", 4200), ("127.0.0.1", 5432)}


def test_the_worker_has_the_passwords_that_the_servers_ask_for(services):
    postgres, server, worker = (services[name]["environment"] for name in ("postgres", "server", "worker"))
    assert server["PREFECT_SERVER_API_AUTH_STRING"] == worker["PREFECT_API_AUTH_STRING"] == "admin:hunter2"
    assert postgres["POSTGRES_PASSWORD"] == worker["PGPASSWORD"] == "p@ss/word"


def test_nothing_phones_home_or_installs_packages(services):
    for variables in (services[name]["environment"] for name in ("server", "worker")):
        assert (variables["DO_NOT_TRACK"], variables["PREFECT_SERVER_ANALYTICS_ENABLED"]) == ("1", "false")
    started = "prefect worker start --pool ortwatch --type process --install-policy never"
    assert services["worker"]["entrypoint"] == started.split()
