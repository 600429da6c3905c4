import json
import sys
import time

import pytest

from gpu_bundle.results import Results
from gpu_bundle.workers import run_checks


def outcome(tmp_path, code, seconds=600, patience=600):
    results = Results(tmp_path / "results.json", ["first", "second"])
    run_checks([sys.executable, "-c", code], ["first", "second"], results, time.monotonic() + seconds, patience)
    document = json.loads((tmp_path / "results.json").read_text())
    return document["verdict"], [(check["status"], check["reason"]) for check in document["checks"].values()]


def test_only_a_run_whose_checks_all_ended_well_passes(tmp_path):
    code = "from gpu_bundle.workers import report; report('first', 'passed'); report('second', 'measured')"
    assert outcome(tmp_path, code) == ("pass", [("passed", None), ("measured", None)])


def test_a_worker_that_exits_0_without_a_result_fails_with_what_it_printed(tmp_path):
    reason = "Its process ended without a result.\nnothing to do\n"
    assert outcome(tmp_path, "print('nothing to do')") == ("fail", [("failed", reason)] * 2)


@pytest.mark.parametrize(("limit", "status"), [("seconds", "not run"), ("patience", "unfinished")])
def test_a_silent_worker_is_stopped_and_its_checks_dont_pass(tmp_path, limit, status):
    verdict, checks = outcome(tmp_path, "import time; time.sleep(600)", **{limit: 0.1})
    assert (verdict, [check[0] for check in checks]) == ("incomplete", [status] * 2)
