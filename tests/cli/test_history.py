from xml.etree import ElementTree

import pytest

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.records.environment import Environment, Gpu
from ortwatch.records.finding import Finding
from tests.support.command import ortwatch
from tests.support.records import a_result, a_run, save_nights


@pytest.fixture
def stepped():
    times = [1.0] * 10 + [1.2] * 10
    times[4] = 1.7
    save_nights(
        Database(None),
        times,
        "bts[red]bot\x1b[2J",
        provider="cuda",
        hardware="Tesla T4",
        environment=lambda night: Environment("1.21.1" if night < 10 else "1.22.0"),
        compared_by=lambda night: "pairs" if night >= 10 else "history",
        ratio=1.19,
        host_mb=100,
    )


def test_a_ratio_from_an_earlier_runs_pair_names_that_run():
    save_nights(Database(None), [1.0] * 3, compared_by=lambda night: "pairs" if night == 1 else "history", ratio=1.5)
    assert "+50% at run 2" in ortwatch("trend").stdout


def test_one_command_says_when_a_model_got_slower_and_what_changed(stepped):
    assert ortwatch("trend", "--model=bts", "--hardware=T4", TZ="UTC").stdout.splitlines() == [
        "track on Tesla T4",
        "",
        "cuda bts[red]bot batch 1  20 runs, 2026-01-01 to 2026-01-20",
        "  p50        ▁▁▁▁█▁▁▁▁▁██████████  last 1.20 ms",
        "  in pairs             ▅▅▅▅▅▅▅▅▅▅  +19% on baseline",
        "                       ^",
        "  ^ 2026-01-11 slower +20%, 1.00 -> 1.20 ms, at build n10 (run 11)",
        "    onnxruntime: 1.21.1 -> 1.22.0",
        "    Timed in pairs, it was +19% on its baseline.",
        "",
        "1 series, 1 change point.",
    ]


def test_trends_have_the_contracts_json_for_any_metric(stepped):
    (series,) = ortwatch("trend", "--json").json["series"]
    assert (series["provider"], series["batch"], len(series["points"])) == ("cuda", 1, 20)
    assert [(each["build"], each["ratio"]) for each in series["change_points"]] == [("n10", pytest.approx(1.2))]
    (memory,) = ortwatch("trend", "--json", "--metric=memory", "--since=2026-01-16", TZ="UTC").json["series"]
    assert ([each["value"] for each in memory["points"]], memory["change_points"]) == ([100] * 5, [])


def test_a_narrowed_run_keeps_its_whole_verdict():
    failure = Finding("load-failed", "error", "It broke.", cases=("cpu b batch 1",))
    save_run(Database(None), a_run(a_result("a"), a_result("b", status="failed"), verdict="fail", findings=(failure,)))
    save_run(Database(None), a_run(a_result("b")))
    shown = ortwatch("show", "last", "--model=a").stdout
    assert "It broke" not in shown
    assert shown.splitlines()[-1].startswith("FAIL: 1 of 2 cases ran, 1 failed")
    (listed,) = ortwatch("history", "--model=a", "--json").json["runs"]
    assert (listed["verdict"], [each["model"] for each in listed["results"]]) == ("fail", ["a"])


def test_a_report_of_the_tracks_cant_hide_a_failure_on_one_gpu_behind_a_pass_on_another(tmp_path):
    database, t4, a100 = Database(None), Environment(gpus=(Gpu("T4"),)), Environment(gpus=(Gpu("A100"),))
    save_run(database, a_run(a_result(), host="one", environment=t4))
    save_run(database, a_run(host="one", verdict="fail"))
    save_run(database, a_run(a_result(), host="two", environment=a100))
    save_run(database, a_run(a_result(), host="one", environment=t4, purpose="candidate"))
    assert ortwatch("report", "--out", tmp_path / "r.md", "--out", tmp_path / "r.xml").code == 0
    assert [suite.get("failures") for suite in ElementTree.parse(tmp_path / "r.xml").getroot()] == ["1", "0"]
    assert (tmp_path / "r.md").read_text().startswith("## ortwatch: 1 of 2 passed\n")
    nothing = ortwatch("report", "--out", tmp_path / "none.html", "--track=other")
    assert (nothing.code, (tmp_path / "none.html").exists()) == (2, False)


def test_an_older_measurement_is_never_shown_as_a_pass(tmp_path):
    save_nights(Database(None), [1.0], purpose="imported", imported=True)
    assert ortwatch("show", "1").stdout.splitlines()[-1] == "Not judged: 1 older measurement, imported as run 1."
    assert ortwatch("report", "--out", tmp_path / "r.xml").code == 2


def test_a_track_that_has_stopped_isnt_green(tmp_path):
    save_nights(Database(None), [1.0] * 5, speed="same")
    ortwatch("report", "--out", tmp_path / "now.xml")
    ortwatch("report", "--out", tmp_path / "then.xml", "--until=2026-01-05", TZ="UTC")
    errors = [ElementTree.parse(tmp_path / name).find("testsuite").get("errors") for name in ("now.xml", "then.xml")]
    assert errors == ["1", "0"]
