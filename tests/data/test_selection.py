import time
from datetime import UTC, datetime, timedelta

import pytest

from ortwatch.data.selection import make_selection
from ortwatch.records.finding import InputError


@pytest.fixture
def in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()


def test_a_date_is_its_whole_local_day(in_new_york):
    selection = make_selection({"since": "2026-03-01", "until": "2026-03-01"})
    assert (selection.since, selection.until) == tuple(datetime(2026, 3, day, 5, tzinfo=UTC) for day in (1, 2))


def test_a_time_keeps_its_zone(in_new_york):
    assert make_selection({"until": "2026-03-01T02:00Z"}).until == datetime(2026, 3, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(("typed", "days"), [("30d", 30), ("2W", 14), ("48 h", 2), ("1y", 365)])
def test_an_age_counts_back_from_now(typed, days):
    before = datetime.now(UTC)
    assert before <= make_selection({"since": typed}).since + timedelta(days) <= datetime.now(UTC)


@pytest.mark.parametrize("typed", ["", "30", "3m", "01/02/2026", "2026-13-01", "99999999999d"])
def test_an_unclear_time_is_refused(typed):
    with pytest.raises(InputError, match="such as 12h"):
        make_selection({"since": typed})


@pytest.mark.parametrize("filters", [{"model": []}, {"since": timedelta(days=3)}, {"until": 30}, {"batch": 10**23}])
def test_a_filter_that_could_only_be_a_slip_is_refused(filters):
    with pytest.raises(InputError):
        make_selection(filters)
