"""On which run `trend` puts a step, what it blames, and which steps a period shows."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from ortwatch.cli.group import cli
from ortwatch.db.database import Database
from ortwatch.records.environment import Environment
from tests.support.records import save_nights
from tests.support.transfers import command

STEP = 20
"""The night. Its run is number 21."""
NOISE = np.tile([0.98, 1.02, 1.0, 0.99, 1.01], 8)


def times(*spikes):
    values = np.repeat([1.0, 1.18], STEP) * NOISE
    values[list(spikes)] *= 1.4
    return values


def upgrades(**nights):
    """Each package is upgraded on its night."""
    return lambda night: Environment(packages={name: "2" if night >= at else "1" for name, at in nights.items()})


def pairs(ratio, speed=lambda night: None):
    """Every run but the first is timed in pairs against the first."""
    return {
        "ratio": lambda night: ratio(night) if night else None,
        "compared_by": lambda night: "pairs" if night else None,
        "baseline_run": lambda night: 1 if night else None,
        "speed": lambda night: speed(night) or ("slower" if ratio(night) > 1.03 else "same"),
    }


def slower(night):
    return 1.18 if night >= STEP else 1.0


def found(*flags):
    (series,) = command("trend", *flags)["series"]
    return [
        (point["run"], point["earliest_run"], point["latest_run"], [change["component"] for change in point["changes"]])
        for point in series["change_points"]
    ]


@pytest.mark.parametrize("metric", ["p50", "throughput"])
@pytest.mark.parametrize("spikes", [[20], [20, 21]])
def test_pairs_place_a_step_whose_first_nights_are_spikes(spikes, metric):
    values, environment = times(*spikes), upgrades(cause=20, other=20 + len(spikes))
    save_nights(Database(None), values, environment=environment, items_per_s=lambda at: 1 / values[at], **pairs(slower))
    assert found("--metric", metric) == [(21, 21, 21, ["package cause"])]


def test_without_pairs_all_that_changed_where_the_step_may_be_is_listed():
    save_nights(Database(None), times(20), environment=upgrades(early=18, cause=20, other=21))
    assert found() == [(22, 21, 22, ["package cause", "package other"])]
    assert "anywhere from run 21 to run 22" in CliRunner().invoke(cli, ["trend"]).stdout


def test_a_change_that_was_undone_where_the_step_may_be_is_listed_if_nothing_else_changed():
    def environment(night):
        return Environment(packages={"undone": "2" if night == STEP else "1"})

    save_nights(Database(None), times(20), environment=environment)
    assert found() == [(22, 21, 22, ["package undone"])]


def test_without_pairs_the_runtime_is_a_likelier_cause_than_a_package():
    def environment(night):
        return replace(upgrades(other=21)(night), onnxruntime="1.22" if night >= STEP else "1.21")

    save_nights(Database(None), times(20), environment=environment)
    assert found() == [(21, 21, 22, ["onnxruntime", "package other"])]


def test_an_inconclusive_night_leaves_the_place_open():
    judged = pairs(slower, lambda night: "inconclusive" if night == STEP else None)
    save_nights(Database(None), times(20), environment=upgrades(cause=20, other=21), **judged)
    assert found() == [(22, 21, 22, ["package cause", "package other"])]


def test_a_run_that_was_just_accepted_is_the_level_before_the_step():
    judged = pairs(slower) | {"baseline_run": lambda night: STEP if night >= STEP else 1 if night else None}
    save_nights(Database(None), times(20), environment=upgrades(cause=20, other=21), **judged)
    assert found() == [(21, 21, 21, ["package cause"])]


def test_a_slow_build_that_was_undone_isnt_blamed_for_a_slower_host():
    judged = pairs(lambda night: 1.18 if night == 17 else 1.0)
    save_nights(Database(None), times(17), host=lambda night: "new" if night >= STEP else "old", **judged)
    assert found() == [(21, 21, 21, ["host"])]


@pytest.mark.parametrize(
    ("period", "runs"),
    [
        (["--since=2026-01-20T00:00Z"], range(20, 41)),
        (["--since=2026-01-21T00:00Z"], range(21, 41)),
        (["--until=2026-01-22T00:00Z"], range(1, 22)),
        (["--since=2026-01-21T00:00Z", "--until=2026-01-22T00:00Z"], [21]),
        (["--since=2026-01-22T00:00Z"], range(22, 41)),
        (["--until=2026-01-21T00:00Z", "--since=0001-01-02T00:00Z"], range(1, 21)),
    ],
)
def test_a_period_has_the_steps_inside_it_with_the_figures_that_the_whole_history_gives(period, runs):
    save_nights(Database(None), times(), environment=upgrades(cause=20))
    (whole,), (part,) = (command("trend", *flags)["series"] for flags in ([], period))
    assert [point["run"] for point in whole["change_points"]] == [21]
    assert part["points"] == [point for point in whole["points"] if point["run"] in runs]
    assert part["change_points"] == (whole["change_points"] if 21 in runs else [])


def test_a_step_on_the_first_run_after_a_long_pause_is_in_a_period_that_starts_there():
    save_nights(Database(None), times()[:STEP])
    save_nights(Database(None), times()[STEP:], first=400)
    assert [run for run, *_ in found("--since=2027-01-01")] == [21]


def test_a_series_without_a_run_in_the_period_is_left_out():
    save_nights(Database(None), [1.0] * 3)
    assert command("trend", "--since=2026-02-01")["series"] == []
