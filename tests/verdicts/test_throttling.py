import pytest

from ortwatch.records.environment import GpuState
from ortwatch.verdicts.throttling import counted_turns, slowest_throttled, throttles_more

FREE, CAPPED, HOT = GpuState((), 1980), GpuState(("power cap",), 1500), GpuState(("heat",), 900)


def test_a_turn_that_was_throttled_throughout_does_not_count():
    assert counted_turns([[FREE] * 4, [HOT] * 4, [FREE] * 4, [FREE] * 4], 3) == [0, 2, 3]


def test_a_turn_in_which_only_one_build_was_throttled_counts():
    assert counted_turns([[FREE] * 4] * 3 + [[CAPPED, FREE, CAPPED, CAPPED]], 3) == [0, 1, 2, 3]


@pytest.mark.parametrize(("free", "capped"), [(0, 8), (3, 5), (2, 1)])
def test_every_turn_counts_on_a_gpu_that_leaves_too_few_others(free, capped):
    assert len(counted_turns([[FREE] * 4] * free + [[CAPPED] * 4] * capped, 3)) == free + capped


def test_a_turn_with_no_gpu_counts_beside_throttled_ones():
    assert counted_turns([[], [], [HOT], []], 3) == [0, 1, 3]


@pytest.mark.parametrize(
    ("ours", "theirs", "more"),
    [(CAPPED, None, True), (HOT, CAPPED, True), (CAPPED, CAPPED, False), (None, HOT, False), (None, None, False)],
)
def test_a_build_throttles_more_if_it_alone_is_throttled_or_gets_a_lower_clock(ours, theirs, more):
    assert throttles_more(ours, theirs) == more


def test_the_lowest_throttled_clock_is_the_one_reported():
    assert slowest_throttled([CAPPED, None, HOT, GpuState((), 210)]) == HOT
    assert slowest_throttled([FREE, None]) is None
