"""action.yml's own steps, on a real Docker daemon. A stand-in for GitHub's runner runs them and keeps the cache."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml

from tests.flows.test_regressions import suite_in
from tests.support.builds import slower_by
from tests.support.cache import output_of
from tests.support.docker import ROOT, patched_in_docker

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step["id"]: step["run"] for step in ACTION["runs"]["steps"] if "run" in step}
DEFAULTS = {name: each.get("default", "") for name, each in ACTION["inputs"].items()}


@dataclass
class StandInRunner:
    folder: Path
    cache: dict[str, Path] = field(default_factory=dict)

    def step(self, name, event="push", **inputs):
        variables = {
            "INPUTS": json.dumps(DEFAULTS | inputs),
            "RUNNER_TEMP": self.folder,
            "GITHUB_ACTION_PATH": ROOT,
            "GITHUB_OUTPUT": self.folder / "output",
            "GITHUB_STEP_SUMMARY": self.folder / "summary",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_SHA": uuid.uuid4().hex,
            "GITHUB_ACTOR": "the-tests",
        }
        command = ["bash", "-eo", "pipefail", "-c", STEPS[name]]
        return subprocess.run(command, cwd=self.folder, env=os.environ | variables, capture_output=True, text=True)

    def job(self, event, **inputs):
        """Returns the gate's exit code, and all that it printed or put in the summary."""
        for name in ("output", "summary"):
            (self.folder / name).write_text("")
        assert self.step("history", event, **inputs).returncode == 0
        outputs = dict(line.split("=", 1) for line in (self.folder / "output").read_text().splitlines())
        if outputs["key"] in self.cache:
            shutil.copytree(self.cache[outputs["key"]], outputs["folder"])
        done = self.step("gate", event, **inputs)
        saved = shutil.move(outputs["folder"], tempfile.mkdtemp(dir=self.folder))
        if "save=true" in (self.folder / "output").read_text():
            self.cache[outputs["key"]] = saved
        return done.returncode, done.stdout + done.stderr, (self.folder / "summary").read_text()


@pytest.mark.slow
def test_only_accept_makes_a_baseline_and_a_slower_image_fails_after_a_prune(
    docker_daemon, ort_image, keeping, tmp_path
):
    runner, name = StandInRunner(tmp_path), uuid.uuid4().hex
    installed = runner.step("install")
    assert installed.returncode == 0, installed.stderr
    assert not list(tmp_path.glob("ortwatch/lib/*/site-packages/onnxruntime*"))
    ours = {"image": patched_in_docker(name, ort_image, "# The good build."), "suite": str(suite_in(tmp_path))}
    assert runner.job("workflow_dispatch", **ours, accept="true")[0] == 0

    output_of("docker", "image", "prune", "--all", "--force", f"--filter=label=test={name}")
    patched_in_docker(name, ort_image, slower_by(3))
    code, _, summary = runner.job("pull_request", **ours)
    assert (code, "slower" in summary) == (1, True)

    runner.cache.clear()
    code, said, _ = runner.job("push", **ours)
    assert (code, "history was lost" in said, runner.cache) == (3, True, {})


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"suite": "s.toml", "accept": "yes"}, "neither true nor false"),
        ({"trigger": "true", "accept": "true"}, "the worker has the history"),
        ({}, "nothing to measure"),
    ],
)
def test_inputs_that_could_mislead_are_refused(tmp_path, inputs, cause):
    (tmp_path / "ortwatch").symlink_to(sys.prefix)
    done = StandInRunner(tmp_path).step("history", image="app", **inputs)
    assert (done.returncode, cause in done.stderr) == (2, True)
