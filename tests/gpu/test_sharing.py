"""It needs a GPU that nothing else is using."""

import subprocess
import sys

import pytest

from tests.support.chain import measure, suite_of
from tests.support.models import DOUBLE

pytestmark = pytest.mark.gpu

# Enough memory to be seen where NVML lists no process.
OCCUPY = """
import ctypes, sys
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(2100 * 2**20)) == 0
print("ready", flush=True)
sys.stdin.read()
"""


def test_another_process_on_the_gpu_is_a_warning_and_our_own_are_not(tmp_path):
    suite = suite_of(tmp_path, 'providers = "cuda"\nbatches = 1', a=DOUBLE)
    assert "gpu-shared" not in [finding.code for finding in measure(suite).findings]
    with subprocess.Popen([sys.executable, "-c", OCCUPY], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"ready\n"
        assert "gpu-shared" in [finding.code for finding in measure(suite).findings]
