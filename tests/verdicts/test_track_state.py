from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ortwatch.records.finding import Finding
from ortwatch.records.notice import TrackState
from ortwatch.verdicts.track_state import news, next_state
from tests.support.records import a_result, a_run


def failing(code, *results, message=""):
    finding = Finding(code, "error", message, cases=tuple(result.case.title for result in results))
    return a_run(*results, verdict="fail", findings=(finding,))


GOOD = a_run(a_result(speed="same"))
FIRST = a_run(a_result(speed="no-baseline"))
UNSURE = a_run(a_result(speed="inconclusive"))
SLOW = failing("slower", a_result(speed="slower"))
CRASHED = failing("crashed", a_result(status="failed"))
UNMEASURED = a_run(verdict="error", findings=(Finding("image-missing", "error", ""),))


def heard(*runs, hours_apart=24):
    state, kinds = TrackState(), []
    for step, run in enumerate(runs):
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=step * hours_apart)
        told, state = state, next_state(state, replace(run, started=started))
        kinds.append(news(told, state))
    return kinds


def test_a_first_pass_and_good_nights_say_nothing():
    assert heard(FIRST, GOOD, GOOD) == [None, None, None]


def test_three_failing_nights_and_a_recovery_are_two_pieces_of_news():
    assert heard(CRASHED, CRASHED, CRASHED, FIRST) == ["broke", None, None, "recovered"]


def test_another_code_or_provider_is_a_different_break():
    on_cuda = failing("crashed", a_result(provider="cuda", status="failed"))
    assert heard(SLOW, CRASHED, on_cuda, failing("crashed")) == ["broke", *["broke-differently"] * 3]


def test_other_ratios_one_more_slow_case_or_a_warning_are_no_news():
    more = failing("slower", a_result(speed="slower"), a_result("n", speed="slower"), message="+20%")
    warned = replace(more, findings=(*more.findings, Finding("memory-grew", "warning", "")))
    assert heard(SLOW, more, warned) == ["broke", None, None]


def test_a_night_too_noisy_to_tell_is_no_recovery_from_a_slowdown():
    others_fine = a_run(a_result(speed="inconclusive"), a_result("n", speed="same"))
    assert heard(SLOW, UNSURE, SLOW, others_fine, GOOD) == ["broke", None, None, None, "recovered"]


def test_a_track_that_cannot_be_measured_says_so_once():
    assert heard(GOOD, UNMEASURED, UNMEASURED, GOOD) == [None, "unmeasured", None, "recovered"]
    assert heard(SLOW, UNMEASURED, SLOW) == ["broke", "unmeasured", "broke"]


def test_three_nights_without_a_verdict_on_speed_are_news_once():
    assert heard(GOOD, UNSURE, UNSURE, UNSURE, UNSURE, GOOD) == [None, None, None, "unjudged", None, "recovered"]


def test_nights_are_dates_in_a_row_and_not_runs():
    assert set(heard(*[UNSURE] * 6, hours_apart=8)) == {None}
    assert set(heard(UNSURE, UNSURE, GOOD, UNSURE, UNSURE)) == {None}


def test_a_strict_run_that_lacks_only_a_verdict_is_unjudged_and_not_unmeasured():
    strict = replace(UNSURE, verdict="error", findings=(Finding("unjudged", "error", ""),))
    assert heard(strict, strict, strict) == [None, None, "unjudged"]
    assert heard(replace(strict, findings=strict.findings + UNMEASURED.findings)) == ["unmeasured"]
