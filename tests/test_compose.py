"""compose.yaml, read by the real Compose and started on a real Docker daemon."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.cache import output_of
from tests.support.command import Outcome
from tests.support.docker import daemon, load, our_image
from tests.support.images import bare_image, derived_image
from tests.support.postgres import postgres_prefix
from tests.support.runtimes import make_conda_prefix

ROOT = Path(__file__).parents[1]
PASSWORDS = {"PREFECT_API_AUTH_STRING": "admin:hunter2", "POSTGRES_PASSWORD": "p@ss/word"}
DASHBOARD = {
    "COMPOSE_PROFILES": "dashboard",
    "ORTWATCH_DASHBOARD_PASSWORD": "third",
    "ORTWATCH_DASHBOARD_URL": "http://a",
}
START_POSTGRES = """#!/bin/sh
set -e
cd /var/lib/postgresql/data
echo "$POSTGRES_PASSWORD" > /tmp/password
initdb --username="$POSTGRES_USER" --pwfile=/tmp/password --auth=scram-sha-256 --encoding=UTF8 --no-locale --no-sync .
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -D . postgres
echo "host all all all scram-sha-256" >> pg_hba.conf
exec postgres -D . --listen_addresses='*' --fsync=off
"""


def compose():
    program = make_conda_prefix("docker-compose=5.5.1") / "bin" / "docker-compose"
    return [program, "--env-file=/dev/null", f"--file={ROOT / 'compose.yaml'}"]


def read(variables):
    return subprocess.run([*compose(), "config", "--format=json"], env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = read(PASSWORDS | DASHBOARD)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("name", PASSWORDS)
def test_no_password_has_a_default(name):
    done = read(PASSWORDS | {name: ""})
    assert done.returncode and name in done.stderr


def test_ports_are_published_on_loopback_only(services):
    ports = {(port["host_ip"], port["target"]) for service in services.values() for port in service.get("ports", [])}
    assert ports == {("127.0.0.1", 4200), ("127.0.0.1", 4300), ("127.0.0.1", 5432)}


def test_the_worker_has_the_passwords_that_the_servers_ask_for(services):
    postgres, server, worker = (services[name]["environment"] for name in ("postgres", "server", "worker"))
    assert server["PREFECT_SERVER_API_AUTH_STRING"] == worker["PREFECT_API_AUTH_STRING"] == "admin:hunter2"
    assert postgres["POSTGRES_PASSWORD"] == worker["PGPASSWORD"] == "p@ss/word"


def test_the_dashboard_reads_the_workers_history_and_is_started_only_on_request(services):
    dashboard, worker = (services[name]["environment"] for name in ("dashboard", "worker"))
    shared = {name: worker[name] for name in ("ORTWATCH_DB", "PGPASSWORD")}
    assert dashboard == shared | {"ORTWATCH_DASHBOARD_PASSWORD": "third"}
    assert worker["ORTWATCH_DASHBOARD_URL"] == "http://a"
    assert set(json.loads(read(PASSWORDS).stdout)["services"]) == {"postgres", "server", "worker"}


def test_nothing_phones_home_or_installs_packages(services):
    for variables in (services[name]["environment"] for name in ("server", "worker")):
        assert (variables["DO_NOT_TRACK"], variables["PREFECT_SERVER_ANALYTICS_ENABLED"]) == ("1", "false")
    started = "prefect worker start --pool ortwatch --type process --install-policy never"
    assert services["worker"]["entrypoint"] == started.split()


def stand_in_for_the_postgres_image():
    """A real PostgreSQL 17 that takes the same variables as the official image, which only a registry has."""
    prefix = postgres_prefix()
    dockerfile = f"""
        FROM {bare_image()}
        COPY prefix {prefix}
        COPY --chmod=755 start /start
        RUN install -d -o nobody -m 700 /var/lib/postgresql/data
        ENV PATH={prefix}/bin:$PATH TZ=GMT
        USER nobody
        CMD ["/start"]
    """
    return derived_image("postgres", dockerfile, {"prefix": prefix, "start": START_POSTGRES})


@pytest.mark.slow
def test_a_flow_runs_through_the_server_and_the_worker_and_is_saved_in_postgres(monkeypatch):
    with daemon(monkeypatch):
        for service in ("server", "worker"):
            output_of("docker", "tag", our_image(), f"ortwatch-{service}")
        output_of("docker", "tag", load(stand_in_for_the_postgres_image()), "postgres:17")
    for name, password in PASSWORDS.items():
        monkeypatch.setenv(name, password)
    in_worker = *compose(), "exec", "-T", "worker"
    with daemon(monkeypatch, own_network=True):
        try:
            output_of(*compose(), "up", "--detach", "--no-build", "--pull=never", "--wait")
            output_of(*in_worker, "prefect", "--no-prompt", "deploy", "--all")
            output_of(*in_worker, "prefect", "deployment", "run", "ortwatch/nightly", "--watch")
            (saved,) = Outcome(0, output_of(*in_worker, "ortwatch", "history", "--json"), "").json["runs"]
            assert (saved["verdict"], saved["suite"]) == ("pass", "demo")
            query = 'PGPASSWORD=$POSTGRES_PASSWORD psql -h 127.0.0.1 -U ortwatch -Atc "SELECT uuid FROM runs"'
            assert output_of(*compose(), "exec", "-T", "postgres", "sh", "-c", query) == saved["uuid"]
        finally:
            print(output_of(*compose(), "logs", "--tail=40"))
            output_of(*compose(), "down", "--volumes", "--timeout=0")
