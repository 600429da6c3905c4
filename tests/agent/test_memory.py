import pytest

from tests.support.driver import answer

SPIKE = """
from ortwatch.agent import procfs
{first}
before = procfs.peak_mb()
block = b"x" * 200 * 2**20
del block
"""


def test_the_peak_counts_memory_that_was_freed_again():
    assert answer(SPIKE.format(first="") + "result = procfs.peak_mb() - before") == pytest.approx(200, abs=10)


def test_an_earlier_cases_peak_does_not_count_after_a_reset():
    assert answer(SPIKE.format(first="") + "procfs.reset_peak()\nresult = procfs.peak_mb() - before") < 10


def test_memory_that_malloc_kept_does_not_count_after_a_reset():
    code = """
from ortwatch.agent import procfs
before = procfs.peak_mb()
blocks = [b"x" * (50_000 + n) for n in range(2000)]
del blocks[:-1]
procfs.reset_peak()
result = procfs.peak_mb() - before
"""
    assert answer(code) < 20


def test_there_is_a_peak_without_proc():
    # A child's getrusage starts at its parent's peak, so only a floor is certain.
    assert 200 < answer(SPIKE.format(first="procfs.read = lambda path: ''") + "result = procfs.peak_mb()") < 20_000
