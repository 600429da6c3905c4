import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ortwatch.records.measurement import Allowance, Check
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
    assert len(make_sketch([{"a": LARGE, "b": LARGE}] * 4)) < 9 * MAX_VALUES + 1000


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


HUGE = np.random.RandomState(1).standard_normal(4_000_000).astype(np.float32)
GENERATED = replace(ALLOWANCE, generated=True)
LISTED = {"s": LARGE, "s (layout)": np.array(["shape [3]"], object)}


def check_of(now, before, allowance=ALLOWANCE):
    return compare_sketches(make_sketch([{"y": now}]), make_sketch([{"y": before}]), allowance)


def as_version_01(outputs):
    """Write float32 outputs in the format of ortwatch 0.1, without any code of today's."""
    total = sum(values.size for values in outputs.values())
    most = MAX_VALUES if total <= MAX_VALUES else MAX_VALUES // len(outputs)
    index, data = {}, b""
    for name, values in outputs.items():
        rows = values.reshape(1, -1)
        if values.size > most:
            blocks = np.split(values, np.linspace(0, values.size, most // 4 + 1).astype(int)[1:-1])
            rows = np.float32([[part[0], part.min(), part.max(), part.mean(dtype=float)] for part in blocks]).T
        layout = {"stored": "<f4", "rows": rows.shape, "scale": [1, 0.3], "digest": None}
        index[name] = {"dtype": "float32", "shapes": [values.shape], **layout}
        data += rows.tobytes()
    return zlib.compress(json.dumps(index).encode() + b"\n" + data)


def test_two_neighbours_that_swap_among_four_million_are_noticed():
    swapped = HUGE.copy()
    swapped[[2_000_001, 2_000_002]] = HUGE[[2_000_002, 2_000_001]]
    assert "weighted mean of a block of y" in difference(swapped, HUGE)


def test_errors_that_all_lean_one_way_within_the_tolerance_raise_no_alarm():
    before = np.abs(HUGE) + 100
    check = check_of(before * np.float32(1 + 9e-4), before, Allowance(Tolerance(0, 1e-3), *FLOAT32))
    assert (check.difference, check.complete) == (None, False)


def test_a_large_output_is_a_complete_match_only_when_it_is_identical():
    assert check_of(LARGE, LARGE) == Check("baseline", 0)
    assert check_of(np.nextafter(LARGE, 9), LARGE) == Check("baseline", None, complete=False)
    assert check_of(np.nextafter(LARGE[:9], 9), LARGE[:9]).complete


def test_any_change_in_many_large_integers_is_a_difference():
    before = np.arange(LARGE.size) + 2**50
    now = before.copy()
    now[[3, 4]] = before[[4, 3]]
    assert difference(now, before)


@pytest.mark.parametrize("values", [LARGE, LARGE[:600], LARGE[:600].astype(str).astype(object)])
def test_outputs_in_many_inferences_are_sketched_as_one_and_always_in_the_same_bytes(values):
    inferences = [{"y": part} for part in np.split(values, 24)]
    assert make_sketch(inferences) == make_sketch(inferences)
    assert compare_sketches(make_sketch(inferences), make_sketch(inferences[::-1]), ALLOWANCE).difference
    if values.dtype != object:
        old = json.loads(zlib.decompress(stored := as_version_01({"y": values})).partition(b"\n")[0])
        old["y"]["shapes"] = [inferences[0]["y"].shape]
        stored = zlib.compress(json.dumps(old).encode() + b"\n" + zlib.decompress(stored).partition(b"\n")[2])
        assert not compare_sketches(make_sketch(inferences), stored, ALLOWANCE).difference


@pytest.mark.parametrize("values", [LARGE[:0], LARGE[:100], LARGE])
def test_a_sketch_of_version_01_still_judges_outputs(values):
    old = as_version_01({"y": values})
    same = compare_sketches(make_sketch([{"y": values}]), old, ALLOWANCE)
    assert (same.difference, same.complete) == (None, values.size <= MAX_VALUES)
    assert bool(compare_sketches(make_sketch([{"y": values + 0.1}]), old, ALLOWANCE).difference) == bool(values.size)


@pytest.mark.parametrize("values", [LARGE[:40_000], LARGE])
def test_a_sequence_that_version_01_did_not_keep_is_no_alarm_and_no_complete_match(values):
    old, new = as_version_01({"y": values}), make_sketch([{"y": values, **LISTED}])
    assert compare_sketches(new, old, ALLOWANCE) == Check("baseline", None, complete=False)
    assert compare_sketches(old, new, ALLOWANCE) == Check("baseline", None, complete=False)
    assert compare_sketches(new, make_sketch([{"y": values}]), ALLOWANCE).difference


def test_against_version_01_the_present_run_says_what_is_random():
    old = as_version_01({"y": LARGE[:40_000], "noise": LARGE})
    same, other = (make_sketch([{"y": LARGE[:40_000] + change, "noise": -LARGE}], ["noise"]) for change in (0, 1))
    check = compare_sketches(same, old, ALLOWANCE)
    assert (check.difference, check.unchecked) == (None, ("noise",))
    assert compare_sketches(other, old, ALLOWANCE).difference


def test_the_reference_says_what_is_random():
    steady, random = (make_sketch([{"y": LARGE[:4], **LISTED}], names) for names in ([], ["s"]))
    assert random == make_sketch([{"y": LARGE[:4], **LISTED, "s": LARGE[:7]}], ["s"])
    assert compare_sketches(steady, random, ALLOWANCE) == Check("baseline", 0, unchecked=("s",))
    assert "s varies" in compare_sketches(random, steady, ALLOWANCE).difference


@pytest.mark.parametrize("values", [LARGE[:100], LARGE])
@pytest.mark.parametrize("hole", [np.nan, -np.inf])
def test_from_generated_inputs_a_value_that_is_no_number_is_unchecked_and_the_rest_is_checked(values, hole):
    holed = values.copy()
    holed[::5] = hole
    for now in (holed, values):
        check = check_of(now, holed, GENERATED)
        assert (check.difference, check.unchecked) == (None, ("y",))
    for at, value in [(1, 9), (1, hole)]:
        wrong = holed.copy()
        wrong[at] = value
        assert check_of(wrong, holed, GENERATED).difference
    assert check_of(holed, values, GENERATED).difference
    assert check_of(holed, holed) == Check("baseline", 0)
