"""`local`, `python:`, `pip:` and `lib:`: environments on this machine."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ortwatch.records.finding import MeasureError
from ortwatch.records.request import TargetOptions
from ortwatch.targets.kinds import parse_target
from ortwatch.targets.transport.probe import probe
from ortwatch.verdicts.builds import fingerprint
from tests.support.command import run
from tests.support.runtimes import NEWEST


def target(text):
    return parse_target(text, TargetOptions())


def test_two_runs_that_want_one_environment_make_it_once():
    said = []

    def start_and_close(_):
        target(f"pip:onnxruntime=={NEWEST}").start(lambda text, *_: said.append(text)).close()

    with ThreadPoolExecutor() as pool:
        list(pool.map(start_and_close, range(2)))
    assert said == [f"Installing pip:onnxruntime=={NEWEST}"]


def test_an_old_wheel_that_needs_numpy_1_is_explained(suite):
    outcome = run(suite, "--target", "pip:onnxruntime==1.16.3 --python 3.11")
    assert outcome.code == 1
    assert "numpy-abi-mismatch" in outcome.codes("error")


def test_requirements_that_cannot_be_met_are_quoted_without_secrets(start):
    with pytest.raises(MeasureError, match="uv couldn't make") as raised:
        start("pip:onnxruntime==0.0.0 --offline --index-url http://me:hunter2@127.0.0.1/simple")
    assert "onnxruntime" in raised.value.finding.evidence
    assert "hunter2" not in repr(raised.value.finding)


def test_an_environment_restarts_from_any_folder_and_home(start, cpu_python, new_library, tmp_path, monkeypatch):
    monkeypatch.chdir(cpu_python.parents[2])
    texts = ["local", f"pip:onnxruntime=={NEWEST}", f"python:{cpu_python.parents[1].name}"]
    firsts = [start(text) for text in [*texts, f"lib:{os.path.relpath(new_library.parent)}"]]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORTWATCH_HOME", str(tmp_path))
    assert [first.agent.runtime.pip_libraries for first in firsts] == [True, True, False, False]
    assert firsts[0].target.restart_as == f"venv:{sys.executable}"
    for first in firsts:
        again = start(first.target.restart_as)
        assert (again.agent.runtime, again.environment) == (first.agent.runtime, first.environment)


@pytest.mark.parametrize("text", ["exec:python3", "docker:app"])
def test_a_command_or_an_image_is_no_environment(text):
    assert target(text).restart_as is None


def test_a_librarys_build_follows_its_content_and_the_variables_that_matter(new_library, tmp_path, monkeypatch):
    def build_id(folder):
        with closing(target(f"lib:{tmp_path / folder}").start(lambda *_: None)) as agent:
            return fingerprint(probe(agent)[0])

    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        shutil.copy(new_library, tmp_path / folder / "libonnxruntime.so")
    first = build_id("a")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert build_id("b") == first
    with open(tmp_path / "b" / "libonnxruntime.so", "ab") as file:
        file.write(b"\0")
    assert build_id("b") != first
    monkeypatch.setenv("OMP_NUM_THREADS", "13")
    assert build_id("a") != first


def test_a_missing_library_is_named(start, tmp_path):
    with pytest.raises(MeasureError, match=f"Can't read the library {tmp_path}/libonnxruntime.so"):
        start(f"lib:{tmp_path}/libonnxruntime.so")
