from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import simulated_series as shapes
from ortwatch.trends.change_points import find_steps
from ortwatch.trends.records import Step


def series(*levels, noise=0.02, seed=1):
    """From pairs of a level and its number of runs."""
    values = np.concatenate([np.full(runs, float(level)) for level, runs in levels])
    return values * np.exp(np.random.default_rng(seed).normal(0, noise, len(values)))


def places(values):
    return [step.index for step in find_steps(np.array(values, dtype=float))]


@pytest.mark.parametrize("runs", range(8))
def test_a_new_history_has_no_steps(runs):
    assert places(series((1, runs))) == []


@pytest.mark.parametrize("after", [12, 8])
def test_a_step_has_its_first_run_and_both_levels(after):
    (step,) = find_steps(series((10, 40), (after, 30)))
    assert (step.index, step.before, step.after) == (40, pytest.approx(10, rel=0.02), pytest.approx(after, rel=0.02))


@pytest.mark.parametrize(("before", "after"), [(4, 4), (5, 3), (3, 5), (6, 6), (15, 5)])
def test_a_short_series_shows_a_clear_step(before, after):
    assert places(series((1, before), (1.3, after))) == [before]


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("factor", [0.5, 1.2, 50])
@pytest.mark.parametrize("spikes", [[0], [0, 1], [-1], [-2, -1], [-3, -1], [9], [9, 10], [8, 9, 11]])
def test_spikes_are_no_steps(spikes, factor, noise):
    values = series((1, 24), noise=noise)
    values[spikes] *= factor
    assert places(values) == []


@pytest.mark.parametrize("noise", [0, 0.01])
def test_spikes_neither_move_a_step_nor_change_its_size(noise):
    values = series((1, 30), (1.1, 30), noise=noise)
    values[[0, 12, 13, 29, 32, 59]] *= 1.7
    (step,) = find_steps(values)
    assert (step.index, step.ratio) == (30, pytest.approx(1.1, abs=0.015))


@pytest.mark.parametrize("earlier", [10, 100, 2000])
def test_the_third_run_confirms_a_fresh_step(earlier):
    values = series((1, earlier), (1.25, 3))
    assert places(values[:-1]) == []
    assert places(values) == [earlier]


@pytest.mark.parametrize("runs", [3, 5, 40])
def test_a_step_that_is_undone_is_two(runs):
    assert places(series((1, 50), (1.3, runs), (1, 50))) == [50, 50 + runs]


def test_a_staircase_shows_every_step():
    assert places(series(*[(1.25**stair, 12) for stair in range(10)])) == list(range(12, 120, 12))


def test_constant_memory_shows_exact_steps():
    assert find_steps(series((512, 200), noise=0)) == []
    assert find_steps(series((512, 4), (540, 9), (512, 3), noise=0)) == [Step(4, 512, 540), Step(13, 540, 512)]


@pytest.mark.parametrize(("after", "found"), [(102.9, []), (103.1, [20]), (97.5, []), (96.9, [20])])
def test_a_step_under_three_percent_is_left_out(after, found):
    assert places(series((100, 20), (after, 20), noise=0)) == found


def test_a_step_may_bring_more_noise():
    assert places([*series((1, 60), noise=0.005), *series((1.6, 40), noise=0.1)]) == [60]


@pytest.mark.parametrize("noise", [0, 0.002, 0.02])
@pytest.mark.parametrize("runs", [12, 120, 2000])
def test_a_smooth_drift_is_no_staircase(runs, noise):
    assert places(series((1, runs), noise=noise) * np.linspace(1, 2, runs)) == []


def test_the_size_of_a_step_leaves_out_the_drift_around_it():
    (step,) = find_steps(series((1, 100), (1.2, 100), noise=0.01) * np.geomspace(1, 1.4, 200))
    assert (step.index, step.ratio) == (100, pytest.approx(1.2, abs=0.03))


@pytest.mark.parametrize(
    "shape", ["spiky", "heavy_tailed", "correlated", "wandering", "seasonal", "bursty", "growing_noise", "rounded"]
)
def test_noise_alone_is_seldom_flagged(shape):
    random = np.random.default_rng(2)
    assert sum(bool(places(shapes.simulate(getattr(shapes, shape), random, 120)[0])) for _ in range(100)) <= 5


def test_a_step_of_three_deviations_is_found_among_spikes():
    random = np.random.default_rng(2)
    cases = [shapes.simulate(shapes.spiky, random, 120, 1.06) for _ in range(200)]
    assert sum(places(values) == pytest.approx([index], abs=2) for values, index in cases) >= 186


def test_real_timings_of_one_build_beside_a_hog_have_no_steps():
    cases = np.loadtxt(Path(__file__).with_name("beside_a_hog.csv"), delimiter=",", unpack=True)
    assert [places(values) for values in cases] == [[]] * 18


@given(st.lists(st.tuples(st.floats(1e-9, 1e12), st.integers(1, 12)), min_size=1), st.sampled_from([0, 0.02, 0.5]))
def test_any_series_gives_ordered_steps_between_levels_that_it_has(levels, noise):
    values = series(*levels, noise=noise)
    values.flags.writeable = False
    steps = find_steps(values)
    assert not steps or min(np.diff([0, *(step.index for step in steps), len(values)])) >= 3
    for step in steps:
        assert values.min() <= min(step.before, step.after) <= max(step.before, step.after) / 1.0299 <= values.max()
