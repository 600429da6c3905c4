import pytest

from ortwatch.notify.message import body, title
from ortwatch.overview.records import Notice, TrackState
from ortwatch.records.environment import Build, Change
from ortwatch.records.finding import Finding
from tests.support.records import a_result, a_run


def test_a_message_has_the_verdict_the_worst_cases_what_changed_and_the_fix():
    results = [a_result(model, "cuda", speed="slower") for model in "abcde"]
    titles = tuple(result.case.title for result in results)
    lines = "".join(f"\n- {case}: +{50 - 10 * place}%" for place, case in enumerate(titles))
    run = a_run(
        *results,
        verdict="fail",
        number=12,
        uuid="0123abcd-and-so-on",
        build=Build(label="nightly-42"),
        changes=(Change("onnxruntime", "1.21.1", "1.22.0"),),
        findings=(Finding("slower", "error", f"5 cases are slower.{lines}", "Undo what changed.", titles),),
    )
    notice = Notice("broke-differently", run, "t4", TrackState("broken", ("crashed on cuda",)))
    assert title(notice) == "ortwatch: track on t4 broke differently"
    assert body(notice).splitlines() == [
        "FAIL: 5 of 5 cases ran, 5 slower, 5 with outputs unchecked. Saved as run 12.",
        "suite on local, build nightly-42, host host",
        "Before: crashed on cuda",
        "",
        "slower: 5 cases are slower.",
        "- cuda a batch 1: +50%",
        "- cuda b batch 1: +40%",
        "- cuda c batch 1: +30%",
        "Fix: Undo what changed.",
        "",
        "Changed: onnxruntime 1.21.1 -> 1.22.0",
        "More: ortwatch show 0123abcd",
    ]


def test_a_message_stays_short_and_holds_no_password_whatever_the_target_printed():
    findings = [Finding(f"code-{n}", "error", "https://me:hunter2@x \x1b[2J" + "x" * 9000) for n in range(50)]
    text = body(Notice("broke", a_run(verdict="fail", findings=tuple(findings))))
    assert len(text) < 1000
    assert "hunter2" not in text and "\x1b" not in text


def test_an_unjudged_track_is_told_why():
    why = Finding("speed-inconclusive", "warning", "The host is noisy.", "Raise `budget`.", ("cpu m batch 1",))
    text = body(Notice("unjudged", a_run(findings=(Finding("cuda-skipped", "warning", ""), why))))
    assert text.endswith("\n\nspeed-inconclusive: The host is noisy.\nCases: cpu m batch 1\nFix: Raise `budget`.")


@pytest.mark.parametrize("address", ["http://127.0.0.1:4300", "https://ci.example/" + "long/" * 60, "http://[::1]:80/"])
def test_a_message_ends_with_a_whole_link_to_its_run_unless_that_was_not_saved(address, monkeypatch):
    monkeypatch.setenv("ORTWATCH_DASHBOARD_URL", address)
    assert body(Notice("recovered", a_run(number=12))).splitlines()[-1] == f"{address.rstrip('/')}/#run/12"
    assert "://" not in body(Notice("unmeasured", a_run(verdict="error")))
