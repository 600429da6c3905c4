"""The gate, by whole commands and public names: a good build, a new one, the exit code and the errors.

Every kind of regression gets a row here, and so does every kind of harmless rebuild. A slowdown is twofold or more, so
that no load on the machine can hide it; `make calibrate` has the finer ones.
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx
import onnx.parser
import pytest

from ortwatch.verdicts.soak import COST_CODES
from tests.support import builds
from tests.support.builds import (
    after_each_call,
    patched_python,
    patched_venv,
    slower_by,
    with_each_session,
    with_more_threads,
    wrong_by,
)
from tests.support.cache import output_of
from tests.support.command import ortwatch, run
from tests.support.driver import build_driver
from tests.support.images import build_image, derived_image, ort_image, podman
from tests.support.models import HEADER, write_model
from tests.support.runtimes import cpu_python, gpu122_python, make_environment, new_library

pytestmark = pytest.mark.gate

WORK = "g (float[N, 200, 200] x) => (float[N, 200, 200] y) { a = MatMul(x, x)\n y = Sin(a) }"
OTHER_NUMBERS = WORK.replace("Sin", "Cos")
SAME_NUMBERS = WORK.replace("y = Sin(a)", "b = Identity(a)\n y = Sin(b)")
SAME_NUMBERS_SLOWLY = WORK.replace(
    "y = Sin(a)", "b = Sin(a)\n c = Cos(a)\n d = Tan(a)\n e = Cosh(c)\n f = Atan(d)\n s = Sum(e, f, e)\n y = Min(b, s)"
).replace("Sum(e, f, e)", "Sum(e, f, e, e)")
GROWS_ON_LOAD = """g (float[N, 200, 200] x) => (float[N, 200, 200] y) <int64[1] size = {60000000}> {
    a = MatMul(x, x)
    sine = Sin(a)
    least = ReduceMin <keepdims = 0> (x)
    many = Expand(least, size)
    most = ReduceMax <keepdims = 0> (many)
    zero = Sub(most, least)
    y = Add(sine, zero)
}"""
HALF_WEIGHTS = """g (float[N, 200, 200] x) => (float[N, 200, 200] y) <float16[1] scale = {15365}> {
    a = MatMul(x, x)
    sine = Sin(a)
    factor = Cast <to = 1> (scale)
    y = Mul(sine, factor)
}"""  # Those are the bits of 1.005.
LARGE = "g (float[N, 2000, 2000] x) => (float[N, 2000, 2000] y) { y = Neg(x) }"
WITH_NOISE = "g (float[N, 99] x) => (float[N, 99] y, float[N, 99] noise) { y = Sin(x)\n noise = RandomUniformLike(x) }"
LOGARITHM = "g (float[N, 99] x) => (float[N, 99] y) { a = Neg(x)\n y = Log(a) }"

WRONG, SLOW = wrong_by(0.01), slower_by(2)
HUNGRY = "ballast = b'x' * (200 << 20)"
SLOW_LOAD = with_each_session("__import__('time').sleep(1.2)")


SLOW_FIRST_CALL = after_each_call("vars(self).get('warm') or __import__('time').sleep(1.2); self.warm = True")
SWAPS = after_each_call("y = outputs[0].reshape(-1); y[[1_000_001, 1_000_002]] = y[[1_000_002, 1_000_001]]")
NUDGES_ONE = after_each_call("outputs[0].reshape(-1)[1_000_001] += 0.002")
ROUNDS_OTHERWISE = after_each_call("outputs[0].reshape(-1)[::1000] *= 1.000001")
FILLS_NAN = after_each_call("outputs[0][outputs[0] != outputs[0]] = 0.5")
# Counts this build's sessions in a file beside it. A first run opens two: the profile's and the measurement's.
_COUNT = "import os; print(file=open(__file__ + '.n', 'a'), flush=True); os.path.getsize(__file__ + '.n') "
ONE_SLOW_LOAD = with_each_session(_COUNT + "== 2 and __import__('time').sleep(1.2)")
LOST_ONCE = with_each_session(_COUNT + "== 6 and (os.kill(os.getppid(), 9), os._exit(1))")
KILLED_ONCE = with_each_session(_COUNT + "== 6 and os.kill(os.getpid(), 9)")
LOST_FOR_GOOD = with_each_session(_COUNT + "> 2 and (os.kill(os.getppid(), 9), os._exit(1))")


@dataclass(frozen=True)
class Build:
    """What a run is given. By default the good build and the new one are two environments on one track."""

    code: str = ""
    """Added to its onnxruntime package."""
    models: dict = field(default_factory=lambda: {"m": WORK})
    inside: bool = False
    """Whether it is an image, with the models in /models."""
    release: str | None = None
    settings: str = ""
    entry: str = ""
    """More keys for each model."""
    suite: str = "suite"
    flags: tuple = ()
    soaks: bool = False
    """Whether it has the default soak, edge inputs and search for causes, which most rows do without to save time."""


@dataclass(frozen=True)
class Row:
    good: Build
    new: Build
    code: int
    errors: str = ""
    warnings: str = ""
    in_place: bool = False
    """Whether the new environment replaces the good one."""
    kept: bool = True
    """Whether a baseline that is replaced in place was copied, as it is by default."""


def target_of(build, folder):
    if build.inside:
        files = {f"models/{name}.onnx": _bytes_of(graph) for name, graph in build.models.items()}
        dockerfile = f"FROM {ort_image()}\nCOPY models /models\nCOPY app.py /\n"
        return "podman:" + derived_image("gate", dockerfile, {**files, "app.py": build.code})
    if build.release:
        old_numpy = ["numpy<2"] * (build.release < "1.19")
        return f"python:{make_environment(f'onnxruntime=={build.release}', *old_numpy)}"
    return f"python:{patched_python(cpu_python(), folder, build.code)}"


def _bytes_of(graph):
    return onnx.parser.parse_model(HEADER + graph).SerializeToString()


def suite_of(build, folder):
    shutil.rmtree(folder / "models", ignore_errors=True)
    for name, graph in build.models.items():
        write_model(folder / "models" / f"{name}.onnx", graph)
    path = "target:/models" if build.inside else "models"
    suite = folder / f"{build.suite}.toml"
    settings = build.settings if build.soaks else f"soak = 0\ncauses.budget = 0\n{build.settings}"
    suite.write_text(f'batches = 1\nthreads = 1\n{settings}\n[[models]]\npath = "{path}"\n{build.entry}')
    return suite


def gate(build, folder, environment, *flags):
    target = target_of(build, folder / environment)
    return run(suite_of(build, folder), f"--target={target}", "--track=app", *build.flags, *flags)


def errors_among(findings, row):
    """The code that makes a build wrong also costs it a little time, which may or may not be seen."""
    incidental = {"slower", "speed-inconclusive"}.difference(row.errors.split()) if row.code == 1 else set()
    return {finding["code"] for finding in findings if finding["severity"] == "error"} - incidental


def advice(outcome, code):
    """The arguments of the `ortwatch accept` that a finding advises."""
    fix = next(finding["fix"] for finding in outcome.findings() if finding["code"] == code)
    return ["accept", *fix.partition("ortwatch accept ")[2].split()]


GOOD, IMAGE = Build(), Build(inside=True)
TWO = {"m": WORK, "n": OTHER_NUMBERS}
# For rows about outputs alone, whose calls are too short or too uneven to bound quickly.
ANY_SPEED = "speed = { gate = [], budget = 0.01 }"
BIG, NOISY = Build(models={"m": LARGE}, settings=ANY_SPEED), Build(models={"m": WITH_NOISE}, settings=ANY_SPEED)
NAN = Build(models={"m": LOGARITHM}, settings=ANY_SPEED)
RELAXED = Build(settings='findings.warn = ["speed-inconclusive"]')
SOAKED = Build(settings=ANY_SPEED, soaks=True)
ROWS = {
    # Harmless
    "the same environment again": Row(GOOD, Build(flags=("--strict",)), 0, in_place=True),
    "the same image again": Row(IMAGE, replace(IMAGE, flags=("--strict",)), 0),
    "a changed comment": Row(GOOD, Build("# a comment"), 0),
    "a rebuild of the application alone": Row(IMAGE, replace(IMAGE, code="print('hello')"), 0),
    "a changed comment, in place": Row(GOOD, Build("# a comment"), 0, in_place=True),
    "one slow load": Row(GOOD, Build(ONE_SLOW_LOAD), 0),
    "a new batch": Row(GOOD, Build(flags=("--batch=2",)), 0),
    "a new batch in the same build": Row(GOOD, Build(flags=("--batch=2",)), 0, in_place=True),
    "new inputs": Row(GOOD, Build(entry="inputs.x = 0.01"), 0, warnings="inputs-changed"),
    "a model added to the image": Row(IMAGE, replace(IMAGE, models=TWO), 0),
    "a new file with the same numbers": Row(GOOD, Build(models={"m": SAME_NUMBERS}), 0, warnings="model-changed"),
    "a new local file that needs more memory": Row(
        GOOD, Build(models={"m": GROWS_ON_LOAD}), 0, warnings="model-changed memory-grew", in_place=True
    ),
    "other rounding in a large output": Row(BIG, replace(BIG, code=ROUNDS_OTHERWISE), 0),
    "a random output": Row(NOISY, NOISY, 0, warnings="outputs-random"),
    "numbers where generated inputs gave NaN": Row(NAN, replace(NAN, code=FILLS_NAN), 0),
    "a reference that is lost once": Row(Build(LOST_ONCE), GOOD, 0),
    "a reference whose process is killed once": Row(Build(KILLED_ONCE), GOOD, 0),
    # Worse
    "wrong numbers": Row(GOOD, Build(WRONG), 1, "outputs-differ"),
    "a slowdown": Row(GOOD, Build(SLOW), 1, "slower"),
    "a slow tail": Row(GOOD, Build(slower_by(20, every=10)), 1, "slower"),
    "far too many threads": Row(GOOD, Build(with_more_threads(32)), 1, "slower"),
    "a slowdown with no budget": Row(GOOD, Build(SLOW, settings="speed.budget = 0.001"), 1, "slower"),
    "a slowdown beside a reference that is lost once": Row(Build(LOST_ONCE), Build(SLOW), 1, "slower"),
    "more memory": Row(GOOD, Build(HUNGRY), 1, "memory-grew"),
    "a slow load": Row(GOOD, Build(SLOW_LOAD), 1, "load-slower"),
    "a slow first inference": Row(GOOD, Build(SLOW_FIRST_CALL), 1, "first-inference-slower"),
    "other weights in the image": Row(IMAGE, replace(IMAGE, models={"m": OTHER_NUMBERS}), 1, "outputs-differ"),
    "a slower model in the image": Row(IMAGE, replace(IMAGE, models={"m": SAME_NUMBERS_SLOWLY}), 1, "slower"),
    "a model lost from the image": Row(replace(IMAGE, models=TWO), IMAGE, 1, "model-gone"),
    "a float16 model in the image": Row(
        IMAGE, replace(IMAGE, models={"m": HALF_WEIGHTS}, settings=ANY_SPEED), 1, "outputs-differ"
    ),
    "a new float16 file": Row(GOOD, Build(models={"m": HALF_WEIGHTS}), 1, "outputs-differ", in_place=True),
    "a model lost under a new suite name": Row(
        replace(IMAGE, models=TWO), replace(IMAGE, suite="renamed"), 1, "model-gone"
    ),
    "wrong under a batch that the reference can't run": Row(
        replace(IMAGE, models={"m": WORK.replace("N,", "1,")}),
        replace(IMAGE, models={"m": OTHER_NUMBERS}, flags=("--batch=2",)),
        1,
        "outputs-differ",
    ),
    "a model lost from its folder": Row(Build(models=TWO), GOOD, 1, "model-gone", in_place=True),
    "wrong under new threads": Row(GOOD, Build(WRONG, flags=("--threads=2",), settings=ANY_SPEED), 1, "outputs-differ"),
    "wrong under a new batch": Row(GOOD, Build(WRONG, flags=("--batch=2",)), 1, "outputs-differ"),
    "wrong under a new suite name": Row(GOOD, Build(WRONG, suite="renamed"), 1, "outputs-differ"),
    "wrong under a new model name": Row(GOOD, Build(WRONG, {"other": WORK}, suite="renamed"), 1, "outputs-differ"),
    "wrong on new inputs": Row(GOOD, Build(WRONG, entry="inputs.x = 0.01"), 1, "outputs-differ"),
    "slow under a new batch": Row(GOOD, Build(SLOW, flags=("--batch=2",)), 1, "slower"),
    "wrong in place under a new batch": Row(
        GOOD, Build(WRONG, flags=("--batch=2",)), 1, "outputs-differ", in_place=True
    ),
    "wrong in place under a new batch, with no copy": Row(
        GOOD, Build(WRONG, flags=("--batch=2",)), 1, "outputs-differ speed-inconclusive", in_place=True, kept=False
    ),
    "wrong in place on new inputs": Row(
        GOOD, Build(WRONG, entry="inputs.x = 0.01"), 1, "outputs-differ", in_place=True
    ),
    "slower in place": Row(GOOD, Build(SLOW), 1, "slower", in_place=True),
    "a new file with other numbers": Row(GOOD, Build(models={"m": OTHER_NUMBERS}), 1, "outputs-differ", in_place=True),
    "a new file with other numbers under a new batch": Row(
        GOOD, Build(models={"m": OTHER_NUMBERS}, flags=("--batch=2",)), 1, "outputs-differ", in_place=True
    ),
    "a new file with other inputs": Row(
        GOOD, Build(models={"m": WORK.replace("200", "100")}), 1, "model-changed", in_place=True
    ),
    "NaN from real inputs": Row(NAN, replace(NAN, entry="inputs.x = 1"), 1, "outputs-not-finite", in_place=True),
    "two swapped values of four million": Row(BIG, replace(BIG, code=SWAPS), 1, "outputs-differ"),
    "two swapped values, with no copy": Row(
        BIG, replace(BIG, code=SWAPS), 1, "outputs-differ", in_place=True, kept=False
    ),
    "one value of four million a little off": Row(BIG, replace(BIG, code=NUDGES_ONE), 1, "outputs-differ"),
    "a wrong output beside a random one": Row(NOISY, replace(NOISY, code=WRONG), 1, "outputs-differ"),
    # The soak
    "a leak": Row(SOAKED, replace(SOAKED, code=builds.LEAKS), 1, "memory-leak"),
    "a leak on new values": Row(SOAKED, replace(SOAKED, code=builds.LEAKS_ON_NEW_VALUES), 1, "memory-leak"),
    "a leak that the reference has too": Row(
        replace(SOAKED, code=builds.LEAKS), replace(SOAKED, code=f"{builds.LEAKS}# a comment"), 0, "", "memory-leak"
    ),
    "wrong under two callers": Row(SOAKED, replace(SOAKED, code=builds.WRONG_WITH_CALLERS), 1, "outputs-unstable"),
    "slow when the shape changes": Row(
        SOAKED, replace(SOAKED, code=builds.SLOW_ON_CHANGED_SHAPE), 1, "new-shape-slower"
    ),
    # Undecided
    "slower in place, with no copy": Row(
        GOOD, Build(SLOW), 3, "speed-inconclusive", "baseline-unavailable", in_place=True, kept=False
    ),
    "a reference that keeps dying": Row(Build(LOST_FOR_GOOD), Build(SLOW), 3, "speed-inconclusive"),
    "new inputs in a build changed in place, with no copy": Row(
        RELAXED,
        replace(RELAXED, code=WRONG, entry="inputs.x = 0.01"),
        3,
        "outputs-uncompared",
        in_place=True,
        kept=False,
    ),
    # Moved by name
    "speed relaxed": Row(
        RELAXED, replace(RELAXED, code=SLOW), 0, warnings="speed-inconclusive", in_place=True, kept=False
    ),
    "load time relaxed": Row(
        GOOD, Build(SLOW_LOAD, settings='findings.warn = "load-slower"'), 0, warnings="load-slower"
    ),
    "a warning made to fail": Row(
        GOOD,
        Build(entry="inputs.x = 0.01", settings='findings.fail = "inputs-changed"'),
        1,
        "inputs-changed",
        in_place=True,
    ),
}


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_new_build_gets_its_exit_code_and_findings(row, tmp_path, request):
    if row.in_place and row.kept:
        request.getfixturevalue("keeping")
    assert gate(row.good, tmp_path, "good").code == 0
    outcome = gate(row.new, tmp_path, "good" if row.in_place else "new")
    assert (outcome.code, errors_among(outcome.findings(), row)) == (row.code, set(row.errors.split())), outcome.stdout
    assert set(row.warnings.split()) <= set(outcome.codes("warning"))


def compares_two_builds(row):
    """The other rows need a history: their suites differ, or their reference misbehaves only when it is restarted."""
    restarted = row.good.code in (LOST_ONCE, KILLED_ONCE, LOST_FOR_GOOD)
    same_models = row.good.inside or row.good.models == row.new.models
    same_suite = (row.new.suite, row.new.entry, row.new.flags) == (row.good.suite, row.good.entry, ())
    return same_models and same_suite and not (row.in_place or restarted)


# All of them take ten minutes. `make test-gate` gives the rows a command each, in turn, and `make test-full` the rest.
WAYS = [
    pytest.param(name, command, marks=() if place % 3 == turn else pytest.mark.full)
    for place, name in enumerate(name for name, row in ROWS.items() if compares_two_builds(row))
    for turn, command in enumerate(["against", "bisect", "matrix"])
]


@pytest.mark.parametrize(("name", "command"), WAYS)
def test_every_way_of_comparing_two_builds_gives_the_findings_of_a_run(name, command, tmp_path):
    row = ROWS[name]
    suite, good, new = (
        suite_of(row.new, tmp_path),
        target_of(row.good, tmp_path / "good"),
        target_of(row.new, tmp_path / "new"),
    )
    if command == "against":
        outcome = run(suite, f"--target={new}", f"--against={good}")
        findings = outcome.findings()
    else:
        outcome = ortwatch(command, suite, f"--target={good}", f"--target={new}", "--direct", "--json")
        findings = outcome.json["runs"][-1]["findings"]
    errors, warnings = set(row.errors.split()), set(row.warnings.split())
    if command == "matrix":  # There, costing more than another target is no failure.
        costs = errors & {"slower", "memory-grew", "load-slower", "first-inference-slower", *COST_CODES}
        errors, warnings = errors - costs, warnings | costs
    assert (outcome.code, errors_among(findings, row)) == (int(bool(errors)), errors), outcome.stdout
    assert warnings <= {finding["code"] for finding in findings if finding["severity"] == "warning"}


@pytest.mark.parametrize(
    ("model", "good", "bad", "error"),
    [("forest-zipmap", "1.25.1", "1.26.0", "outputs-differ"), ("tree-slow-load", "1.20.1", "1.21.1", "load-slower")],
)
def test_a_real_regression_between_releases_fails_a_run_and_is_bisected(test_data, model, good, bad, error, tmp_path):
    path = test_data / "regressions" / f"{model}.onnx"
    good, bad = (f"--target={target_of(Build(release=release), tmp_path)}" for release in (good, bad))
    assert run(path, good, "--track=app", "--batch=8").code == 0
    outcome = run(path, bad, "--track=app", "--batch=8")
    assert (outcome.code, error in outcome.codes("error")) == (1, True)
    found = ortwatch("bisect", path, good, bad, "--batch=8", "--direct", "--json")
    assert (found.code, found.json["first_bad"]) == (1, bad.removeprefix("--target="))


REAL_REGRESSIONS = [
    ("tree-categories", "1.20.1", "1.21.1", "outputs-differ"),
    ("string-leak", "1.21.0", "1.20.1", "memory-leak"),
    ("input-as-output", "1.18.1", "1.19.2", "outputs-unstable"),
    ("pad-avgpool", "1.19.2", "1.20.1", "outputs-differ"),
    ("qdq-float-bias", "1.20.1", "1.21.0", "outputs-differ"),
    ("if-inlined-weights", "1.23.2", "1.26.0", "now-fails"),
    ("fp16-layernorm-load", "1.22.1", "1.26.0", "now-fails"),
    ("fp16-skip-layernorm", "1.19.2", "1.20.0", "now-fails"),
    ("fp16-gemm", "1.28.0", "1.29.0", "slower"),
    ("forest-zipmap", "1.25.1", "1.26.0", "outputs-differ"),
    ("tree-slow-load", "1.20.1", "1.21.1", "load-slower"),
]
"""Only the soak and the edge inputs find the first three. `make test-full` runs the others."""


@pytest.mark.parametrize(
    ("model", "good", "bad", "error"),
    [*REAL_REGRESSIONS[:3], *(pytest.param(*row, marks=pytest.mark.full) for row in REAL_REGRESSIONS[3:])],
)
def test_with_no_suite_a_real_regression_fails_and_a_copy_of_the_good_release_passes(
    test_data, model, good, bad, error, tmp_path
):
    path = test_data / "regressions" / f"{model}.onnx"
    good, bad = (target_of(Build(release=release), tmp_path) for release in (good, bad))
    outcome = run(path, f"--target={bad}", f"--against={good}")
    assert (outcome.code, error in outcome.codes("error")) == (1, True), outcome.findings()
    copy = patched_python(Path(good.removeprefix("python:")), tmp_path / "copy", copy=True)
    outcome = run(path, f"--target=python:{copy}", f"--against={good}")
    assert outcome.code == 0, outcome.findings()


@pytest.mark.parametrize(
    ("code", "error"),
    [(builds.RARE_NAN, "outputs-unstable"), (after_each_call("for output in outputs: output *= 0"), "outputs-differ")],
    ids=["NaN in one call of 50", "only zeros"],
)
def test_a_fault_that_a_saturated_model_hides_fails(ztf, code, error, tmp_path):
    (model,) = ztf.glob("models/acai_h*.onnx")
    good, new = target_of(GOOD, tmp_path / "good"), target_of(Build(code), tmp_path / "new")
    (suite := tmp_path / "suite.toml").write_text(f'batches = 8\n{ANY_SPEED}\n[[models]]\npath = "{model}"')
    outcome = run(suite, f"--target={new}", f"--against={good}")
    assert (outcome.code, error in outcome.codes("error")) == (1, True), outcome.findings()


def test_more_threads_than_a_containers_quota_warn_until_their_number_is_set(tmp_path):
    suite, flags = suite_of(SOAKED, tmp_path), (f"--target=podman:{ort_image()}", "--engine-arg=--cpus=0.5")
    crowded, fitting = (run(suite, *flags, f"--threads={threads}") for threads in (4, 1))
    (finding,) = (each for each in crowded.findings("warning") if each["code"] == "cpu-throttled")
    assert ("4 threads" in finding["message"], "intra_op_num_threads = 1" in finding["fix"]) == (True, True)
    assert (finding["evidence"].startswith("throttled in 0%"), "cpu-throttled" in fitting.codes()) == (False, False)


@pytest.mark.parametrize(
    ("variables", "pause", "outcome"),
    [
        ("GIT_COMMIT=beef", 0, (0, "identity")),
        ("WORKERS=2", 0, (0, "pairs")),
        ("GIT_COMMIT=beef", 0.05, (1, "pairs")),
    ],
)
def test_builds_that_load_the_same_files_pass_by_identity_unless_anything_tells_them_apart(
    variables, pause, outcome, tmp_path
):
    """The pause is in a file that is read and not loaded, so only the timing can show it."""
    code = "import time\nPAUSE = float(open(__file__ + '.pause').read())" + after_each_call("time.sleep(PAUSE)")
    good, new = (target_of(Build(code), tmp_path / name) for name in ("good", "new"))
    for name, seconds in (("good", 0), ("new", pause)):
        (tmp_path / name / "onnxruntime" / "__init__.py.pause").write_text(str(seconds))
    script = tmp_path / "new" / "python"
    script.write_text(script.read_text().replace("PYTHONPATH=", f"{variables} PYTHONPATH="))
    ended = run(suite_of(GOOD, tmp_path), f"--target={new}", f"--against={good}")
    assert (ended.code, ended.results[0]["compared_by"]) == outcome


def test_a_first_run_says_that_it_saved_a_baseline_and_compared_nothing(tmp_path):
    outcome = ortwatch("run", "--direct", suite_of(GOOD, tmp_path), COLUMNS=200)
    assert outcome.code == 0
    assert "Nothing was compared with an earlier build. Saved as run 1, the baseline." in outcome.stdout


@pytest.mark.parametrize(
    ("refused", "code"),
    [(Build(WRONG, flags=("--strict",)), 3), (Build(WRONG, flags=("--provider=cpu,cuda",)), 1)],
    ids=["strict", "failed"],
)
def test_a_run_that_did_not_pass_makes_no_baseline(refused, code, tmp_path):
    assert gate(refused, tmp_path, "wrong").code == code
    good = gate(GOOD, tmp_path, "good")
    assert (good.code, good.results[0]["speed"]) == (0, "no-baseline")


def test_a_wrong_build_under_a_new_batch_leaves_the_good_build_passing(tmp_path):
    gate(GOOD, tmp_path, "good")
    assert gate(Build(WRONG), tmp_path, "wrong", "--batch=2").code == 1
    assert gate(GOOD, tmp_path, "good", "--batch=2").code == 0


def test_the_outputs_for_new_inputs_are_stored_by_their_first_pass(tmp_path):
    new_inputs = replace(RELAXED, entry="inputs.x = 0.01")
    gate(RELAXED, tmp_path, "app")
    assert gate(new_inputs, tmp_path, "app").code == 0
    assert gate(new_inputs, tmp_path, "app", "--strict").code == 0
    assert gate(replace(new_inputs, code=WRONG), tmp_path, "app").codes("error") == ["outputs-differ"]


def test_a_pass_on_other_inputs_does_not_make_a_build_the_reference(tmp_path):
    wrong_on_generated = after_each_call("outputs[0] += 0.01 * (outputs[0].std() > 0.1)")
    gate(Build(settings=ANY_SPEED), tmp_path, "good")
    assert gate(Build(wrong_on_generated, settings=ANY_SPEED, entry="inputs.x = 0.01"), tmp_path, "new").code == 0
    assert gate(Build(wrong_on_generated, settings=ANY_SPEED), tmp_path, "new").codes("error") == ["outputs-differ"]


def test_a_search_path_that_changes_no_loaded_file_leaves_the_build_the_same(tmp_path):
    arguments = suite_of(GOOD, tmp_path), f"--target=python:{cpu_python()}"
    run(*arguments)
    assert run(*arguments, "--strict", LD_LIBRARY_PATH=tmp_path, PYTHONPATH=tmp_path).code == 0


def test_a_search_path_that_loses_a_package_loaded_on_use_changes_the_build(tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra" / "accelerator.py").touch()
    optional = "import importlib.util; importlib.util.find_spec('accelerator') and __import__('accelerator')"
    python = patched_python(cpu_python(), tmp_path / "app", with_each_session(optional))
    arguments, script = (suite_of(GOOD, tmp_path), f"--target=python:{python}"), python.read_text()
    python.write_text(script.replace("PYTHONPATH=", f"PYTHONPATH={tmp_path / 'extra'}:"))
    assert run(*arguments).code == 0
    python.write_text(script)
    assert run(*arguments).code == 3


def test_a_float16_model_keeps_its_tolerance_when_its_file_changes(tmp_path):
    gate(Build(models={"m": HALF_WEIGHTS}, settings=ANY_SPEED), tmp_path, "good")
    renamed = Build(wrong_by(0.0005), {"m": HALF_WEIGHTS.replace("sine", "wave")}, settings=ANY_SPEED)
    assert gate(renamed, tmp_path, "new").code == 0


def test_memory_is_compared_with_that_of_the_same_inputs(tmp_path):
    grows_on_ones = after_each_call("self.b = vars(self).get('b') or b'x' * (int(outputs[0].std() < 1e-3) << 28)")
    gate(Build(grows_on_ones), tmp_path, "app")
    ones = Build(grows_on_ones, entry="inputs.x = 1")
    assert ["memory-grew" in gate(ones, tmp_path, "app").codes() for _ in range(2)] == [True, False]


def test_other_numbers_name_the_file_as_their_cause_and_fail_until_they_are_accepted(tmp_path):
    changed = Build(models={"m": OTHER_NUMBERS})
    gate(GOOD, tmp_path, "app")
    assert gate(changed, tmp_path, "app").code == 1
    again = gate(changed, tmp_path, "app")
    assert (again.code, again.said("outputs-differ")) == (1, "The outputs of m differ from its earlier file's.")
    assert ortwatch(*advice(again, "outputs-differ")).code == 0
    assert gate(changed, tmp_path, "app", "--strict").code == 0


@pytest.mark.parametrize("speed", [SLOW, ""], ids=["slower", "faster"])
def test_wrong_outputs_are_never_accepted_for_their_speed(speed, tmp_path):
    gate(Build("" if speed else SLOW), tmp_path, "good")
    outcome = gate(Build(WRONG + speed), tmp_path, "new")
    assert outcome.results[0]["speed"] in ("slower", "faster")
    assert [each["code"] for each in outcome.findings() if "accept" in (each["fix"] or "")] == ["outputs-differ"]


def test_an_upgrade_in_place_with_no_copy_exits_3_with_both_ways_out_and_passes_once_accepted(tmp_path):
    gate(GOOD, tmp_path, "app")
    upgraded = gate(Build("# upgraded"), tmp_path, "app")
    assert (upgraded.code, "--against" in upgraded.findings("error")[0]["fix"]) == (3, True)
    assert "file onnxruntime" in [change["component"] for change in upgraded.json["changes"]]
    assert ortwatch(*advice(upgraded, "speed-inconclusive")).code == 0
    assert gate(Build("# upgraded"), tmp_path, "app").results[0]["compared_by"] == "identity"


SLOW_AT_START = f"from onnxruntime import InferenceSession\n{SLOW}"
SLOW_IF_SET = f"if __import__('os').environ.get('ORT_SLOW'): exec({SLOW!r})"


def in_venv(folder, *flags, **variables):
    return run(suite_of(GOOD, folder), f"--target=venv:{folder / 'venv'}", "--track=app", *flags, **variables)


def verdict_of(outcome):
    return outcome.code, outcome.results[0]["speed"], outcome.results[0]["compared_by"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("sitecustomize.py", SLOW_AT_START),
        ("tuning.pth", f"import sys; exec({SLOW_AT_START!r}, {{}})"),
    ],
    ids=["sitecustomize", "pth"],
)
def test_a_venv_made_slower_by_a_start_up_file_fails_by_pairs(file, text, keeping, tmp_path):
    packages = patched_venv(cpu_python(), tmp_path / "venv")
    assert in_venv(tmp_path).code == 0
    with (packages / file).open("a") as edited:
        edited.write(text)
    assert verdict_of(in_venv(tmp_path)) == (1, "slower", "pairs")


def test_a_run_that_is_accepted_after_its_venv_changed_again_is_the_reference(keeping, tmp_path):
    for code, exit_code in (("", 0), (SLOW, 1)):
        patched_venv(cpu_python(), tmp_path / "venv", code)
        assert in_venv(tmp_path).code == exit_code
    patched_venv(cpu_python(), tmp_path / "venv")
    assert ortwatch("accept", "2").stderr == ""
    assert verdict_of(in_venv(tmp_path)) == (0, "faster", "pairs")


def test_a_slower_venv_in_another_folder_fails_by_pairs_after_the_baselines_was_removed(keeping, tmp_path):
    patched_venv(cpu_python(), tmp_path / "old" / "venv")
    assert in_venv(tmp_path / "old").code == 0
    shutil.rmtree(tmp_path / "old")
    patched_venv(cpu_python(), tmp_path / "new" / "venv", SLOW)
    assert verdict_of(in_venv(tmp_path / "new")) == (1, "slower", "pairs")


def test_a_variable_that_slows_an_environment_does_not_reach_its_baseline(keeping, tmp_path):
    patched_venv(cpu_python(), tmp_path / "venv", SLOW_IF_SET)
    assert in_venv(tmp_path).code == 0
    assert verdict_of(in_venv(tmp_path, ORT_SLOW=1)) == (1, "slower", "pairs")


def test_a_library_that_was_replaced_in_place_is_paired_with_its_copy(keeping, tmp_path):
    library = Path(shutil.copy(new_library(), tmp_path))
    arguments = suite_of(GOOD, tmp_path), f"--target=lib:{library}"
    assert run(*arguments).code == 0
    library.write_bytes(library.read_bytes() + b"rebuilt")
    assert verdict_of(run(*arguments))[::2] == (0, "pairs")


def test_a_library_that_is_loaded_on_use_is_kept_and_one_that_was_not_kept_proves_nothing(keeping, tmp_path):
    """As with cuDNN, only a session loads the library, from outside the environment, and only some models do."""
    (tmp_path / "lib").mkdir()
    small = min(new_library().parent.glob("lib*.so"), key=os.path.getsize)
    first, second = (Path(shutil.copy(small, tmp_path / "lib" / name)) for name in ("libfirst.so", "libsecond.so"))
    loads = "__import__('ctypes').CDLL('libsecond.so' if path.endswith('/n.onnx') else 'libfirst.so')"
    patched_venv(cpu_python(), tmp_path / "venv", with_each_session(loads))
    assert in_venv(tmp_path, LD_LIBRARY_PATH=first.parent).code == 0
    for library in (first, second):
        library.write_bytes(library.read_bytes() + b"upgraded")
    assert verdict_of(in_venv(tmp_path, LD_LIBRARY_PATH=first.parent))[::2] == (0, "pairs")
    target = f"--target=venv:{tmp_path / 'venv'}"
    outcome = run(suite_of(Build(models=TWO), tmp_path), target, "--track=app", LD_LIBRARY_PATH=first.parent)
    assert (outcome.code, "libsecond.so" in outcome.said("baseline-unavailable")) == (3, True)


def test_a_steady_slowdown_in_place_never_becomes_the_level(tmp_path):
    gate(GOOD, tmp_path, "app")
    outcomes = [gate(Build(slower_by(4)), tmp_path, "app") for _ in range(7)]
    assert 0 not in [outcome.code for outcome in outcomes]
    assert "far slower" in outcomes[0].findings("error")[0]["fix"]


def test_a_package_that_is_not_loaded_is_no_part_of_a_build_and_a_system_library_is(keeping, tmp_path):
    library = next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libm.so" in line)
    (tmp_path / "lib").mkdir()
    copy = Path(shutil.copy(library, tmp_path / "lib"))
    arguments = suite_of(GOOD, tmp_path), f"--target={target_of(GOOD, tmp_path / 'app')}"
    run(*arguments, LD_LIBRARY_PATH=copy.parent)
    (tmp_path / "app" / "requests-9.0.dist-info").mkdir()
    assert run(*arguments, "--strict", LD_LIBRARY_PATH=copy.parent).results[0]["compared_by"] == "identity"
    copy.write_bytes(copy.read_bytes() + b"patched")
    outcome = run(*arguments, LD_LIBRARY_PATH=copy.parent)
    assert (outcome.code, "libm.so" in outcome.said("baseline-unavailable")) == (3, True)


@pytest.mark.parametrize("new", ["app", "rebuilt"])
def test_a_host_that_is_far_slower_never_passes(new, tmp_path):
    """A pause that every build reads from one file stands in for the host."""
    pause = tmp_path / "pause"
    build = Build(after_each_call(f"__import__('time').sleep(float(open({str(pause)!r}).read()))"))
    pause.write_text("0.005")
    gate(build, tmp_path, "app")
    pause.write_text("0.05")
    outcome = gate(build, tmp_path, new)
    assert (outcome.code, outcome.codes("error")) == (3, ["host-slower"])


def test_a_file_that_left_a_shell_pattern_fails_until_it_is_retired_even_in_a_new_checkout(tmp_path):
    a, b, c = (write_model(tmp_path / "old" / f"{name}.onnx", WORK) for name in "abc")
    assert [run(*files, "--batch=1").code for files in ([a], [b], [a, b, c], [a])] == [0] * 4
    new = Path(shutil.copytree(tmp_path / "old", tmp_path / "new"))
    (new / "b.onnx").unlink()
    outcome = run(*new.glob("*.onnx"), "--batch=1")
    assert (outcome.code, outcome.said("model-gone")) == (1, "b is no longer among the models.")
    assert ortwatch(*advice(outcome, "model-gone")).code == 0
    assert run(*new.glob("*.onnx"), "--batch=1").code == 0


def test_two_spellings_of_one_path_are_one_track(tmp_path):
    suite = suite_of(GOOD, tmp_path)
    target_of(GOOD, tmp_path / "app")
    (tmp_path / "link").symlink_to("app")
    run(suite, "--target=python:app/python", cwd=tmp_path)
    target_of(Build(WRONG), tmp_path / "app")
    for spelling, folder in (
        ("./app/../app/python", tmp_path),
        (tmp_path / "app/python", "/"),
        ("link/python", tmp_path),
    ):
        outcome = run(suite, f"--target=python:{spelling}", cwd=folder)
        assert (outcome.code, outcome.json["track"]) == (1, "python:app/python")


def test_a_build_that_lost_the_gpu_of_the_one_to_compare_with_fails_with_no_provider_named(tmp_path):
    """The driver is a stand-in that only lists a GPU."""
    had = patched_python(gpu122_python(), tmp_path / "had")
    had.write_text(
        had.read_text().replace("PYTHONPATH", f"LD_LIBRARY_PATH={build_driver(tmp_path / 'gpu')} PYTHONPATH")
    )
    suite = suite_of(Build(settings=ANY_SPEED), tmp_path)
    arguments = suite, f"--target=python:{gpu122_python()}", f"--against=python:{had}"
    lost = run(*arguments, CUDA_VISIBLE_DEVICES="0")
    assert (lost.code, lost.codes("error")) == (1, ["provider-lost"])
    assert run(*arguments, "--provider=cpu", CUDA_VISIBLE_DEVICES="0").code == 0


def test_nothing_that_was_compared_with_nothing_passes(tmp_path):
    image = output_of(podman(), "image", "inspect", "--format={{.Id}}", ort_image())
    by_id = run(suite := suite_of(GOOD, tmp_path), f"--target=podman:{image}")
    assert (by_id.code, by_id.codes("error")) == (3, ["track-unnamed"])
    assert (run(suite, "--candidate").code, run(suite, "--against=local").code) == (3, 0)
    assert run(suite, "--against=local", "--strict").code == 3


def test_a_bisection_whose_last_end_is_inconclusive_does_not_pass(tmp_path):
    erratic = with_each_session(f"global factor; {_COUNT}; factor = 9 if os.path.getsize(__file__ + '.n') % 2 else 1")
    erratic += slower_by(0).replace("else 1)", "else factor)")
    targets = [f"--target={target_of(Build(code), tmp_path / name)}" for name, code in (("a", SLOW), ("b", erratic))]
    suite = suite_of(Build(settings="speed.budget = 0.01"), tmp_path)
    found = ortwatch("bisect", suite, *targets, "--direct", "--json")
    assert (found.code, found.json["targets"][-1]["reason"]) == (3, "speed-inconclusive")


def test_a_slower_image_is_paired_with_a_baseline_that_every_unused_image_was_pruned_around(
    keeping, tmp_path, monkeypatch
):
    """The storage that is pruned is this test's own. It only reads the base image from the one that tests share."""
    base, shared = ort_image(), output_of(podman(), "info", "--format={{.Store.GraphRoot}}")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Podman limits the length of its runroot.
        own = f'driver = "overlay"\ngraphroot = "{short}/images"\nrunroot = "{short}/run"'
        (tmp_path / "storage.conf").write_text(
            f'[storage]\n{own}\n[storage.options]\nadditionalimagestores = ["{shared}"]'
        )
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
        assert output_of(podman(), "info", "--format={{.Store.GraphRoot}}") == f"{short}/images"

        def rebuilt(code):
            append = "cat /patch >>$(echo /opt/venv/lib/*/site-packages/onnxruntime/__init__.py)"
            build_image("localhost/app", f"FROM {base}\nCOPY patch /\nRUN {append}", {"patch": code})
            return run(suite_of(GOOD, tmp_path), "--target=podman:localhost/app")

        def is_left_by_a_prune(outcome):
            output_of(podman(), "image", "prune", "--all", "--force")
            return outcome.json["build"]["image"]["id"] in output_of(podman(), "images", "--quiet", "--no-trunc")

        assert is_left_by_a_prune(good := rebuilt("# good"))
        slow = rebuilt(SLOW)
        assert (slow.code, slow.codes("error"), slow.results[0]["compared_by"]) == (1, ["slower"], "pairs")
        assert ortwatch("accept", "2").code == 0
        assert (is_left_by_a_prune(good), is_left_by_a_prune(slow)) == (False, True)


def test_a_rebuild_whose_baseline_image_is_gone_does_not_pass(tmp_path):
    first = gate(replace(IMAGE, code=f"# {tmp_path}"), tmp_path, "good")
    output_of(podman(), "rmi", "--force", first.json["build"]["image"]["id"])
    outcome = gate(IMAGE, tmp_path, "new")
    assert (outcome.code, outcome.codes("error"), outcome.results[0]["outputs"]) == (3, ["speed-inconclusive"], "match")


def test_a_local_baseline_of_release_0_1_passes_the_same_runtime_and_then_knows_its_files(tmp_path):
    assert gate(GOOD, tmp_path, "app", f"--db={tmp_path}/history.db").code == 0
    with closing(sqlite3.connect(tmp_path / "history.db")) as history, history:
        history.execute("UPDATE runs SET build_id = 'sha256:01', settings = json_object('ortwatch', '0.1.0')")
        history.execute("UPDATE runs SET verdict = 'error'")  # That release kept a baseline that --strict refused.
        old = "json_set(json_remove(document, '$.files'), '$.packages.ortwatch', '0.1.0')"
        history.execute(f"UPDATE environments SET digest = 'old', document = {old}")
        history.execute("UPDATE runs SET environment = 'old'")
    upgraded = gate(GOOD, tmp_path, "app", f"--db={tmp_path}/history.db", "--strict")
    assert (upgraded.code, upgraded.results[0]["baseline_run"]) == (0, 1)
    assert gate(Build("# edited"), tmp_path, "app", f"--db={tmp_path}/history.db").code == 3
