"""A target's spelling is checked before anything starts."""

import pytest

from ortwatch.records.finding import InputError
from ortwatch.records.request import TargetOptions
from ortwatch.targets.kinds import parse_target

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "track"),
    [
        ("docker:app", "app"),
        ("podman:localhost/app:nightly-42", "app"),
        ("docker:docker.io/library/app:1", "app"),
        (f"podman:index.docker.io/library/app:1@{DIGEST}", "app"),
        ("docker:library/app", "app"),
        ("podman:docker.io/team/app", "team/app"),
        ("docker:registry.example:5000/library/app:1", "registry.example:5000/library/app"),
        ("docker:localhost:5000/app", "localhost:5000/app"),
        ("exec:ssh gpu python3", "exec:ssh gpu python3"),
        ("exec:env HF_TOKEN=hunter2 python3", "exec:env HF_TOKEN=*** python3"),
        ("pip:ort --index-url https://me:hunter2@example.org", "pip:ort --index-url https://me:***@example.org"),
    ],
)
def test_the_track_is_an_images_repository_or_the_target_without_its_secrets(text, track):
    assert parse_target(text, TargetOptions()).track == track


@pytest.mark.parametrize(
    "text",
    [
        *("", "app:1", "docker:", "docker:--privileged", "podman:-v", "docker:app --privileged", "docker:App"),
        *("podman:oci-archive:/tmp/app.tar", "docker:app@sha256:1", "pip:", "pip:--python=3.11", "exec: ", "exec:sh '"),
    ],
)
def test_what_is_no_target_is_refused(text):
    with pytest.raises(InputError):
        parse_target(text, TargetOptions())


@pytest.mark.parametrize(
    "options",
    [
        TargetOptions(gpus="first"),
        TargetOptions(engine_args=("alpine",)),
        TargetOptions(engine_args=("--memory=2g", "alpine")),
        TargetOptions(engine_args=("-it",)),
        TargetOptions(engine_args=("--name=mine",)),
    ],
)
def test_flags_that_would_break_the_container_are_refused(options):
    with pytest.raises(InputError):
        parse_target("docker:app", options)


@pytest.mark.parametrize(
    ("text", "options", "flag"),
    [
        ("local", TargetOptions(pull="never"), "--pull"),
        ("pip:onnxruntime", TargetOptions(gpus="all"), "--gpus"),
        ("exec:python3", TargetOptions(python="python3"), "--python"),
        ("python:python3", TargetOptions(keep_entry_point=True), "--keep-entry-point"),
        ("lib:/x", TargetOptions(engine_args=("-e",)), "--engine-arg"),
    ],
)
def test_an_images_flags_are_refused_on_other_targets(text, options, flag):
    with pytest.raises(InputError, match=f"^{flag} is for docker: and podman:"):
        parse_target(text, options)
