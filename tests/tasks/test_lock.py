import subprocess
import sys

from ortwatch.records.progress import silent
from ortwatch.tasks.lock import host_lock

HOLDER = """
from ortwatch.tasks.lock import host_lock
with host_lock(print):
    print("held", flush=True)
    input()
"""


def test_a_run_says_whom_it_waits_for_and_goes_on_when_that_one_is_killed():
    said = []
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with host_lock(lambda text, done, total: (said.append(text), holder.kill())), host_lock(silent):
            assert holder.wait() == -9
    (text,) = said
    assert f"process {holder.pid}" in text
