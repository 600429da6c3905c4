from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from ortwatch.db.writes import save_run
from ortwatch.notify.claims import CLAIM_LASTS, claim_notice, settle_notice
from ortwatch.records.finding import Finding
from tests.support.records import a_result, a_run

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def broken(database, **fields):
    return save_run(database, a_run(verdict="fail", findings=(Finding("crashed", "error", ""),), **fields))


def good(database):
    return save_run(database, a_run(a_result(speed="same")))


def tell(database, run, work_pool=None, channel="chat", delivered=True, now=NOW):
    if notice := claim_notice(database, run, work_pool, channel, now):
        settle_notice(database, notice, channel, delivered)
    return notice and notice.kind


def test_each_track_suite_work_pool_and_channel_has_a_state_of_its_own(database):
    for expected in ("broke", None):
        assert {
            tell(database, broken(database)),
            tell(database, broken(database, track="other")),
            tell(database, broken(database, suite="other")),
            tell(database, broken(database), work_pool="t4"),
            tell(database, broken(database), channel="mail"),
        } == {expected}
        assert tell(database, good(database), work_pool="h100") is None


def test_of_several_workers_that_find_the_same_fault_at_once_one_sends(database):
    runs = [broken(database) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        notices = pool.map(lambda run: claim_notice(database, run, None, "chat", NOW), runs)
    assert [notice.kind for notice in notices if notice] == ["broke"]


def test_what_was_not_delivered_is_offered_until_it_is(database):
    kinds = [tell(database, broken(database), delivered=delivered) for delivered in (False, False, True, True)]
    assert kinds == ["broke", "broke", "broke", None]


def test_news_whose_sender_died_is_sent_by_a_later_run(database):
    assert claim_notice(database, broken(database), None, "chat", NOW)
    assert tell(database, broken(database)) is None
    assert tell(database, broken(database), now=NOW + CLAIM_LASTS) == "broke"


def test_a_claim_whose_answer_was_lost_can_be_made_again(database):
    run = broken(database)
    assert [claim_notice(database, run, None, "chat", NOW).kind for _ in range(2)] == ["broke", "broke"]


def test_newer_news_does_not_wait_for_a_slow_sender(database):
    slow = claim_notice(database, broken(database), None, "chat", NOW)
    assert tell(database, good(database)) == "recovered"
    settle_notice(database, slow, "chat", True)
    assert tell(database, good(database)) is None


def test_a_run_that_a_later_one_has_overtaken_says_nothing(database):
    earlier, later = broken(database), good(database)
    assert [tell(database, later), tell(database, earlier)] == [None, None]
