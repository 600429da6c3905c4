"""What `trtexec:` names, and what it refuses before anything starts."""

import pytest

from ortwatch import GraphError, load_graph
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request, TargetOptions
from ortwatch.targets.container.trtexec import expand_targets, release_named
from ortwatch.targets.kinds import parse_target
from tests.support.command import ortwatch
from tests.support.models import write_model


def test_a_bare_trtexec_stands_for_six_releases():
    six = [f"trtexec:{release}" for release in ("8.0", "8.2", "8.4", "8.5", "8.6", "10.3")]
    assert expand_targets(["local", "trtexec:", "trtexec:11.0"]) == ["local", *six, "trtexec:11.0"]


@pytest.mark.parametrize(
    ("text", "track", "release"),
    [
        ("trtexec:10.13", "trtexec:10.13", "10.13"),
        ("trtexec:mirror.example/tensorrt:20.11-py3", "trtexec:mirror.example/tensorrt", "7.2"),
        ("trtexec:localhost/app:8.6", "trtexec:app", None),
    ],
)
def test_a_release_is_a_track_and_so_is_an_images_repository(text, track, release):
    assert (parse_target(text, TargetOptions()).track, release_named(text)) == (track, release)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"target": "trtexec:"}, "names no release"),
        ({"target": "trtexec:9.1"}, "Use one of 4.0, 5.0"),
        ({"target": "trtexec:--privileged"}, "doesn't name an image"),
        ({"against": "local"}, "can't take turns"),
        ({"target": "local", "against": "trtexec:8.6"}, "can't take turns"),
        ({"target": "local", "trtexec_args": ("--fp16",)}, "is for trtexec: targets"),
        ({"trtexec_args": ("--workspace", "2000")}, "'2000' follows --"),
        ({"trtexec_args": ("--shapes=x:1x4",)}, "--batch, before the --"),
        ({"providers": ("tensorrt,cuda",)}, "--provider is for ONNX Runtime"),
        ({"threads": 2}, "--threads is for ONNX Runtime"),
        ({"options": TargetOptions(python="python3")}, "starts no Python"),
        ({"suites": ("target:/models/m.onnx",)}, "Copy the model to this machine"),
    ],
)
def test_what_trtexec_cannot_do_is_wrong_input(tmp_path, fields, words):
    request = {"suites": (str(write_model(tmp_path / "m.onnx")),), "target": "trtexec:8.6", **fields}
    with pytest.raises(InputError, match=words):
        Pipeline().run(Request(**request))


def test_what_needs_onnx_runtime_says_so(tmp_path):
    with pytest.raises(GraphError, match="needs a target with ONNX Runtime"):
        load_graph(write_model(tmp_path / "m.onnx"), target="trtexec:8.6")
    doctor = ortwatch("doctor", "--json", "--target", "trtexec:8.6")
    assert (doctor.code, doctor.codes()) == (2, ["bad-target"])


def test_serve_checks_the_flags_before_it_starts(tmp_path):
    served = ortwatch("serve", write_model(tmp_path / "m.onnx"), "--target", "trtexec:8.6", "--", "--onnx=other")
    assert (served.code, "--onnx can't follow" in served.stderr) == (2, True)
