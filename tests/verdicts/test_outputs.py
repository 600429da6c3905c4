import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ortwatch.records.case import Case
from ortwatch.records.suite import Tolerance
from ortwatch.verdicts.outputs import allowance_for, between_builds, compare, first_values, is_saturated, worst

shapes = array_shapes(min_dims=1, max_side=5)
moderate = arrays(np.float32, shapes, elements=st.floats(-1e6, 1e6, width=32))


def check(values, wanted, provider="cpu", options=None, half=False, **tolerance):
    allowance = allowance_for(Case("s", "m", provider, 1, options=options or {}), Tolerance(**tolerance), half)
    return compare({"y": np.asarray(values)}, {"y": np.asarray(wanted)}, allowance, "expected")


@given(arrays(st.sampled_from(["f2", "f4", "f8", "i8", "u8", "i1", "?"]), shapes))
def test_anything_matches_itself_even_with_no_tolerance(values):
    assert check(values, values, atol=0, rtol=0).difference is None


@given(moderate, st.floats(-5e-5, 5e-5))
def test_rounding_is_no_difference(values, noise):
    assert check(values * np.float32(1 + noise), values).difference is None


@given(moderate, st.data(), st.sampled_from([np.nan, np.inf, -np.inf, 2e6]), st.sampled_from(["cpu", "cuda"]))
def test_one_wrong_value_anywhere_differs(wanted, data, wrong, provider):
    values = wanted.copy()
    values.flat[data.draw(st.integers(0, values.size - 1))] = wrong
    assert check(values, wanted, provider).difference
    assert check(wanted, values, provider).difference


@given(moderate, st.data(), st.floats(0, 10), st.floats(0, 0.5))
def test_a_suites_tolerance_means_what_it_does_in_numpy(wanted, data, atol, rtol):
    values = wanted + data.draw(arrays(np.float64, wanted.shape, elements=st.floats(-20, 20)))
    close = np.allclose(values, wanted.astype(float), atol=atol, rtol=rtol)
    assert (check(values, wanted, atol=atol, rtol=rtol).difference is None) == close


@pytest.mark.parametrize("provider", ["cpu", "cuda"])
@pytest.mark.parametrize("large", [640, -1e9, np.finfo("f4").min])
def test_large_values_do_not_hide_a_wrong_small_one(provider, large):
    wanted = np.float32([large] * 10 + [0.01] * 9 + [0.2])
    assert check([*wanted[:-1], 0.4], wanted, provider).difference == "y[19] is 0.4 where it should be 0.2"


def test_a_value_near_zero_may_carry_the_rounding_of_its_tensor():
    wanted = np.linspace(-100, 100, 101)
    assert check(wanted + 1e-3, wanted).difference is None


@pytest.mark.parametrize(
    ("settings", "matches"),
    [
        ({"provider": "cuda"}, True),
        ({"provider": "tensorrt"}, True),
        ({"provider": "openvino", "options": {"precision": "FP16"}}, True),
        ({"half": True}, True),
        ({"provider": "cuda", "options": {"use_tf32": "0"}}, False),
        ({"provider": "webgpu"}, False),
        ({}, False),
    ],
)
def test_the_error_of_tf32_is_allowed_only_where_precision_is_reduced(settings, matches):
    # acai_h on one real alert, with and without the operands of Conv and MatMul rounded to TF32's ten bits.
    assert (check([0.491162], [0.486006], **settings).difference is None) == matches


def drifts(by, own_error, case=Case("s", "m", "cuda", 1), **tolerance):  # noqa: B008
    """Whether a build that is `by` off its reference differs, when that is `own_error` off the CPU."""
    allowance, exact = allowance_for(case, Tolerance(**tolerance), False), np.linspace(1, 2, 9, dtype="f4")
    own = [] if own_error is None else [compare({"y": exact * (1 + own_error)}, {"y": exact}, allowance, "cpu")]
    return bool(compare({"y": exact * (1 + by)}, {"y": exact}, between_builds(allowance, own), "baseline").difference)


@pytest.mark.parametrize(
    ("by", "own_error", "differs"),
    [
        pytest.param(0.01, 0, True, id="drift that the 2% would hide"),
        pytest.param(0.01, 0.001, True, id="far above the reference's rounding"),
        pytest.param(0.01, 0.005, False, id="like the reference's rounding"),
        pytest.param(0.001, 0, False, id="the usual error of a kernel that now uses TF32"),
        pytest.param(0.06, 0.03, True, id="never wider than against the CPU"),
        pytest.param(0.01, None, False, id="the CPU can't run it"),
        pytest.param(0.01, 0.5, False, id="the CPU gives other numbers"),
    ],
)
def test_two_builds_on_one_gpu_are_held_to_the_references_own_rounding(by, own_error, differs):
    assert drifts(by, own_error) == differs


def test_a_suites_tolerance_and_float32s_are_not_narrowed():
    assert not drifts(0.01, 0, atol=1e-6)
    assert not drifts(1e-4, 0, Case("s", "m", "cuda", 1, options={"use_tf32": "0"}))


def test_integers_and_strings_must_be_equal():
    assert check([2**62 + 1], [2**62], "cuda").difference
    assert check(np.array(["a", "b"], object), np.array(["a", "c"], object)).difference.startswith("y[1] is 'b'")
    assert check(np.array(["1"], object), 1).difference


def test_a_constant_stands_for_every_value_but_not_for_none():
    assert check([[2.0], [2.0]], 2).difference is None
    assert check([[2.0], [3.0]], 2).difference == "y[1, 0] is 3 where it should be 2"
    assert check(np.zeros((0, 4)), 2).difference == "y is empty"


def test_shapes_must_agree_but_for_axes_of_one():
    assert check(np.ones((3, 1)), np.ones(3)).difference is None
    assert check(np.ones((3, 2)), np.ones((2, 3))).difference == "y has the shape (3, 2), not (2, 3)"


def test_the_last_value_of_a_large_output_is_checked():
    wanted = np.ones(2_500_000, np.float32)
    assert check(np.append(wanted[1:], 3), wanted).difference == "y[2499999] is 3 where it should be 1"


def test_a_nan_is_not_reported_as_a_small_error():
    assert worst([check([1.0], [1.0]), check([np.nan], [1.0]), check([2.0], [1.0])]).max_abs_error is None


@pytest.mark.parametrize(
    ("values", "saturated"), [([0, 1, 2e-6, np.nan], True), ([0, 1, 0.8], False), (np.int64([0, 1]), False)]
)
def test_outputs_are_saturated_when_no_float_says_anything(values, saturated):
    assert is_saturated({"y": np.array(values)}) == saturated


def test_first_values_fit_in_json():
    outputs = {"a": np.float32([0.802032]), "b": np.array(np.nan), "c": np.zeros(0), "d": np.array([True])}
    assert first_values(outputs) == {"a": 0.802032, "b": None, "c": None, "d": True}
