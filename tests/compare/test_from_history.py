"""The earlier nights are copies of one real run, so that their noise is known."""

from dataclasses import replace
from uuid import uuid4

import pytest

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.request import Request
from ortwatch.runners.onnxruntime import runner
from tests.support.builds import patched_python
from tests.support.models import write_model, write_suite

# Each call sleeps for the first number in a file, and each session that is timed takes that number off the list.
SLEEPS = """
import time as _time
def _init(self, path, options, _real=InferenceSession.__init__, **keywords):
    _real(self, path, options, **keywords)
    self.pause, *later = open({file!r}).read().split()
    if later and not options.enable_profiling:
        open({file!r}, "w").write(" ".join(later))
def _run(self, *arguments, _real=InferenceSession.run):
    _time.sleep(float(self.pause))
    return _real(self, *arguments)
InferenceSession.__init__, InferenceSession.run = _init, _run
"""


@pytest.mark.parametrize(
    ("tonight", "speed", "verdict"), [("0.2", "slower", "fail"), ("0.2 0.2 0.001", "faster", "pass")]
)
@pytest.mark.slow
def test_an_alarm_from_history_is_raised_only_if_it_lasts(cpu_python, tmp_path, tonight, speed, verdict):
    sleeps = tmp_path / "sleeps"
    python = patched_python(cpu_python, tmp_path / "build", SLEEPS.format(file=str(sleeps)))
    write_model(tmp_path / "m.onnx")
    suite = write_suite(tmp_path / "suite.toml", 'batches = 1\n[[models]]\npath = "m.onnx"')
    request = Request((str(suite),), f"python:{python}")
    sleeps.write_text("0.02")
    first = Pipeline().run(request)
    for factor in [0.8, 1.0, 1.2] * 4:
        result = replace(first.results[0], p50_ms=20 * factor, steady_ms=20 * factor, baseline_run=1, speed="same")
        save_run(Database(None), replace(first, uuid=str(uuid4()), results=(result,)))

    sleeps.write_text(tonight)
    patched_python(cpu_python, tmp_path / "build", SLEEPS.format(file=str(sleeps)) + "# upgraded")
    run = Pipeline().run(request)
    assert (run.verdict, run.results[0].speed, run.results[0].compared_by) == (verdict, speed, "history")
    assert (run.results[0].p50_ms < 100) == (speed == "faster")


@pytest.mark.parametrize(("was_emulated", "code"), [(True, 0), (False, 3)])
def test_an_emulated_build_passes_only_if_its_baseline_was_emulated_too(
    cpu_python, tmp_path, monkeypatch, was_emulated, code
):
    """The probe's answer is changed, as a stand-in for an emulator."""

    def night(patch, emulated):
        python = patched_python(cpu_python, tmp_path / "build", patch)
        with monkeypatch.context() as patched:
            real = runner.probe
            patched.setattr(runner, "probe", lambda *given: as_emulated(*real(*given), emulated))
            return Pipeline().run(Request((str(write_model(tmp_path / "m.onnx")),), f"python:{python}", batches=(1,)))

    assert (night("", was_emulated).exit_code, night("# upgraded", True).exit_code) == (0, code)


def as_emulated(environment, failure, emulated):
    return replace(environment, emulated=emulated), failure
