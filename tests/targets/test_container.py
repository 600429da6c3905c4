"""No container outlives its controller."""

import secrets
import subprocess
import sys
import time

import pytest

from ortwatch.targets.container.engine import Engine
from ortwatch.targets.container.launch import LABEL, new_name, sweep
from tests.support.cache import output_of
from tests.support.images import derived_image

CONTROLLER = """
import sys
from ortwatch.records.request import TargetOptions
from ortwatch.targets.kinds import parse_target
agent = parse_target(sys.argv[1], TargetOptions(engine_args=(sys.argv[2],))).start(lambda *_: None)
agent.fresh_child()
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def label():
    return f"ortwatch-test={secrets.token_hex()}"


def containers(engine, label, *flags):
    return output_of(engine, "ps", "--all", f"--filter=label={label}", "--format={{.Names}}", *flags).split()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return met


def controller(target, label):
    command = [sys.executable, "-c", CONTROLLER, target, f"--label={label}"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_container_is_labelled_and_is_gone_when_the_agent_is_closed(start, real_engine, ort_image, label):
    agent = start(real_engine.target(ort_image), engine_args=(f"--label={label}",)).agent
    (name,) = containers(real_engine.name, label)
    assert name in containers(real_engine.name, LABEL)
    agent.close()
    assert containers(real_engine.name, label) == []


def test_killing_the_controller_removes_its_container(real_engine, ort_image, label):
    with controller(real_engine.target(ort_image), label) as process:
        assert process.stdout.readline() == "ready\n"
        assert containers(real_engine.name, label)
        process.kill()
    assert eventually(lambda: not containers(real_engine.name, label))


def test_killing_the_controller_removes_a_container_whose_entry_point_hangs(real_engine, ort_image, label):
    dockerfile = f'FROM {ort_image}\nCOPY wait /tini\nRUN chmod +x /tini\nENTRYPOINT ["/tini"]'
    image = derived_image("hanging", dockerfile, {"wait": "#!/bin/sh\nsleep 600"})
    with controller(real_engine.target(image), label) as process:
        assert eventually(lambda: containers(real_engine.name, label, "--filter=status=running"))
        process.kill()
    assert eventually(lambda: not containers(real_engine.name, label))


def test_dead_containers_are_swept_and_those_of_other_runs_are_not(real_engine, bare_image, label):
    engine, image = real_engine.name, real_engine.image(bare_image)
    orphan = output_of(
        sys.executable, "-c", "from ortwatch.targets.container.launch import new_name; print(new_name())"
    )
    old, recent = (f"ortwatch-00000000-1-{when}-{secrets.token_hex(3)}" for when in (1, int(time.time())))
    ours, stranger = new_name(), f"stranger-{secrets.token_hex(3)}"
    try:
        for name in (orphan, old, recent, ours, stranger):
            labels = [f"--label={each}" for each in ([label] if name == stranger else [label, LABEL])]
            output_of(engine, "create", "--network=none", f"--name={name}", *labels, image, "true")
        sweep(Engine(engine))
        assert set(containers(engine, label)) == {recent, ours, stranger}
    finally:
        output_of(engine, "rm", "--force", *containers(engine, label))
