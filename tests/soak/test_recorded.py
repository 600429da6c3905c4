"""The soak of an application's recorded inputs."""

import pytest

from tests.support.builds import LEAKS_ON_NEW_SHAPES, patched_python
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
