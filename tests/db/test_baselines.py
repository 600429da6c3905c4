import numpy as np
import pytest

from ortwatch.db.baselines import read_baselines
from ortwatch.db.decisions import accept_run, exclude_run
from ortwatch.db.queries import find_run
from ortwatch.db.writes import save_run
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Image
from ortwatch.records.finding import InputError
from ortwatch.verdicts.series import baseline_times
from ortwatch.verdicts.speed import judge_pairs
from tests.support.records import a_pair, a_result, a_run, save_nights


def baselines(database, track="track"):
    return {each.result.case.title: each.run for each in read_baselines(database, track, ["suite"]).values()}


def save(database, *results, **fields):
    return save_run(database, a_run(*(results or [a_result()]), **fields))


def test_each_cases_first_pass_on_its_track_is_its_baseline(database):
    save(database, a_result("a"), a_result("b"), purpose="candidate")
    save(database, a_result("a"), a_result("b"), track="other")
    save(database, a_result("a"), a_result("b", status="failed"), verdict="fail")
    save(database, a_result("a"), a_result("b", passed=False))
    save(database, a_result("a"), a_result("b"))
    assert baselines(database) == {"cpu a batch 1": 4, "cpu b batch 1": 5}


def test_accepting_moves_only_the_models_named_and_the_latest_decision_holds(database):
    first, second = (save(database, a_result("a"), a_result("b")) for _ in range(2))
    accept_run(database, second, ["b"], False, "worth it")
    assert baselines(database) == {"cpu a batch 1": 1, "cpu b batch 1": 2}
    accept_run(database, first, [], False, None)
    assert baselines(database) == {"cpu a batch 1": 1, "cpu b batch 1": 1}
    assert [(each.action, each.reason) for each in find_run(database, "2").decisions] == [("accept", "worth it")]


def test_an_excluded_run_is_neither_baseline_nor_point_until_that_is_undone(database):
    first, _, third = save(database), save(database), save(database)
    accept_run(database, third, [], False, None)
    exclude_run(database, third, False, "a backup was running")
    exclude_run(database, first, False, None)
    (baseline,) = read_baselines(database, "track", ["suite"]).values()
    assert (baseline.run, [point.run for point in baseline.points]) == (2, [2])
    with pytest.raises(InputError, match="excluded"):
        accept_run(database, third, [], False, None)
    exclude_run(database, third, True, None)
    assert baselines(database) == {"cpu m batch 1": 3}
    assert [each.action for each in find_run(database, "3").decisions] == ["accept", "exclude", "include"]


def test_a_candidate_is_in_no_series_unless_it_is_accepted(database):
    save(database)
    candidate = save(database, purpose="candidate")
    assert [point.run for each in read_baselines(database, "track", ["suite"]).values() for point in each.points] == [1]
    accept_run(database, candidate, [], False, None)
    assert [point.run for each in read_baselines(database, "track", ["suite"]).values() for point in each.points] == [
        1,
        2,
    ]


def test_release_0_1_keeps_the_baselines_that_it_took_from_failed_runs(database):
    old = {"verdict": "fail", "settings": {"ortwatch": "0.1.0"}}
    save(database)
    save(database, a_result(passed=False, baseline_run=1), a_result(batch=8), a_result("other"), **old)
    assert baselines(database) == {"cpu m batch 1": 1, "cpu other batch 1": 2}
    save(database, a_result(baseline_run=1), a_result(batch=8), a_result(batch=32, status="failed"), **old)
    assert baselines(database)["cpu m batch 8"] == 3


def test_a_case_is_retired_though_it_began_after_the_accepted_run(database):
    first = save(database)
    save(database, a_result(batch=8))
    accept_run(database, first, [], True, None)
    assert baselines(database) == {"cpu m batch 1": 1}
    save(database, a_result(batch=8))
    assert baselines(database)["cpu m batch 8"] == 3


def test_a_lost_provider_stays_expected_until_it_is_retired(database):
    save(database, a_result(), a_result(provider="cuda"))
    lost = save(database, a_result(), a_result(provider="cuda", status="failed"))
    accept_run(database, lost, [], False, None)
    assert baselines(database) == {"cpu m batch 1": 2, "cuda m batch 1": 1}
    assert accept_run(database, lost, [], True, None) == (1, ["cuda"])
    assert baselines(database) == {"cpu m batch 1": 2}
    save(database, a_result(provider="cuda"))
    assert baselines(database)["cuda m batch 1"] == 3


def test_a_model_that_left_its_suite_is_retired_without_touching_the_others(database):
    save(database, a_result("kept"), a_result("kept", provider="cuda"), a_result("gone"))
    later = save(database, a_result("kept"))
    with pytest.raises(InputError, match="no model 'gone'"):
        accept_run(database, later, ["gone"], False, None)
    assert accept_run(database, later, ["gone"], True, None) == (0, ["cpu"])
    assert baselines(database) == {"cpu kept batch 1": 1, "cuda kept batch 1": 1}


def test_a_run_in_which_nothing_worked_or_a_wrong_model_cant_be_accepted(database):
    broken = save(database, a_result(status="failed"))
    with pytest.raises(InputError, match="None of those cases ran"):
        accept_run(database, broken, [], False, None)
    with pytest.raises(InputError, match="no model 'typo'"):
        accept_run(database, broken, ["typo"], False, None)


def test_five_builds_that_are_each_two_percent_slower_end_in_an_alarm(database):
    """The first step passes, so a baseline that followed passes would let every one through."""
    save(database)
    random, speeds = np.random.default_rng(0), []
    for step in range(1, 6):
        (baseline,) = read_baselines(database, "track", ["suite"]).values()
        pairs = np.log(1.02**step / baseline.result.p50_ms) + random.normal(0, 0.003, 14)
        speeds.append(judge_pairs([a_pair(pair) for pair in pairs], 1e-5, 18, 0.03, 0.1).speed)
        save(database, a_result(p50_ms=1.02**step, speed=speeds[-1], passed=speeds[-1] == "same"))
    assert speeds == ["same", "slower", "slower", "slower", "slower"]


def test_a_baseline_that_was_pushed_after_its_run_can_be_pulled(database):
    save(database, build=Build("sha256:1", image=Image("app", "sha256:2")))
    save(database, build=Build("sha256:1", image=Image("app", "sha256:2", "registry.example/app@sha256:3")))
    (baseline,) = read_baselines(database, "track", ["suite"]).values()
    assert (baseline.run, baseline.build.image.digest) == (1, "registry.example/app@sha256:3")


def test_a_cases_key_never_changes_since_histories_hold_it():
    case = Case("suite", "model", "cuda", 8, "device", 2, "basic", {"use_tf32": "0"}, {"length": 128})
    assert case.key == "a96abcd7468bd1938e14bb27ace1961674c1564695fa31544e144699f0b9162a"


def test_runs_that_were_saved_late_dont_count_as_the_latest(database):
    save_nights(database, [1.0, 1.0], first=5, speed="same")
    save_nights(database, [1.2], speed="same")
    (baseline,) = read_baselines(database, "track", ["suite"]).values()
    assert (baseline.run, [point.run for point in baseline.points]) == (1, [3, 1, 2])
    assert baseline_times(baseline, baseline.points) == [1.0, 1.0]
