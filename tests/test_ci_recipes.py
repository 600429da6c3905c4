"""Our own CI, and the recipes in docs/ci.md, whose `ortwatch` lines test_docs.py parses."""

import os
import shutil
import subprocess

import yaml

from tests.support.cache import output_of, program
from tests.support.manual import ROOT, Page
from tests.support.runtimes import make_conda_prefix

WORKFLOW = ROOT / ".github" / "workflows" / "ci.yml"
*GITHUB, GITLAB = (block.text for block in Page(ROOT / "docs" / "ci.md").blocks)


def test_the_github_workflows_pass_actionlint_and_the_gitlab_one_is_yaml(tmp_path):
    for folder in (".git", ".github/workflows"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path)
    paths = [tmp_path / f".github/workflows/{number}.yml" for number in range(len(GITHUB))]
    for path, recipe in zip(paths, GITHUB, strict=True):
        path.write_text(recipe.replace("OWNER/ortwatch@main", "./"))  # so that its inputs are checked too
    assert len(paths) == 2
    assert output_of(make_conda_prefix("actionlint=1.7.12") / "bin" / "actionlint", WORKFLOW, *paths) == ""
    assert any("ortwatch run" in line for line in yaml.safe_load(GITLAB)["ortwatch"]["script"])


def test_without_the_test_data_ci_stops_at_once_and_names_the_setting(tmp_path):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["test"]["steps"]
    (fetch,) = (step["run"] for step in steps if "URL" in step.get("env", ()))
    (tmp_path / "dirname").symlink_to(program("dirname"))  # With no other program, neither could install anything.
    variables = {**os.environ, "PATH": str(tmp_path), "URL": "", "ORTWATCH_TEST_DATA": str(tmp_path)}
    for arguments in (["-ec", fetch], [steps[-1]["run"]]):
        done = subprocess.run([program("bash"), *arguments], cwd=ROOT, env=variables, capture_output=True, text=True)
        assert (done.returncode, "ORTWATCH_TEST_DATA" in done.stdout + done.stderr) == (1, True)
