"""A pull outlasts a registry that is away for a moment, and doesn't argue with one that says no."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from ortwatch.records.finding import MeasureError
from ortwatch.records.request import silent
from ortwatch.targets.container import engine
from ortwatch.targets.container.engine import Engine
from ortwatch.targets.container.image import Puller
from ortwatch.targets.container.stored_image import parse
from tests.support.cache import output_of, program
from tests.support.images import free_port, is_listening, serving


def resolve(name):
    return Puller(Engine("podman"), None, None).resolve(parse(name), silent)


def test_a_pull_is_tried_again_when_the_registry_was_away(registry, podman, new_image, tmp_path, monkeypatch):
    image = new_image(f"localhost/ortwatch-tests/late:{os.getpid()}")
    output_of(podman, "push", "--quiet", image, f"{registry}/app:latest")
    output_of(podman, "rmi", image)
    port, settings = free_port(), tmp_path / "late.yaml"
    late = f"127.0.0.1:{port}"
    settings.write_text((tmp_path / "registry.yaml").read_text().replace(registry, late))
    trust = Path(os.environ["CONTAINERS_REGISTRIES_CONF"])
    trust.write_text(trust.read_text().replace(registry, late))
    with ExitStack() as servers:
        comes_up = serving([program("docker-registry"), "serve", str(settings)], lambda: is_listening(port))
        monkeypatch.setattr(engine, "sleep", lambda seconds: servers.enter_context(comes_up))
        assert resolve(f"{late}/app:latest").image.id == image


def test_an_image_that_the_registry_lacks_is_asked_for_once(registry, monkeypatch):
    pauses = []
    monkeypatch.setattr(engine, "sleep", pauses.append)
    with pytest.raises(MeasureError, match="can't pull it"):
        resolve(f"{registry}/absent:latest")
    assert pauses == []
