import re
import shlex
from pathlib import Path

import yaml

from ortwatch.cli import cli
from tests.support.cache import output_of
from tests.support.runtimes import make_conda_prefix

PAGE = (Path(__file__).parents[1] / "docs" / "ci.md").read_text()
*GITHUB, GITLAB = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


def test_the_github_recipes_pass_actionlint_and_the_gitlab_one_is_yaml(tmp_path):
    paths = [tmp_path / f"{number}.yml" for number in range(len(GITHUB))]
    for path, recipe in zip(paths, GITHUB, strict=True):
        path.write_text(recipe)
    assert len(paths) == 2
    assert output_of(make_conda_prefix("actionlint") / "bin" / "actionlint", *paths) == ""
    assert any("ortwatch run" in line for line in yaml.safe_load(GITLAB)["ortwatch"]["script"])


def test_the_recipes_use_flags_that_exist():
    commands = [shlex.split(line) for line in re.findall(r"\bortwatch ((?:run|trigger|accept) .*)", PAGE)]
    assert len(commands) == 4
    for name, *words in commands:
        known = {flag for parameter in cli.commands[name].params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known
