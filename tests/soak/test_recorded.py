"""The soak of an application's recorded inputs."""

import pytest

from tests.support.builds import LEAKS_ON_NEW_SHAPES, after_each_call, patched_python
from tests.support.command import run
from tests.support.models import write_model, write_suite

SERVICE = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession("scorer.onnx")
for length in range(10, 17):
    session.run(None, dict(x=numpy.full((1, length), 3, "f")))
"""


@pytest.mark.slow
def test_the_shapes_that_the_application_had_are_soaked(cpu_python, tmp_path):
    write_model(tmp_path / "scorer.onnx", "g (float[N, L] x) => (float[N, L] y) { y = Sin(x) }")
    (tmp_path / "service.py").write_text(SERVICE)
    python = patched_python(cpu_python, tmp_path / "build", LEAKS_ON_NEW_SHAPES)
    suite = write_suite(tmp_path / "app.toml", "soak = 0.1")
    outcome = run(suite, "--app=python service.py", f"--target=python:{python}", cwd=tmp_path)
    assert (outcome.code, "for new shapes" in outcome.said("memory-leak")) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("fails", ["len(feed['x']) == 3", "feed['x'].shape[1] % 2"])
def test_a_build_that_fails_at_a_size_that_the_warm_up_lacks_is_caught(cpu_python, tmp_path, fails):
    write_model(tmp_path / "scorer.onnx", "g (float[N, L] x) => (float[N, L] y) { y = Sin(x) }")
    (tmp_path / "service.py").write_text(SERVICE.replace("range(10, 17)", "[16]"))
    python = patched_python(cpu_python, tmp_path / "build", after_each_call(f"assert not ({fails})"))
    suite = write_suite(tmp_path / "app.toml", "soak = 0.05\ncauses.budget = 0\nspeed.gate = []")
    targets = f"--target=python:{python}", f"--against=python:{cpu_python}"
    outcome = run(suite, "--app=python service.py", *targets, cwd=tmp_path)
    assert (outcome.code, outcome.codes("error")) == (1, ["outputs-differ"])
