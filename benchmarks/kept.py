"""Whether a 10% slowdown of the 18 ZTF cases is caught when the baseline's build is gone from where it was."""

import tempfile
import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pytest

from benchmarks.calibrate import GOOD
from benchmarks.data import ztf_folder
from benchmarks.figures import Figure
from tests.support.builds import patched_venv, slower_by
from tests.support.cache import output_of
from tests.support.command import run
from tests.support.docker import daemon, patched_in_docker
from tests.support.images import ort_image
from tests.support.runtimes import cpu_python


def measure() -> list[Figure]:
    name = uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch, daemon(patch):

        def venv(code: str) -> str:
            patched_venv(cpu_python(), Path(folder, "venv"), code)
            return f"venv:{folder}/venv"

        def image(code: str) -> str:
            output_of("docker", "image", "prune", "--all", "--force", f"--filter=label=test={name}")
            return f"docker:{patched_in_docker(name, ort_image(), code)}"

        builds = {"a venv that is changed in place": venv, "an image after prune -a": image}
        return [_missed(title, build, folder) for title, build in builds.items()]


def _missed(title: str, build: Callable[[str], str], home: str) -> Figure:
    first, second = (
        run(ztf_folder() / "models", f"--target={build(code)}", ORTWATCH_HOME=home) for code in (GOOD, slower_by(0.1))
    )
    assert first.code == 0, first
    speeds = Counter(f"{result['speed']} by {result['compared_by']}" for result in second.results)
    missed = second.code != 1 or not speeds["slower by pairs"]
    return Figure(f"10% slowdowns missed in {title}", int(missed), 0, "of 1", f"exit {second.code}; {dict(speeds)}")
