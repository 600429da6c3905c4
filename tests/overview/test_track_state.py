"""A track's state, as notifications, the page and the JUnit report all give it from one history."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4
from xml.etree import ElementTree

import pytest

from ortwatch.db.database import Database
from ortwatch.db.decisions import accept_run, exclude_run
from ortwatch.db.writes import save_run
from ortwatch.notify.claims import claim_notice, settle_notice
from ortwatch.notify.message import body, title
from ortwatch.overview.queries import latest_runs, read_overview
from ortwatch.records.environment import Build, Change, Environment, Gpu
from ortwatch.records.finding import Finding
from ortwatch.records.request import Selection
from ortwatch.report.junit import runs_junit
from tests.support.records import a_result, a_run
from tests.support.transfers import command

START = datetime(2020, 1, 1, tzinfo=UTC)
ACCEPT = "Undo it, or: ortwatch accept 0123abcd"


def fine(model="m", **fields):
    return a_result(model, **{"speed": "same", "outputs": "match", "baseline_run": 1, **fields})


def failing(code, *results, also=(), fix=None, verdict="fail"):
    finding = Finding(code, "error", "", fix).about(result.case for result in results)
    return a_run(*(replace(each, passed=False) for each in results), *also, verdict=verdict, findings=(finding,))


def undecided(code):
    return failing(code, fine(speed="inconclusive"), verdict="error")


def of_build(run, letter):
    return replace(run, build=Build("sha256:" + letter * 64))


FIRST = a_run(a_result(speed="no-baseline"))
GOOD = a_run(fine())
UNBOUNDED = a_run(fine(speed="inconclusive"))  # Release 0.1 passed these.
BOUNDED = replace(UNBOUNDED, settings={"margin": 0.1})
SLOW = failing("slower", fine(speed="slower"))
WRONG = failing("outputs-differ", fine(outputs="differ"), fix=ACCEPT)
CRASHED = failing("crashed", a_result(status="failed", baseline_run=1))
LOST_CUDA = failing("provider-lost", a_result(provider="cuda", status="failed", baseline_run=1), also=[fine()])
UNMEASURED = failing("image-missing", verdict="error")


class Track:
    def __init__(self, database):
        self.database, self.runs, self.notice = database, [], None

    def save(self, run, hours_apart=24):
        time = self.runs[-1].started + timedelta(hours=hours_apart) if self.runs else START
        self.runs.append(save_run(self.database, replace(run, uuid=str(uuid4()), started=time, finished=time)))
        return self.runs[-1]

    def hears(self, *runs, hours_apart=24):
        kinds = []
        for run in runs:
            if notice := claim_notice(self.database, self.save(run, hours_apart), None, "chat", START):
                settle_notice(self.database, notice, "chat", True)
                self.notice = notice
            kinds.append(notice and notice.kind)
        return kinds

    def accept(self, number, *models, retire=False):
        accept_run(self.database, self.runs[number - 1], models, retire, None)

    @property
    def health(self):
        """What the page says, which the JUnit report must agree with."""
        selection = Selection(builds=tuple(letter * 7 for letter in "abc"))  # So that it hasn't stopped.
        (status,) = read_overview(self.database, selection).statuses
        (suite,) = ElementTree.fromstring(runs_junit(latest_runs(self.database, selection)))
        assert (suite.get("failures") == suite.get("errors") == "0") == (status.health == "good")
        return status.health


@pytest.fixture
def track(tmp_path):
    """It starts with a baseline for m and n on the CPU, and for m on CUDA."""
    track = Track(Database(str(tmp_path / "history.db")))
    cases = [a_result(), a_result("n"), a_result(provider="cuda")]
    assert track.hears(a_run(*(replace(case, speed="same") for case in cases))) == [None]
    return track


RELAXED = replace(
    BOUNDED,
    results=(fine(speed="inconclusive", ratio=1.5, ratio_interval=(0.9, 2.5)),),
    findings=(Finding("speed-inconclusive", "warning", "", cases=(fine().case.title,)),),
)
STORIES = {
    "good nights say nothing": ([GOOD, BOUNDED, BOUNDED, BOUNDED], "- - - -", "good"),
    "a fault is told once": ([CRASHED, CRASHED, CRASHED, FIRST], "broke - - recovered", "good"),
    "another code is news": ([CRASHED, failing("hung", *CRASHED.results), CRASHED], "broke differs differs", "broken"),
    "one more slow case is no news": ([SLOW, failing("slower", fine(), fine("n"))], "broke -", "broken"),
    "an outage is told once": ([UNMEASURED, UNMEASURED, GOOD], "unmeasured - recovered", "good"),
    "an outage ends no slowdown": ([SLOW, UNMEASURED, UNBOUNDED], "broke unmeasured broke", "broken"),
    "an undecided run ends no slowdown": ([SLOW, undecided("speed-inconclusive"), SLOW], "broke - -", "broken"),
    "a month of noise ends no slowdown": ([SLOW, *[UNBOUNDED] * 30], "broke" + " -" * 30, "broken"),
    "a relaxed rule ends no slowdown": ([SLOW, RELAXED], "broke -", "broken"),
    "a bound ends a slowdown": ([SLOW, BOUNDED], "broke recovered", "good"),
    "identity ends a slowdown": ([SLOW, a_run(fine(compared_by="identity"))], "broke recovered", "good"),
    "old evidence counts": ([LOST_CUDA, a_run(fine(provider="cuda")), *[GOOD] * 4], "broke recovered - - - -", "good"),
    "each slow case needs evidence": ([failing("slower", fine(), fine("n")), GOOD], "broke -", "broken"),
    "a crash hides no slowdown": ([SLOW, CRASHED, UNBOUNDED], "broke differs differs", "broken"),
    "unchecked outputs end no difference": ([WRONG, a_run(fine(outputs="unchecked"))], "broke -", "broken"),
    "uncompared outputs end no difference": ([WRONG, undecided("outputs-uncompared")], "broke -", "broken"),
    "matching outputs end a difference": ([WRONG, UNBOUNDED], "broke recovered", "good"),
    "a first run ends no growth": ([failing("memory-grew", fine()), FIRST, GOOD], "broke - recovered", "good"),
    "fewer providers are no recovery": ([LOST_CUDA, GOOD], "broke -", "broken"),
    "a case that never worked can be dropped": (
        [failing("provider-not-in-build", a_result(provider="openvino", status="failed"), also=[fine()]), GOOD],
        "broke recovered",
        "good",
    ),
    "a fault of the whole run ends when it runs": ([failing("no-runtime"), GOOD], "broke recovered", "good"),
    "an undecided run is news at once": ([undecided("speed-inconclusive")] * 2, "unjudged -", "unjudged"),
    "an undecided run is no recovery": ([CRASHED, undecided("unjudged"), GOOD], "broke unjudged recovered", "good"),
    "a slower host is always news": (
        [undecided("speed-inconclusive"), undecided("host-slower"), SLOW, undecided("host-slower")],
        "unjudged unjudged broke unjudged",
        "broken",
    ),
    "three nights without a verdict are news": ([UNBOUNDED] * 4, "- - unjudged -", "unjudged"),
    "those nights come in a row": ([UNBOUNDED, UNBOUNDED, GOOD, UNBOUNDED], "- - - -", "good"),
}


@pytest.mark.parametrize(("runs", "news", "health"), STORIES.values(), ids=STORIES)
def test_only_evidence_ends_a_fault(track, runs, news, health):
    heard = [(kind or "-").replace("broke-differently", "differs") for kind in track.hears(*runs)]
    assert (heard, track.health) == (news.split(), health)


def on(version, run):
    return replace(run, environment=Environment(version))


CRASHED_N = failing("crashed", a_result("n", status="failed", baseline_run=1), also=[fine()])
BREAKS = {
    "codes vary": ([CRASHED, failing("hung", *CRASHED.results), CRASHED], 3),
    "a run can't measure": ([SLOW, replace(UNMEASURED, build=Build()), SLOW], 3),
    "the last run can't measure": ([SLOW, SLOW, replace(UNMEASURED, build=Build())], 3),
    "it begins with an outage": ([replace(UNMEASURED, build=Build()), CRASHED], 4),
    "it begins undecided": ([undecided("speed-inconclusive"), SLOW], 4),
    "it begins within the margin": ([BOUNDED, SLOW], 4),
    "noisy passes come between": ([SLOW, UNBOUNDED, SLOW, UNBOUNDED, SLOW], 3),
    "passes leave the case out": ([LOST_CUDA, GOOD, LOST_CUDA, GOOD], 3),
    "one fault follows another": ([CRASHED, CRASHED_N], 3),
}


@pytest.mark.parametrize(("runs", "since"), BREAKS.values(), ids=BREAKS)
def test_a_break_is_compared_with_the_last_good_run_whatever_came_after_it(track, runs, since):
    for run in [on("1.21", GOOD), *(on("1.22", run) for run in runs)]:
        track.save(run)
    for selection in (Selection(), Selection(since=track.runs[-1].started)):
        (status,) = read_overview(track.database, selection).statuses
        assert (status.since, status.changes) == (since, (Change("onnxruntime", "1.21", "1.22"),))


@pytest.mark.parametrize("accepted", [False, True])
def test_a_break_after_a_recovery_or_an_accept_is_a_new_one(track, accepted):
    for run in (on("1.20", SLOW), on("1.21", SLOW if accepted else GOOD), on("1.22", CRASHED)):
        track.save(run)
    if accepted:
        track.accept(3)
    (status,) = read_overview(track.database, Selection()).statuses
    assert (status.since, status.changes) == (4, (Change("onnxruntime", "1.21", "1.22"),))


def test_a_night_that_repeated_an_accepted_fault_is_not_the_start_of_the_next_break(track):
    for run in (on("1.21", of_build(SLOW, "b")), on("1.21", of_build(SLOW, "b"))):
        track.save(run)
    track.accept(2)
    track.save(on("1.22", of_build(CRASHED, "c")))
    (status,) = read_overview(track.database, Selection()).statuses
    assert (status.since, status.runs_since, status.changes[0]) == (4, 1, Change("onnxruntime", "1.21", "1.22"))


def test_a_period_that_starts_long_after_a_fault_has_it_unless_a_run_in_between_ended_it(track):
    def status():
        (found,) = read_overview(track.database, Selection(since=track.runs[-1].started)).statuses
        return found.health, found.cause, found.changes

    for run in [on("1.21", GOOD), on("1.22", LOST_CUDA), *[GOOD] * 22]:
        track.save(run, hours_apart=24 * 30)
    assert status() == ("broken", 3, (Change("onnxruntime", "1.21", "1.22"),))
    for run in [a_run(fine(provider="cuda")), *[GOOD] * 22]:
        track.save(run, hours_apart=24 * 30)
    assert status() == ("good", len(track.runs), None)


def test_a_track_that_was_never_good_has_nothing_to_be_compared_with(tmp_path):
    track = Track(Database(str(tmp_path / "history.db")))
    track.hears(UNMEASURED, CRASHED, CRASHED)
    (status,) = read_overview(track.database, Selection()).statuses
    assert (status.since, status.changes) == (2, None)


def test_a_new_model_file_is_the_first_change_even_if_it_makes_another_case(track):
    track.save(on("1.21", a_run(fine(model_hash="old", inputs_hash="one"))))
    new = fine(model_hash="new", inputs_hash="two")
    track.save(on("1.22", failing("outputs-differ", replace(new, case=replace(new.case, dims={"length": 16})))))
    (status,) = read_overview(track.database, Selection()).statuses
    assert [change.component for change in status.changes] == ["model m", "onnxruntime"]


def test_nights_are_dates_and_not_runs(track):
    assert set(track.hears(*[UNBOUNDED] * 5, hours_apart=8)) == {None}


def test_a_message_names_the_fault_that_its_run_could_not_check(track):
    track.hears(SLOW, UNMEASURED, undecided("speed-inconclusive"))
    assert title(track.notice) == "ortwatch: track is still broken"
    assert "Not shown to be mended: slower on cpu in run 2" in body(track.notice)


@pytest.mark.parametrize("run", [SLOW, WRONG, failing("memory-grew", fine()), undecided("host-slower")])
@pytest.mark.parametrize("accepted", [2, 3])
def test_accepting_any_run_of_the_build_mends_the_track_at_once(track, run, accepted):
    track.hears(of_build(run, "b"), of_build(run, "b"))
    track.accept(accepted)
    assert (track.health, track.hears(UNBOUNDED), track.health) == ("good", ["recovered"], "good")


def test_a_regression_after_an_accepted_one_is_news(track):
    track.hears(SLOW)
    track.accept(2)
    assert track.hears(*[failing("slower", fine(speed="slower", baseline_run=2))] * 2) == ["broke", None]


@pytest.mark.parametrize(
    ("runs", "accepted"),
    [
        ([SLOW], 1),
        ([of_build(SLOW, "b"), of_build(SLOW, "c")], 2),
        ([failing("outputs-differ", fine(outputs="differ"), fix="Widen `tolerance`.")], 2),
        ([LOST_CUDA], 2),
        ([failing("provider-lost", also=[fine()])], 2),
    ],
    ids=["the old baseline", "another build", "not the expected values", "a case that failed", "a lost GPU"],
)
def test_an_accept_that_mends_nothing_leaves_the_track_broken(track, runs, accepted):
    track.hears(*runs)
    track.accept(accepted)
    assert track.health == "broken"


def test_accepting_one_model_leaves_the_others_fault(track):
    track.hears(failing("slower", fine(), fine("n")))
    track.accept(2, "m")
    assert track.health == "broken"
    (reported,) = latest_runs(track.database, Selection())
    assert [result.passed for result in reported.results] == [True, False]
    track.accept(2, "n")
    assert track.health == "good"


def test_accepting_a_candidate_of_the_same_build_counts(track):
    track.save(replace(of_build(SLOW, "b"), purpose="candidate"))
    track.hears(of_build(SLOW, "b"))
    track.accept(2)
    assert track.health == "good"


@pytest.mark.parametrize(("run", "models"), [(LOST_CUDA, ()), (failing("model-gone", also=[fine()]), ("n",))])
def test_retiring_what_was_lost_mends_the_track(track, run, models):
    track.hears(run)
    track.accept(2)
    assert track.health == "broken"
    track.accept(2, *models, retire=True)
    assert track.health == "good"


def test_each_model_that_has_gone_must_be_retired(tmp_path):
    track = Track(Database(str(tmp_path / "history.db")))
    track.hears(a_run(*map(a_result, "mno")), failing("model-gone", also=[fine()]))
    track.accept(2, "n", retire=True)
    assert track.health == "broken"
    track.accept(2, "o", retire=True)
    assert track.health == "good"


def test_excluding_a_run_ends_its_faults_and_undoes_its_accept(track):
    track.hears(SLOW, SLOW)
    track.accept(3)
    exclude_run(track.database, track.runs[2], undo=False, reason=None)
    assert track.health == "broken"
    exclude_run(track.database, track.runs[1], undo=False, reason=None)
    assert (track.health, track.hears(UNBOUNDED)) == ("good", ["recovered"])


def test_a_pass_on_another_gpu_is_no_recovery(track):
    def using(gpu, run):
        return replace(run, environment=Environment(gpus=(Gpu(gpu),)))

    runs = using("T4", CRASHED), using("L4", GOOD), using("T4", CRASHED), using("T4", GOOD)
    assert track.hears(*runs) == ["broke", None, None, "recovered"]


def of_suite(suite, **fields):
    result = fine(**fields)
    return replace(result, case=replace(result.case, suite=suite))


def two_suites(**codes):
    """A run of the suites a and b, whose cases share a title, with an error for each suite that is named."""
    results = {suite: of_suite(suite, passed=suite not in codes) for suite in "ab"}
    findings = [Finding(code, "error", code).about([results[suite].case]) for suite, code in codes.items()]
    return a_run(*results.values(), verdict="fail" if codes else "pass", findings=tuple(findings))


def failures(track):
    root = ElementTree.fromstring(runs_junit(latest_runs(track.database, Selection())))
    tests = root.findall("*/testcase[failure]")
    return {test.get("classname"): test[0].get("message") for test in tests if test.get("name") != "verdict"}


def test_of_two_cases_with_one_title_each_has_only_its_own_error(track, tmp_path):
    track.hears(two_suites(a="slower", b="memory-grew"))
    assert failures(track) == {"a": "slower", "b": "memory-grew"}
    command("export", "--db", track.database.name, "--out", tmp_path / "all.jsonl")
    command("import", tmp_path / "all.jsonl", "--db", tmp_path / "copy.db")
    for history in (track.database.name, tmp_path / "copy.db"):
        shown = command("show", 2, "--model=m", "--db", history)
        blamed = [(finding["cases"], finding["case_keys"]) for finding in shown["findings"]]
        assert blamed == [(["cpu m batch 1"], [result["case_key"]]) for result in shown["results"]]
    run = track.runs[-1]
    assert run.showing({run.results[1].case.key}).findings == run.findings[1:]


def test_a_namesake_neither_ends_a_fault_nor_keeps_it_open(track):
    assert track.hears(two_suites(a="slower"), a_run(of_suite("b"))) == ["broke", None]
    assert failures(track) == {"a": "slower"}
    assert track.hears(a_run(of_suite("a"), of_suite("b", speed="no-baseline"))) == ["recovered"]


def test_a_case_with_changed_settings_ends_its_fault(track):
    assert track.hears(SLOW, a_run(replace(fine(), case=replace(fine().case, threads=7)))) == ["broke", "recovered"]


def test_a_run_that_has_only_titles_blames_the_namesake_that_failed(track):
    run = two_suites(a="slower")
    assert track.hears(replace(run, findings=(replace(run.findings[0], case_keys=()),))) == ["broke"]
    assert failures(track) == {"a": "slower"}
    assert track.hears(two_suites()) == ["recovered"]
