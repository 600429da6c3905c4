"""Each check compares clocks over the same calls, with room for any load on the machine."""

import os
import subprocess
import sys

import pytest

from ortwatch.agent import variables
from tests.support.driver import answer

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/thread-self/schedstat"), reason="the kernel counts no waits")

CPU = min(os.sched_getaffinity(0))
SPIN = f"import os\nos.sched_setaffinity(0, [{CPU}])\nprint(flush=True)\nwhile True: pass"
TIMED = f"""
import hashlib, os, subprocess, sys, threading, time
from ortwatch.agent.clock import Clock
os.sched_setaffinity(0, [{CPU}])
def work(seconds=0.1):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        hashlib.sha256(bytes(100_000))
"""


def clocks(call, first="", on_cpu=True):
    return answer(f"{TIMED}\n{first}\nresult = Clock({on_cpu}).time(lambda: {call})[0]")


@pytest.fixture
def hogs():
    started = [subprocess.Popen([sys.executable, "-c", SPIN], stdout=subprocess.PIPE) for _ in range(3)]
    for hog in started:
        hog.stdout.readline()
    yield
    for hog in started:
        hog.kill()
        hog.communicate()


@pytest.mark.usefixtures("hogs")
def test_waiting_for_others_work_is_left_out_and_a_sleep_is_not():
    wall, steady, cpu = clocks("(work(), time.sleep(0.05))")
    assert cpu + 45 < steady < 0.7 * wall


@pytest.mark.usefixtures("hogs")
def test_a_device_works_on_while_the_thread_waits():
    wall, steady, _ = clocks("work(0.02)", on_cpu=False)
    assert steady == wall


def test_waiting_for_the_builds_own_threads_counts():
    _, steady, cpu = clocks("work()", "for _ in range(3): threading.Thread(target=work, args=[9], daemon=True).start()")
    assert steady > 0.9 * cpu > 150


def test_waiting_for_the_builds_own_process_counts():
    child = "child = subprocess.Popen([sys.executable, '-c', 'sum(range(20_000_000))'])"
    wall, steady, _ = clocks("work(0.02)", child)
    assert steady == wall


def test_only_variables_that_name_a_host_or_a_revision_leave_the_digest_alone():
    names = ["HOSTNAME", "GIT_COMMIT", "APP_VERSION", "BUILD_DATE", "WORKERS", "API_TOKEN", "VERSION_CHECK"]
    moved = [name for name in names if variables.digest({name: "a"}) != variables.digest({name: "b"})]
    assert moved == ["WORKERS", "API_TOKEN", "VERSION_CHECK"]
