import pytest

from ortwatch.causes.minimise import halve, prune, smallest

ITEMS = tuple(range(200))


@pytest.mark.parametrize("needed", [{0}, {199}, {3, 150}, {7, 8, 9}])
def test_exactly_the_needed_items_are_left(needed):
    assert set(smallest(ITEMS, needed.issubset)) == set(prune(ITEMS, needed.issubset)) == needed


def test_of_two_cures_the_earlier_is_chosen_in_a_few_trials():
    trials = []
    assert smallest(ITEMS, lambda some: trials.append(some) or bool({40, 90} & set(some))) == (40,)
    assert len(trials) <= 9


def test_halving_keeps_together_what_lies_across_the_middle():
    assert halve(ITEMS, lambda some: float({99, 100} <= set(some)), 1) == (99, 100)


def test_halving_passes_over_a_small_error_for_a_large_one():
    errors = {10: 0.001, 150: 0.5}
    assert halve(ITEMS, lambda some: sum(errors.get(item, 0) for item in some), 0.5) == (150,)
