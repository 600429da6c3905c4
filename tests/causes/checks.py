"""Run a model in two builds, and try what comes of it as a user would."""

import subprocess
from pathlib import Path

from tests.causes.networks import BAD, GOOD, release
from tests.support.chain import measure
from tests.support.models import write_suite

UNTIMED = 'providers = ["cpu"]\nthreads = 1\nspeed = { budget = 0.1, gate = [] }\n'


def suite_for(
    model: Path, settings: str = "", own: str = "", batches: str = "[1]", budget: float = 120, soak: float = 0
) -> Path:
    """The budget is ample, so that a busy machine changes no answer."""
    text = f"{UNTIMED}soak = {soak}\nbatches = {batches}\ncauses = {{ budget = {budget} }}\n{settings}\n"
    return write_suite(model.with_suffix(".toml"), f'{text}[[models]]\npath = "{model.name}"\n{own}')


def against(suite: Path, good: str = GOOD, bad: str = BAD, **fields):
    run = measure(suite, python=release(bad), against=f"python:{release(good)}", **fields)
    assert [finding for finding in run.findings if finding.code == "cause-search-cut"] == []
    return run


def exit_codes(folder: str, *pythons: Path) -> list[int]:
    """None of these Pythons has ortwatch or onnx."""
    script = Path(folder, "repro.py").resolve()
    return [subprocess.run([python, "-I", script], cwd="/", capture_output=True).returncode for python in pythons]
