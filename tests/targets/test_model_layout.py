"""A model reaches a target laid out as it is here."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from ortwatch.data.model_files import examine_model, local_files
from ortwatch.records.request import TargetOptions, silent
from ortwatch.targets.kinds import parse_target
from tests.support.models import write_linked_model

LAYOUTS = {
    "plain": ("weights", {}),
    "hub cache": ("weights", {"model.onnx": "../../blobs/a", "weights": "../../blobs/b"}),
    "only the weights": ("weights", {"weights": "store/b"}),
    "only the model": ("weights", {"model.onnx": "../../blobs/a"}),
    "a folder of weights": ("data/weights", {"data": "store"}),
    "a folder beside the real model": ("data/weights", {"model.onnx": "../a", "data": "../store"}),
}


@pytest.fixture(scope="module")
def agent():
    with closing(parse_target("local", TargetOptions()).start(silent)) as agent:
        yield agent


def seen_from(model, names):
    folder = Path(model).parent.resolve()
    return {name: os.path.relpath((folder / name).resolve(), folder) for name in names}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("through_a_link", [False, True])
def test_links_end_where_they_do_here_and_the_hash_is_that_of_a_copy(agent, tmp_path, layout, through_a_link):
    location, links = LAYOUTS[layout]
    model = write_linked_model(tmp_path / "snapshots" / "main", links, location)
    if through_a_link:
        (tmp_path / "latest").symlink_to(model.parent)
        model = tmp_path / "latest" / model.name
    sent = agent.send(local_files(str(model)))
    assert sent.path.startswith(agent.scratch)
    assert seen_from(sent.path, sent.files) == seen_from(model, ["model.onnx", location])
    assert sent.hash == examine_model(str(write_linked_model(tmp_path / "copy", {}, location))).hash
