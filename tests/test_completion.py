"""Completion in real shells, set up by the lines that the manual gives."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from ortwatch.cli.group import cli
from tests.support.cache import program
from tests.support.runtimes import make_conda_prefix

PAGE = (Path(__file__).parents[1] / "docs" / "getting-started.md").read_text()
SET_UP = {found[1]: found[0] for found in re.finditer(r"^.*_ORTWATCH_COMPLETE=(\w+)_source.*?(?= +#)", PAGE, re.M)}
WHOLE_LINES = {
    "ortwatch tre\t--metric thr\t--provider ten\t": "trend --metric throughput --provider tensorrt",
    "ortwatch run my-su\t--dir\t": "run my-suite.toml --direct",
}
# pty.spawn gives the shell a terminal of its own, without which a tab is only a tab.
ON_A_TERMINAL = "import pty, sys; pty.spawn(sys.argv[1:])"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "my-suite.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def printed(*command, typed="", **variables):
    variables = {"PATH": os.environ["PATH"], "HOME": os.getcwd(), "TERM": "dumb", **variables}
    return subprocess.run(command, input=typed, env=variables, capture_output=True, text=True, timeout=300)


def offered(words):
    *before, last = words.split(" ")
    return ShellComplete(cli, {}, "ortwatch", "_ORTWATCH_COMPLETE").get_completions(before, last)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_tab_completes_commands_flags_metrics_providers_and_paths(shell):
    if shell == "bash":
        command, first = [program("bash"), "--norc", "-i"], []
    else:
        command, first = [make_conda_prefix("zsh=5.9") / "bin" / "zsh", "-fi"], ["autoload -U compinit; compinit -uD"]
    show_the_line = 'ortwatch() { echo "<$*>"; }'  # Completion starts the program, and Enter this function.
    typed = "\n".join([*first, SET_UP[shell], show_the_line, *WHOLE_LINES, "exit\n"])
    screen = printed(sys.executable, "-c", ON_A_TERMINAL, *command, typed=typed).stdout
    assert re.findall(r"<([\w][^<>\n]*)>", screen) == list(WHOLE_LINES.values()), screen


def test_fish_completes_them_too():
    lines = ["tre", "trend --metric thr", "run --provider ten", "run my-su"]
    script = "\n".join([SET_UP["fish"], *(f"complete -C 'ortwatch {line}'" for line in lines)])
    answers = printed(make_conda_prefix("fish=4.6") / "bin" / "fish", "--command", script).stdout.splitlines()
    assert [answer.partition("\t")[0] for answer in answers] == ["trend", "throughput", "tensorrt", "my-suite.toml"]


def test_every_flag_for_a_provider_or_a_file_completes():
    flags = [(name, flag) for name, command in cli.commands.items() for each in command.params for flag in each.opts]
    for name, flag in flags:
        if flag == "--provider":
            assert [item.value for item in offered(f"{name} {flag} C")] == ["cpu", "cuda"], name
        elif flag in ("--db", "--out", "--report", "--axes", "suites", "file", "log"):
            assert [item.type for item in offered(f"{name} {flag} " if "-" in flag else f"{name} ")] == ["file"], name


def test_a_line_that_is_still_wrong_completes_and_imports_nothing_heavy():
    words = {"COMP_WORDS": "ortwatch run --json --batch x --provider web", "COMP_CWORD": "6"}
    done = printed("ortwatch", _ORTWATCH_COMPLETE="bash_complete", PYTHONPROFILEIMPORTTIME="1", **words)
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
    assert (done.stdout, "click" in imported) == ("plain,webgpu\n", True)
    assert not imported & {"prefect", "numpy", "sqlalchemy", "pandas", "pydantic", "rich"}
