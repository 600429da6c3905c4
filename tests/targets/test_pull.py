"""A registry's tag is resolved again, and an image built here is never replaced."""

import os
import shutil

import pytest

from ortwatch.records.finding import MeasureError
from ortwatch.records.request import silent
from ortwatch.targets.container.engine import Engine
from ortwatch.targets.container.image import Puller
from ortwatch.targets.container.stored_image import parse
from tests.support.cache import output_of
from tests.support.images import free_port


def resolve(name, policy=None, engine="podman"):
    return Puller(Engine(engine), policy, None).resolve(parse(name), silent)


@pytest.fixture
def name(registry):
    return f"{registry}/app:latest"


@pytest.fixture
def publish(podman, name, new_image):
    """As another host would: only the registry gets the new image."""

    def publish():
        image = new_image(f"localhost/ortwatch-tests/elsewhere:{os.getpid()}")
        output_of(podman, "push", "--quiet", image, name)
        output_of(podman, "rmi", image)
        return image

    return publish


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_a_tag_that_someone_pulled_is_resolved_again(name, docker_client, publish, podman, engine):
    old = publish()
    output_of(podman, "pull", name)
    new = publish()
    assert [resolve(name, policy, engine).image.id for policy in ("never", "missing")] == [old, old]
    resolved = resolve(name, engine=engine)
    assert resolved.image.id == new
    assert resolve(resolved.digest, "never", engine).image.id == new


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_an_image_built_here_is_replaced_only_on_request(name, docker_client, publish, new_image, engine):
    published, built = publish(), new_image(name)
    resolved = resolve(name, engine=engine)
    assert (resolved.image.id, resolved.digest) == (built, None)
    assert [note.code for note in resolved.notes] == ["image-not-pulled"]
    assert resolve(name, "always", engine).image.id == published


def test_a_tag_is_resolved_again_after_the_registry_has_dropped_the_old_image(name, publish, tmp_path):
    old = publish()
    assert resolve(name).image.id == old
    shutil.rmtree(tmp_path / "registry")
    with pytest.raises(MeasureError, match="its copy may be old"):
        resolve(name)
    new = publish()
    assert resolve(name).image.id == new


@pytest.mark.slow
def test_a_registry_that_is_down_is_no_sign_that_an_image_was_built_here(new_image):
    name = f"127.0.0.1:{free_port()}/app:latest"
    copy = new_image(name)
    with pytest.raises(MeasureError, match="can't be reached"):
        resolve(name)
    assert resolve(name, "never").image.id == copy


def test_never_means_never(name, publish):
    publish()
    with pytest.raises(MeasureError, match=f"podman has no image {name}"):
        resolve(name, "never")


def test_a_short_name_of_an_image_built_here_asks_no_registry(new_image):
    name = f"ortwatch-short-{os.getpid()}"
    built = new_image(name)
    for spelling in (name, f"localhost/{name}:latest", built, built[7:19]):
        resolved = resolve(spelling)
        assert (resolved.image.id, resolved.digest, resolved.notes) == (built, None, ())
