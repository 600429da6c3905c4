"""A target that is stopped from outside is told the true cause."""

import os
import secrets
import signal

import pytest

from ortwatch.targets.transport import connection
from ortwatch.targets.transport.connection import Unreachable
from tests.support.cache import output_of


def finding_of(action):
    with pytest.raises(Unreachable) as raised:
        action()
    assert raised.value.finding.code == "target-unreachable"
    assert "Python" not in raised.value.finding.fix
    return raised.value.finding


@pytest.mark.parametrize(
    ("command", "cause"), [("kill", "was killed by SIGKILL (status 137)"), ("pause", "its container was paused")]
)
def test_a_container_that_is_killed_or_paused_is_said_to_be(start, real_engine, ort_image, monkeypatch, command, cause):
    engine = real_engine.name
    label = f"label=ortwatch-test={secrets.token_hex()}"
    agent = start(real_engine.target(ort_image), engine_args=(f"--{label}",)).agent
    output_of(engine, command, output_of(engine, "ps", "--quiet", f"--filter={label}"))
    if command == "pause":
        monkeypatch.setattr(connection, "SILENCE_SECONDS", 0.2)
    assert cause in finding_of(agent.spawn).message
    agent.close()
    assert not output_of(engine, "ps", "--all", "--quiet", f"--filter={label}")


def test_a_container_that_runs_out_of_memory_is_told_to_raise_its_limit(
    start, real_engine, ort_image, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # An older Podman leaves a file named `oom` there.
    agent = start(real_engine.target(ort_image), engine_args=("--memory=100m", "--memory-swap=100m")).agent
    agent.end_child()
    finding = finding_of(lambda: agent.upload({"large.onnx": [bytes(1 << 22)] * 50}))
    assert "ran out of memory" in finding.message
    assert "--memory" in finding.fix


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "killed by SIGKILL"), (signal.SIGTERM, "ended")])
def test_an_agent_that_is_lost_after_it_started_is_not_asked_for_another_python(start, cpu_python, number, cause):
    started = start(f"python:{cpu_python}")
    os.kill(int(started.read("/proc/self/stat").split()[0]), number)
    assert cause in finding_of(started.agent.spawn).message
