import shlex
from pathlib import Path

import pytest
import yaml

from ortwatch.data import project
from tests.support.command import ortwatch, run
from tests.support.models import write_model

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.slow
def test_init_writes_a_suite_that_runs_and_overwrites_nothing(tmp_path, cpu_python):
    for name in ("a/net.onnx", "b é/net.onnx", "other/model.onnx", ".venv/lib/theirs.onnx"):
        write_model(tmp_path / name)
    (tmp_path / "prefect.yaml").write_text("mine")
    first = ortwatch("init", "--json", f"--target=python:{cpu_python}", cwd=tmp_path).json
    assert (first["written"], first["kept"]) == (["ortwatch.toml", "automations.yaml"], ["prefect.yaml"])
    assert (tmp_path / "prefect.yaml").read_text() == "mine"
    results = run("ortwatch.toml", "--batch=1", cwd=tmp_path).results
    assert [(each["model"], each["provider"]) for each in results] == [
        ("a/net", "cpu"),
        ("b é/net", "cpu"),
        ("other", "cpu"),
    ]
    assert ortwatch("init", "--json", cwd=tmp_path).json["written"] == []


def test_an_images_flags_reach_the_deployments_and_the_suggested_commands(tmp_path):
    (tmp_path / "ortwatch.toml").write_text("")  # With a suite there already, the image isn't started.
    flags = ["--target=docker:team/app:1", "--python=/opt/my env/python", "--keep-entry-point", "--engine-arg=-m=2g"]
    said = ortwatch("init", *flags, cwd=tmp_path).stdout.splitlines()
    assert [shlex.split(line.partition("ortwatch.toml")[2]) for line in said[-2:]] == [flags, flags]
    wanted = {"python": "/opt/my env/python", "keep_entry_point": True, "engine_args": ["-m=2g"]}
    deployments = yaml.safe_load((tmp_path / "prefect.yaml").read_text())["deployments"]
    assert [wanted.items() <= deployment["parameters"].items() for deployment in deployments] == [True, True]


def test_a_secret_in_an_engines_flag_is_not_written_for_prefect(tmp_path):
    write_model(tmp_path / "net.onnx")
    outcome = ortwatch("init", "--target=docker:team/app:1", "--engine-arg=--env=API_TOKEN=hunter2", cwd=tmp_path)
    assert (outcome.code, "hunter2" in outcome.stderr, [path.name for path in tmp_path.iterdir()]) == (
        2,
        False,
        ["net.onnx"],
    )


def test_init_with_no_model_says_so_and_writes_nothing(tmp_path):
    assert (ortwatch("init", cwd=tmp_path).code, list(tmp_path.iterdir())) == (2, [])


def test_our_own_files_are_the_ones_that_init_writes():
    assert (REPOSITORY / "prefect.yaml").read_text() == project.deployments_text("{{ $PWD }}", "demo", "local", "UTC")
    assert (REPOSITORY / "automations.yaml").read_text() == project.from_template("automations.yaml")
