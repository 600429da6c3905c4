import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ortwatch.records.measurement import Allowance
from ortwatch.records.suite import Tolerance
from ortwatch.verdicts.outputs import FLOAT32, compare
from ortwatch.verdicts.sketch import MAX_VALUES, compare_sketches, make_sketch

ALLOWANCE = Allowance(Tolerance(), *FLOAT32)
LARGE = np.random.RandomState(0).standard_normal(3 * MAX_VALUES).astype(np.float32)


def difference(now, before):
    return compare_sketches(make_sketch([{"y": now}]), make_sketch([{"y": before}]), ALLOWANCE).difference


@given(arrays(st.sampled_from(["f2", "f4", "f8", "i8", "?"]), array_shapes(min_dims=0, min_side=0)))
def test_anything_matches_its_own_sketch(values):
    assert difference(values, values) is None


@given(st.data(), arrays(np.float32, 6, elements=st.floats(-1e6, 1e6, width=32) | st.just(np.nan)))
def test_a_small_output_is_judged_as_it_would_be_whole(data, before):
    now = before + data.draw(arrays(np.float32, 6, elements=st.sampled_from([0, 2**-20, 2**-10, 1])))
    whole = compare({"y": now}, {"y": before}, ALLOWANCE, "baseline")
    assert bool(difference(now, before)) == bool(whole.difference)


@given(st.integers(0, 1000), st.sampled_from([1e-3, 1, 1e3]))
def test_rounding_in_a_large_output_raises_no_alarm(seed, size):
    noise = np.random.RandomState(seed).uniform(-9e-5, 9e-5, LARGE.size).astype(np.float32)
    assert difference(size * LARGE * (1 + noise), size * LARGE) is None


@given(st.integers(0, LARGE.size - 1), st.sampled_from([np.nan, np.inf, 0.1, -0.1]))
def test_one_wrong_value_in_a_large_output_is_caught(at, change):
    now = LARGE.copy()
    now[at] += change
    assert difference(now, LARGE)


@pytest.mark.parametrize("mask", [np.nan, -np.inf, -1e9])
def test_masked_values_do_not_hide_the_rest_of_their_block(mask):
    before = LARGE.copy()
    before[::2] = mask
    now = before.copy()
    now[1::2] += 0.1
    assert difference(now, before)


def test_a_sketch_is_bounded():
    assert len(make_sketch([{"a": LARGE, "b": LARGE}] * 4)) < 4 * MAX_VALUES + 1000


def test_other_names_types_shapes_and_strings_differ():
    assert difference(LARGE[:4], LARGE[:4].reshape(2, 2)) == "y is float32 (4,), and was float32 (2, 2)"
    assert difference(np.int64([1]), np.int32([1])) == "y is int64 (1,), and was int32 (1,)"
    assert difference(np.array(["a"], object), np.array(["b"], object)) == "y holds other strings"
    assert compare_sketches(make_sketch([{"y": LARGE}]), make_sketch([{"z": LARGE}]), ALLOWANCE).difference


def test_outputs_that_fit_together_are_kept_whole_whatever_their_shares():
    before = {"logits": LARGE[:40_000], "score": LARGE[:1]}
    swapped = before["logits"].copy()
    swapped[[1, 2]] = swapped[[2, 1]]
    check = compare_sketches(make_sketch([before | {"logits": swapped}]), make_sketch([before]), ALLOWANCE)
    assert check.difference.startswith("logits is")


@pytest.mark.parametrize(("now", "before"), [(2**60 + 7, 2**60), (-(2**60) - 1, -(2**60)), (2**53 + 1, 2**53)])
def test_integers_too_large_for_a_float_must_still_be_equal(now, before):
    assert difference(np.array([now]), np.array([before])) == "y holds other integers"


def test_a_relative_tolerance_is_not_for_integers():
    now, before = (make_sketch([{"token": np.array([value])}]) for value in (20_007, 20_000))
    assert compare_sketches(now, before, Allowance(Tolerance(1e-4, 1e-3), *FLOAT32)).difference
    assert not compare_sketches(now, before, Allowance(Tolerance(atol=7), *FLOAT32)).difference
