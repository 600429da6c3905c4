import os

import pytest

from tests.support.command import ortwatch


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="one CPU gives one thread, which fits any quota")
def test_a_real_container_with_half_a_cpu_passes_with_a_warning_and_the_setting(ort_image):
    flags = ["--provider=cpu", "--gpus=none", "--engine-arg=--cpus=0.5", "--json"]
    outcome = ortwatch("doctor", f"--target=podman:{ort_image}", *flags)
    assert (outcome.code, outcome.codes("warning")) == (0, ["cpu-throttled"])
    (finding,) = outcome.findings("warning")
    assert "the quota is 0.5 CPU." in finding["message"]
    assert "intra_op_num_threads = 1`" in finding["fix"]
