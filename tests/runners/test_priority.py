"""A measurement that waits for a CPU would spoil goes ahead of other work."""

import os
import secrets
import subprocess
from contextlib import closing

import pytest

from ortwatch.records.request import TargetOptions, silent
from ortwatch.targets.kinds import parse_target
from tests.support.builds import patched_python
from tests.support.cache import output_of
from tests.support.command import ORTWATCH
from tests.support.models import write_model

NOTES_ITS_PRIORITY = """
def _run(self, *arguments, _real=InferenceSession.run):
    print(__import__("os").nice(0), file=_NOTES, flush=True)
    return _real(self, *arguments)
InferenceSession.run, _NOTES = _run, open(__file__ + ".nice", "a")
"""


@pytest.mark.skipif(os.geteuid() or os.nice(0), reason="it takes root, at the usual priority")
@pytest.mark.parametrize(("nice", "threads", "seen"), [(0, 2, {0, -20}), (0, 1, {0}), (3, 2, {3})])
def test_only_several_threads_go_ahead_and_never_under_nice(cpu_python, tmp_path, nice, threads, seen):
    python = patched_python(cpu_python, tmp_path, NOTES_ITS_PRIORITY)
    flags = "--direct", "--batch=1", f"--threads={threads}", f"--target=python:{python}"
    subprocess.run(["nice", f"-n{nice}", *ORTWATCH, "run", write_model(tmp_path / "m.onnx"), *flags], check=True)
    assert set(map(int, (tmp_path / "onnxruntime" / "__init__.py.nice").read_text().split())) == seen


@pytest.mark.slow
@pytest.mark.parametrize("own", [(), ("--cpu-shares=512",)])
def test_a_container_gets_more_weight_unless_it_has_its_own_or_is_paired_with_a_process(podman, ort_image, own):
    label = f"test={secrets.token_hex()}"
    target = parse_target(f"podman:{ort_image}", TargetOptions(engine_args=(f"--label={label}", *own)))
    with closing(target.start(silent)) as agent, closing(parse_target("local", TargetOptions()).start(silent)) as local:
        name = output_of(podman, "ps", "--quiet", f"--filter=label={label}").strip()

        def weight():
            files = "/sys/fs/cgroup/cpu.weight /sys/fs/cgroup/cpu/cpu.shares"
            return int(output_of(podman, "exec", name, "sh", "-c", f"cat {files} 2>/dev/null; true"))

        usual = weight()
        assert agent.go_ahead()
        assert (weight() > usual) == (not own)
        agent.keep_level_with([local])
        assert not agent.go_ahead()
        assert weight() <= usual
