"""The manual works: a page's examples are run in order, in a folder with a tiny model and a month's history.

Only `why_not_run` and `OTHER_PROGRAMS` excuse a line, and an excused `ortwatch` line is still parsed by the real
command. `make test` leaves out the blocks that `is_slow` names, and `make test-full` runs their pages whole.
"""

import os
import re
import sqlite3
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from ortwatch.cli.group import cli
from tests.support.cache import output_of
from tests.support.command import ortwatch
from tests.support.histories import simulate_history
from tests.support.manual import PAGES, ROOT, Line, Page, lines_of
from tests.support.models import write_model, write_suite
from tests.support.runtimes import THIS_PYTHON
from tests.support.schema import checked

OTHER_PROGRAMS = {
    "make": "it installs and runs these tests",
    "pip": "it would install ortwatch itself",
    "docker": "it needs a registry; test_dockerfile.py and test_compose.py check our files",
    "kubectl": "it needs a cluster",
    "prefect": "it needs a server; flows/test_workers.py runs these commands",
    "export": "it names servers that don't exist",
    ".": "the tests run in that environment already",
    "source": "it is the end of fish's line for completion",
}
NEED_A_SERVER = {
    "serve": "it never ends; flows/test_serve.py runs it",
    "dashboard": "it never ends; overview/test_dashboard.py runs it",
    "watch": "it never ends, and needs an engine; flows/test_serve.py runs it",
    "trigger": "it needs a server and an image; flows/test_serve.py runs it",
}
ON_THIS_MACHINE = re.compile(r"local|(python|venv|pip):.*")
ELSEWHERE = re.compile(r"\b(docker|podman|k8s|trtexec|exec):|://|\bztf\b")
A_COMMAND = re.compile(rf"\bortwatch +(?:{'|'.join(cli.commands)})\b.*")
READERS = {"toml": tomllib.loads, "yaml": yaml.safe_load, "json": checked}
FOR_THE_EYE = ("", "csv")
LOG = (
    "Failed to load library libonnxruntime_providers_cuda.so with error: libcudnn.so.9: cannot open shared object file"
)


def parse(words):
    """The command's parameters."""
    with cli.commands[words[1]].make_context(words[1], words[2:]) as context:
        return context.params


def targets_of(given):
    return [each for each in (given.get("target"), given.get("against"), *given.get("targets", ())) if each]


def why_not_run(words):
    if "_ORTWATCH_COMPLETE" in " ".join(words):
        return "test_completion.py runs it in its shell"
    if words[0] != "ortwatch":
        assert words[0] in OTHER_PROGRAMS, f"Nothing runs `{words[0]}`. Run it here, or say why not."
        return OTHER_PROGRAMS[words[0]]
    given = parse(words)
    if given.get("axes") or not all(map(ON_THIS_MACHINE.fullmatch, targets_of(given))):
        return "it needs a registry's image, a cluster or another host"
    if ELSEWHERE.search(" ".join(words)):
        return "it names a server, or downloads the ZTF models"
    if words[1] in ("run", "matrix", "bisect", "doctor") and re.search(r"cuda|tensorrt|-gpu", " ".join(words)):
        return "it needs a GPU"
    return NEED_A_SERVER.get(words[1])


def runnable(block):
    """Each line is parsed only when its turn comes, since it may name a file that the one before it writes."""
    for line in lines_of(block):
        reasons = [why_not_run(words) for words in line.commands]
        if not any(reasons):
            yield line


def starts_prefect(words):
    return words[1] in ("run", "matrix", "bisect") and "--direct" not in words


def is_slow(block):
    """Prefect's server, or an installation from the package index. Its lines may need each other, so all wait."""
    if block.language == "python":
        return "prefect" in block.text
    commands = [words for line in lines_of(block) for words in line.commands if words[0] == "ortwatch"]
    here = [words for words in commands if words[1:] and not ELSEWHERE.search(" ".join(words))]
    return any(starts_prefect(words) or "pip:" in " ".join(words) for words in here)


def run_line(line):
    for words in line.commands:
        if starts_prefect(words):  # which reads its settings once in a process
            done = ortwatch(*words[1:])
            code, stdout, output = done.code, done.stdout, done.stdout + done.stderr
        else:
            done = CliRunner().invoke(cli, words[1:], catch_exceptions=False)
            code, stdout, output = done.exit_code, done.stdout, done.output
        print(f"$ {line.text}\n{output}")
        assert code in line.exit_codes
        if "--json" in words:
            checked(stdout, words[1])


def run_block(block, slow):
    if block.language == "python":
        assert not ELSEWHERE.search(block.text), "A Python example is run, so it must stay on this machine."
        if slow:
            Path("example.py").write_text(block.text)
            print(output_of(sys.executable, "example.py"))
        else:
            exec(block.text, {"__name__": "__main__"})
    elif block.language == "sql":
        with closing(sqlite3.connect(os.environ["ORTWATCH_DB"])) as connection:
            connection.executescript(block.text)
    elif block.language in READERS:
        READERS[block.language](block.text)
        for text in A_COMMAND.findall(block.text):  # A CI recipe's, which needs its runner.
            parse(Line(text).commands[0])
    else:
        assert block.language in ("sh", *FOR_THE_EYE), f"Nothing checks a block of {block.language}."
        for line in runnable(block):
            run_line(line)


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    path = tmp_path_factory.mktemp("docs") / "history.db"
    simulate_history(path, 30)
    return path


@pytest.fixture
def project(page, month, tmp_path, monkeypatch):
    """The files that the examples speak of. No engine, kubectl or ssh is on PATH, and uv fetches no Python."""
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()
    Path("bin/python3").symlink_to(THIS_PYTHON)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "400")  # A busy machine needs over 20.
    monkeypatch.setenv("ORTWATCH_DB", str(tmp_path / "history.db"))
    if page.path.name != "getting-started.md":
        with closing(sqlite3.connect(month)) as source, closing(sqlite3.connect("history.db")) as copy:
            source.backup(copy)
    write_model(tmp_path / "model.onnx", "g (float[N, 25] features) => (float[N, 25] score) { score = Tanh(features) }")
    Path("net.onnx").write_bytes(Path("model.onnx").read_bytes())
    write_suite(tmp_path / "suite.toml", 'batches = 1\n[speed]\nbudget = 1\n[[models]]\npath = "model.onnx"')
    Path("server.log").write_text(LOG)
    for block in page.blocks:
        if block.language == "csv":
            Path("old-timings.csv").write_text(block.text)


def each_page(pages=PAGES):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.path.name)


@each_page([page for page in PAGES if page.blocks])
def test_the_quick_examples_work_and_the_others_parse(page, project):
    for block in page.blocks:
        if not is_slow(block):
            run_block(block, slow=False)
        elif block.language == "python":
            compile(block.text, page.path, "exec")
        else:
            list(runnable(block))


@pytest.mark.full
@each_page([page for page in PAGES if any(map(is_slow, page.blocks))])
def test_the_slow_examples_work_too(page, project):
    for block in page.blocks:
        run_block(block, is_slow(block))


@each_page()
def test_no_command_hides_in_a_block_that_nothing_runs(page):
    assert not re.search(r"```|~~~|^ {4,}ortwatch ", page.prose, re.M)
    for block in page.blocks:
        if block.language in FOR_THE_EYE:
            assert not re.search(rf"^\s*{A_COMMAND.pattern}", block.text, re.M), "Mark it as sh, or put `$ ` first."


@each_page()
def test_the_commands_and_flags_in_the_text_exist(page):
    for name, rest in re.findall(r"`ortwatch ([a-z]+)([^`]*)`", page.prose):
        known = {"--help", *(flag for parameter in cli.commands[name].params for flag in parameter.opts)}
        assert set(re.findall(r"--[\w-]+", rest.partition(" -- ")[0])) <= known, f"ortwatch {name}{rest}"


@each_page()
def test_links_lead_to_a_file_and_a_heading(page):
    for link in (link for link in page.links if "://" not in link):
        name, _, anchor = link.partition("#")
        path = page.path.parent / name if name else page.path
        assert path.exists() and (not anchor or anchor in Page(path).anchors), link


def test_every_page_is_linked_and_those_that_the_code_names_exist():
    linked = {(page.path.parent / link.partition("#")[0]).resolve() for page in PAGES for link in page.links}
    assert {page.path.resolve() for page in PAGES} - linked <= {ROOT.resolve() / "README.md"}
    sources = [path for path in (ROOT / "ortwatch").rglob("*.*") if path.suffix in (".py", ".toml", ".yaml", ".json")]
    named = {name for path in sources for name in re.findall(r"(?<![\w/])docs/[\w-]+\.md", path.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(
    "text",
    [
        "ortwatch run --target docker:app",
        "ortwatch run --against podman:app",
        "ortwatch bisect --target local --target trtexec:8.6",
        "ortwatch matrix --axes axes.toml",
        "ortwatch doctor --target 'exec:ssh gpu python3'",
        "ortwatch run --target 'pip:onnxruntime --index-url https://index.example'",
        "ortwatch history --db postgresql://db.example/history",
        "ortwatch run ztf",
    ],
)
def test_an_example_that_could_reach_another_host_is_only_parsed(text):
    assert why_not_run(*Line(text).commands)
