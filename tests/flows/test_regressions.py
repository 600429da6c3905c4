"""Builds that got worse, for real. Slowdowns here are several-fold, so that no load on the machine can hide them."""

import pytest

from tests.support.builds import patched_python, slower_by, with_each_session, wrong_by
from tests.support.command import ortwatch, run
from tests.support.models import DOUBLE, write_model, write_suite

WORK = "work (float[N, 200, 200] x) => (float[N, 200, 200] y) { a = MatMul(x, x)\n y = Sin(a) }"
# All but the last line is computed once, when the model is loaded, unless optimisation is off.
FOLDED = """folded (float[N, 4] x) => (float[N, 4] y) <int64[2] size = {300, 300}> {
    ones = ConstantOfShape <value = float[1] {0.001}> (size)
    product = MatMul(ones, ones)
    mean = ReduceMean(product)
    y = Add(x, mean)
}"""
NO_OPTIMISATION = with_each_session("options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL")
BRIEF_PAIRS = "speed = { budget = 1, gate = [] }\n"


def suite_in(folder, graph=WORK, settings=""):
    write_model(folder / "m.onnx", graph)
    return write_suite(folder / "suite.toml", f'batches = [1]\nthreads = 1\n{settings}[[models]]\npath = "m.onnx"')


@pytest.fixture
def build(cpu_python, tmp_path):
    return lambda name, code="", python=cpu_python: f"--target=python:{patched_python(python, tmp_path / name, code)}"


@pytest.mark.slow
def test_a_slower_build_is_timed_beside_its_baseline_and_passes_once_accepted(build, tmp_path):
    suite, slow = suite_in(tmp_path), build("slow", slower_by(3))
    assert run(suite, build("good"), "--track=app", "--label=v1").code == 0

    second = run(suite, slow, "--track=app", "--label=v2")
    (result,), (finding,) = second.results, second.findings("error")
    assert (second.code, result["speed"], result["compared_by"], result["outputs"]) == (1, "slower", "pairs", "match")
    assert 1 < result["ratio_interval"][0] <= result["ratio"] <= result["ratio_interval"][1]
    assert second.json["changes"][0]["component"] == "variable PYTHONPATH"

    compared = ortwatch("compare", "v1", "v2", "--json").json
    assert (compared["changes"], compared["results"][0]["ratio"]) == (second.json["changes"], result["ratio"])
    assert "SLOWER" in ortwatch("compare", "1", "2").stdout

    assert ortwatch(*finding["fix"].partition("ortwatch ")[2].split(), "--reason=worth it").code == 0
    assert run(suite, slow, "--track=app").code == 0
    assert "Accepted by" in ortwatch("show", "2").stdout


@pytest.mark.slow
def test_the_operator_that_got_slower_is_named(build, tmp_path):
    against = build("good").replace("--target", "--against")
    outcome = run(suite_in(tmp_path, FOLDED), build("slow", NO_OPTIMISATION), against)
    assert (outcome.code, outcome.json["purpose"]) == (1, "candidate")
    assert outcome.results[0]["operators"][0]["op"] == "MatMul"
    assert "MatMul +" in outcome.findings("error")[0]["message"]


@pytest.mark.slow
def test_a_faster_build_says_how_to_accept_it_and_the_next_is_told_that_it_lost_the_gain(build, tmp_path):
    suite, slow = suite_in(tmp_path), build("slow", slower_by(3))
    run(suite, slow, "--track=app")
    faster = run(suite, build("fast"), "--track=app")
    assert (faster.code, faster.results[0]["speed"]) == (0, "faster")
    assert "ortwatch accept" in faster.findings("info")[0]["fix"]
    assert "gain-lost" in run(suite, slow, "--track=app").codes("warning")


@pytest.mark.slow
def test_a_changed_model_is_run_in_both_builds_and_reported_as_such(build, tmp_path):
    run(suite_in(tmp_path, settings=BRIEF_PAIRS), build("old"), "--track=app")
    changed = run(suite_in(tmp_path, WORK.replace("Sin", "Cos"), BRIEF_PAIRS), build("new"), "--track=app")
    assert (changed.code, changed.results[0]["outputs"]) == (1, "differ")
    assert changed.results[0]["ratio"]
    assert "where it was" in changed.findings("error")[0]["evidence"]
    assert changed.json["changes"][-1]["component"] == "model m"
    (compared,) = ortwatch("compare", "1", "2", "--json").results
    assert (compared["outputs"], compared["compared_by"]) == ("differ", None)


def test_an_environment_that_is_no_longer_the_baselines_build_isnt_used_as_it(build, tmp_path):
    suite, old = suite_in(tmp_path), build("old")
    run(suite, old, "--track=app")
    build("old", "# upgraded")
    outcome = run(suite, build("new"), "--track=app")
    assert (outcome.code, outcome.results[0]["speed"], outcome.results[0]["compared_by"]) == (
        3,
        "inconclusive",
        "history",
    )
    assert "no longer that build" in next(
        each["message"] for each in outcome.findings() if each["code"] == "baseline-unavailable"
    )


def test_a_host_runs_no_command_that_only_the_shared_history_names(build, tmp_path):
    suite, history = suite_in(tmp_path), tmp_path / "shared.db"
    run(suite, build("old"), "--track=app", ORTWATCH_DB=history, ORTWATCH_HOME=tmp_path / "another host")
    (tmp_path / "old" / "python").write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    assert "baseline-unavailable" in run(suite, build("new"), "--track=app", ORTWATCH_DB=history).codes("warning")
    assert not (tmp_path / "started").exists()


@pytest.mark.slow
def test_a_candidate_makes_no_baseline_and_an_excluded_run_stops_being_one(build, tmp_path):
    suite = suite_in(tmp_path)
    run(suite, build("app", wrong_by(0.5)), "--candidate")
    assert run(suite, build("app", wrong_by(0.2))).results[0]["speed"] == "no-baseline"
    assert "leaves 1 case with no baseline" in ortwatch("exclude", "2", "--reason=a broken wheel").stdout
    assert run(suite, build("app")).results[0]["speed"] == "no-baseline"
    assert "excluded" in ortwatch("history").stdout


@pytest.mark.parametrize(
    ("replacement", "code", "statuses"),
    [
        (DOUBLE.replace("N", "1"), "batch-lost", ["ok", "failed"]),
        (DOUBLE.replace("x", "z"), "input-name-mismatch", ["failed", "failed"]),
    ],
)
def test_a_model_in_the_target_that_no_longer_takes_its_inputs_fails_the_build(tmp_path, replacement, code, statuses):
    model = write_model(tmp_path / "m.onnx")
    suite = write_suite(tmp_path / "s.toml", f'batches = [1, 8]\n[[models]]\npath = "target:{model}"\ninputs.x = 2')
    assert run(suite).code == 0
    write_model(model, replacement)
    outcome = run(suite)
    assert (outcome.code, [each["status"] for each in outcome.results]) == (1, statuses)
    assert set(outcome.codes("error")) - {"speed-inconclusive"} == {code, "now-fails"}


@pytest.mark.slow
def test_a_slip_in_the_suite_is_not_blamed_on_a_model_in_the_target(tmp_path):
    model, suite = write_model(tmp_path / "m.onnx"), tmp_path / "s.toml"
    text = f'batches = [1, 8]\n[[models]]\npath = "target:{model}"\n'
    run(write_suite(suite, text))
    assert run(write_suite(suite, text + "dims.N = 8")).code == 0
    write_model(model, DOUBLE.replace("Add", "Mul"))
    (tmp_path / "x.npy").write_text("no array")
    assert run(write_suite(suite, text + 'inputs.x = "x.npy"')).code == 2


def test_a_build_to_compare_with_that_cant_start_is_no_pass_and_the_measurement_is_kept(tmp_path):
    outcome = run(suite_in(tmp_path), f"--against=python:{tmp_path}/nowhere")
    assert (outcome.code, outcome.json["run"], outcome.results[0]["status"]) == (3, 1, "ok")


@pytest.mark.slow
def test_a_crash_that_shows_only_in_the_pairs_fails_the_case(build, tmp_path):
    notes = repr(str(tmp_path / "sessions"))  # The first two are the profile's and the plain measurement's.
    crash = f"import os; print(file=open({notes}, 'a'), flush=True); os.path.getsize({notes}) > 3 and os.abort()"
    outcome = run(
        suite_in(tmp_path), build("new", with_each_session(crash)), build("old").replace("--target", "--against")
    )
    assert (outcome.code, outcome.results[0]["status"], outcome.codes("error")) == (
        1,
        "failed",
        ["crashed", "now-fails"],
    )


@pytest.mark.slow
def test_builds_that_cant_share_a_device_take_turns_by_process(build, webgpu_python, tmp_path):
    """A lock is the stand-in for a GPU that has room for one process."""
    alone = with_each_session(f"""import fcntl
    if "held" not in globals():
        globals()["held"] = open({str(tmp_path / "device")!r}, "w")
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)""")
    old, new = build("old", alone, webgpu_python), build("new", alone + "# rebuilt", webgpu_python)
    outcome = run(
        suite_in(tmp_path, settings=BRIEF_PAIRS), new, old.replace("--target", "--against"), "--provider=webgpu"
    )
    assert (outcome.results[0]["status"], outcome.results[0]["compared_by"]) == ("ok", "pairs")
    assert "timed-apart" in outcome.codes("warning")


def test_a_target_that_is_lost_during_the_pairs_keeps_what_was_measured(build, tmp_path):
    notes = repr(str(tmp_path / "sessions"))
    lose = f"import os; print(file=open({notes}, 'a'), flush=True); os.path.getsize({notes}) > 2 and "
    lose += "(os.kill(os.getppid(), 15), __import__('time').sleep(60))"
    suite = suite_in(tmp_path)
    suite.write_text(suite.read_text() + "\nexpected = { y = 7 }")
    outcome = run(suite, build("new", with_each_session(lose)), build("old").replace("--target", "--against"))
    assert (outcome.code, outcome.codes("error")) == (1, ["outputs-differ", "target-unreachable"])


@pytest.mark.slow
def test_a_lost_provider_fails_unnamed_on_a_host_that_shares_only_the_history(cpu_python, webgpu_python, tmp_path):
    suite, shared = suite_in(tmp_path), {"ORTWATCH_DB": tmp_path / "shared.db"}
    assert run(suite, f"--target=python:{webgpu_python}", "--track=app", "--provider=cpu,webgpu", **shared).code == 0

    rebuilt = suite, f"--target=python:{cpu_python}", "--track=app"
    second_host = {**shared, "ORTWATCH_HOME": tmp_path / "second host"}
    lost = run(*rebuilt, **second_host)
    assert (lost.code, "provider-lost" in lost.codes("error")) == (1, True)
    assert [(each["provider"], each["status"]) for each in lost.results] == [("cpu", "ok"), ("webgpu", "failed")]
    assert "package onnxruntime-ep-webgpu" in [change["component"] for change in lost.json["changes"]]

    assert run(*rebuilt, "--provider=cpu", **second_host).codes("error") == ["speed-inconclusive"]
    assert ortwatch("accept", "2", "--retire", **second_host).code == 0
    assert run(*rebuilt, **second_host).code == 0
