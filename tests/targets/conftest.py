import secrets
import subprocess
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pytest

from ortwatch.records.environment import Build, Environment
from ortwatch.records.measurement import Failure
from ortwatch.records.request import TargetOptions, silent
from ortwatch.targets.kinds import parse_target
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import Agent
from ortwatch.targets.transport.probe import probe
from tests.support.cache import output_of
from tests.support.images import build_image
from tests.support.models import write_model, write_suite


@dataclass
class Started:
    target: Target
    agent: Agent
    environment: Environment
    failure: Failure | None

    @property
    def build(self):
        return Build(self.target.build_id, image=self.target.image)

    def read(self, path):
        return b"".join(self.agent.download(path)).decode()


@pytest.fixture
def start():
    """Starts a target and probes it, which is quicker than a whole run."""
    with ExitStack() as agents:

        def start(target, **options):
            target = parse_target(target, TargetOptions(**options)) if isinstance(target, str) else target
            agent = agents.enter_context(closing(target.start(silent)))
            return Started(target, agent, *probe(agent))

        yield start


@pytest.fixture
def suite(tmp_path):
    write_model(tmp_path / "double.onnx")
    return write_suite(tmp_path / "double.toml", 'batches = [1]\n[[models]]\npath = "double.onnx"')


@pytest.fixture
def portable(portable_python, monkeypatch):
    monkeypatch.setenv("ORTWATCH_PORTABLE_PYTHON", str(portable_python))
    return portable_python


@pytest.fixture
def new_image(podman):
    """Builds an image unlike any other under a name, and returns its id. They are removed after the test."""
    ids = []

    def new_image(name, base="scratch"):
        build_image(name, f"FROM {base}\nCOPY nonce /nonce", {"nonce": secrets.token_hex()})
        ids.append(output_of(podman, "image", "inspect", "--format={{.Id}}", name))
        return f"sha256:{ids[-1]}"

    yield new_image
    subprocess.run([podman, "rmi", "--force", "--ignore", *ids], capture_output=True)
