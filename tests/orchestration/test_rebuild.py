import json
import uuid

import pytest

from ortwatch.orchestration.rebuild import AllowList, apply_event
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.records.request import Request
from ortwatch.targets.container.engine import Engine
from ortwatch.targets.container.stored_image import inspect
from tests.support.images import build_image

DIGEST = "sha256:" + "a" * 64


def applied(payload, target="docker:registry.example/team/app:nightly", allow=()):
    return apply_event(Request(("suite.toml",), target), f"{uuid.uuid4()} {json.dumps(payload)}", allow)


@pytest.mark.parametrize(
    ("target", "pattern", "allowed", "refused"),
    [
        (
            "docker:r.example/team/app:1",
            None,
            "r.example/team/app:2",
            "r.example/team/app-evil r.example.evil.example/team/app team/app "
            "evil.example/r.example/team/app r.example:5000/team/app",
        ),
        (
            "local",
            "r.example/team/*",
            "r.example/team/a r.example/team/a/b:1",
            "r.example/teams/a evil.example/r.example/team/a",
        ),
        ("local", "*.example/app", "r.example/app", "evil.test/r.example/app app"),
        ("local", "*", "app team/app docker.io/library/app", "r.example/app"),
        ("docker:app", None, "app:2 docker.io/library/app", "team/app r.example/app"),
        ("podman:team/app", None, "team/app:2 localhost/team/app", "docker.io/team/app"),
        ("podman:localhost/app", None, "app localhost/app:2", "docker.io/library/app"),
        ("k8s:app", None, "app:2 docker.io/library/app", "team/app r.example/app"),
        ("local", None, "", "app"),
    ],
)
def test_the_allow_list_matches_the_parsed_registry_and_repository(target, pattern, allowed, refused):
    allow_list = AllowList.of(target, [pattern] if pattern else [])
    assert [name for name in [*allowed.split(), *refused.split()] if allow_list.admit(name)] == allowed.split()


def test_a_cluster_runs_an_announced_digest_and_never_an_id():
    image, target = "r.example/app:2", "k8s:r.example/app"
    assert applied({"image": image, "digest": DIGEST}, target).target == f"k8s:r.example/app@{DIGEST}"
    with pytest.raises(MeasureError, match="Push the image"):
        applied({"image": image, "id": DIGEST}, target)


def test_a_short_name_that_is_allowed_as_local_can_never_be_pulled():
    assert applied({"image": "app:2"}, "podman:localhost/app").target == "podman:localhost/app:2"


@pytest.mark.parametrize(
    "image", ["--privileged", "exec:touch x", "python:/usr/bin/python3", "/tmp/app", "app --rm", "a" * 64, ""]
)
def test_an_event_cant_name_a_flag_a_path_an_id_or_another_kind_of_target(image):
    with pytest.raises(InputError, match="may be measured"):
        applied({"image": image}, allow=["*", "*.*/*"])


@pytest.mark.parametrize(
    "payload",
    [{}, [], {"image": "app", "id": "--rm"}, {"image": "app", "digest": "x"}, {"image": "app", "candidate": "no"}],
)
def test_a_malformed_event_is_refused(payload):
    with pytest.raises(InputError, match="The event's"):
        applied(payload, allow=["app"])


def test_an_event_chooses_the_build_and_nothing_else():
    payload = {
        "image": "registry.example/team/app:2",
        "digest": DIGEST,
        "label": "v2",
        "engine_args": ["--privileged"],
        "db": "/x",
    }
    assert applied(payload) == Request(
        ("suite.toml",), f"docker:registry.example/team/app@{DIGEST}", label="v2", track="registry.example/team/app"
    )


def test_an_id_holds_after_its_tag_moves_on_but_cant_stand_for_another_repositorys_image(podman, bare_image):
    tag = f"localhost/ortwatch-tests/{uuid.uuid4().hex}:latest"
    first = inspect(Engine("podman"), build_image(tag, f"FROM {bare_image}\nLABEL test={tag}")).id
    build_image(tag, f"FROM {bare_image}\nLABEL again={tag}")
    try:
        assert applied({"image": tag, "id": first}, f"podman:{tag}").target == f"podman:{first}"
        with pytest.raises(InputError, match="may be measured"):
            applied({"image": tag, "id": inspect(Engine("podman"), bare_image).id}, f"podman:{tag}")
        with pytest.raises(MeasureError, match="doesn't have"):
            applied({"image": tag, "id": DIGEST}, f"podman:{tag}")
    finally:
        Engine("podman").ask("rmi", tag, first)


def test_on_docker_an_id_needs_a_name_in_the_announced_repository(docker_client):
    prefix = f"localhost/ortwatch-tests/{uuid.uuid4().hex}"
    docker, tag, ids = Engine("docker"), f"{prefix}/app:latest", []

    def build(name):
        ids.append(inspect(docker, build_image(name, "FROM scratch\nCOPY nonce /", {"nonce": uuid.uuid4().hex})).id)
        return ids[-1]

    def target(image, id):
        return applied({"image": image, "id": id}, f"docker:{tag}", [f"{prefix}/*"]).target

    try:
        nameless, current, other = build(tag), build(tag), build(f"{prefix}/other:latest")
        assert target(tag, current) == f"docker:{current}"
        with pytest.raises(InputError, match="another repository"):
            target(tag, other)
        with pytest.raises(InputError, match="has no name for it") as refusal:
            target(tag, nameless)
        *_, image, name = refusal.value.finding.fix.partition(" && ")[0].split()
        assert docker.ask("tag", image, name).ok
        assert target(name, nameless) == target(tag, nameless) == f"docker:{nameless}"
    finally:
        Engine("podman").ask("rmi", "--force", *ids)
