"""What the soak finds in real builds. tests/test_gate.py has the same by whole commands, with the default length."""

import re

import numpy as np
import pytest

from ortwatch.records.serial import dump
from tests.support import builds
from tests.support.builds import after_each_call
from tests.support.chain import findings_of, suite_of
from tests.support.command import ortwatch
from tests.support.command import run as run_command
from tests.support.models import DOUBLE

SINE = "g (float[N, 64] x) => (float[N, 64] y) { y = Sin(x) }"
MIXED = """g (float[N, L] x, string[N] s, int64[N, L] i) => (float[N, L] y, string[N] t, float[N, L] noise) {
    f = Cast <to = 1> (i)
    y = Add(x, f)
    t = Identity(s)
    noise = RandomUniformLike(x)
}"""
JITTERS = after_each_call("outputs[0] *= 1 + 1e-6 * __import__('random').random()")


def severities(run):
    return {code: finding.severity for code, finding in findings_of(run, "m").items()}


@pytest.mark.parametrize(("kind", "fixture"), [("python", "cpu_python"), ("lib", "new_library")])
def test_a_sound_build_shows_nothing(judged, kind, fixture, request):
    run = judged(MIXED, target=f"{kind}:{request.getfixturevalue(fixture)}")
    assert severities(run) == {"outputs-random": "warning"}


def test_the_oldest_python_shows_the_leak_of_strings_that_its_runtime_has(judged, python38):
    assert severities(judged(MIXED, target=f"python:{python38}", soak=1.5))["memory-leak"] == "warning"


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["webgpu", "openvino"])
def test_a_sound_provider_gives_steady_answers(judged, provider, request):
    python = request.getfixturevalue(f"{provider}_python")
    run = judged(SINE, entry=f"providers = '{provider}'", target=f"python:{python}")
    assert (run.verdict, [result.case.provider for result in run.results]) == ("pass", [provider])


@pytest.mark.slow
def test_a_model_whose_calls_take_seconds_gets_what_there_is_time_for(judged):
    run = judged(SINE, after_each_call("__import__('time').sleep(1)"), entry="samples = 1", soak=0.01)
    assert severities(run) == {"soak-cut-short": "info"}


@pytest.mark.parametrize(
    ("code", "rate"),
    [
        (builds.LEAKS, r"2\d kB a call, 7\d MB an hour at one call a second"),
        (builds.LEAKS_ON_NEW_VALUES, r"5\d kB a call with new values, .*"),
        (builds.LEAKS_ON_NEW_SHAPES, r"2 MB for each new shape"),
    ],
    ids=["calls", "values", "shapes"],
)
def test_with_no_reference_a_leak_is_a_warning_that_gives_its_rate(judged, code, rate):
    run = judged(SINE, code)
    assert severities(run) == {"memory-leak": "warning"}
    assert re.fullmatch(rate, findings_of(run, "m")["memory-leak"].evidence)


def test_one_nan_among_harmless_jitter_fails_a_first_run_and_the_jitter_does_not(judged):
    assert severities(judged(SINE, JITTERS)) == {}
    run = judged(SINE, JITTERS + builds.RARE_NAN)
    assert (run.verdict, "y changed, and held NaN" in findings_of(run, "m")["outputs-unstable"].evidence) == (
        "fail",
        True,
    )


def test_a_crash_under_several_callers_is_an_instability(judged):
    crashes = builds.WRONG_WITH_CALLERS.replace("outputs[0] +=", "_running[1:] and __import__('os').abort();")
    finding = findings_of(judged(SINE, crashes), "m")["outputs-unstable"]
    assert ("several callers" in finding.message, finding.evidence) == (True, "The process was killed by SIGABRT.")


def test_inputs_that_were_made_up_and_end_the_process_are_no_fault(judged):
    takes_one_row = after_each_call("len(feed['x']) == 1 or __import__('os').abort()")
    assert severities(judged(SINE, takes_one_row)) == {}


def test_an_instability_that_the_reference_has_too_is_a_warning(judged):
    run = judged(SINE, builds.WRONG_WITH_CALLERS, reference=builds.WRONG_WITH_CALLERS)
    assert severities(run) == {"outputs-unstable": "warning"}


def test_no_value_of_a_given_input_reaches_a_finding(judged, tmp_path):
    np.save(tmp_path / "x.npy", np.full((2, 64), 0.7654, "f"))
    forgets = after_each_call("own['n'] = own.get('n', 0) + 1; outputs[0] = feed['x'] * (own['n'] % 50 > 0)")
    run = judged(SINE, forgets, entry="inputs.x = 'x.npy'")
    assert "by more than the tolerance" in findings_of(run, "m")["outputs-unstable"].evidence
    assert "0.7" not in dump([finding.evidence for finding in run.findings])


@pytest.mark.slow
def test_a_slow_first_call_of_each_shape_fails_only_where_the_reference_has_none(judged):
    assert severities(judged(SINE, builds.SLOW_ON_NEW_SHAPE, reference="")) == {"new-shape-slower": "error"}
    assert severities(judged(SINE, builds.SLOW_ON_NEW_SHAPE, reference=builds.SLOW_ON_NEW_SHAPE)) == {}


def test_a_leak_shows_when_the_model_refuses_every_value_that_is_made_up(judged):
    picky = after_each_call("assert own.setdefault('first', feed['x'].tobytes()) == feed['x'].tobytes()")
    assert severities(judged(SINE, builds.LEAKS + picky)) == {"memory-leak": "warning"}


@pytest.mark.slow
def test_a_crash_after_many_fresh_values_fails_against_a_reference_that_has_none(judged):
    counting = (
        "own.setdefault('seen', set()).add(feed['x'].tobytes()); len(own['seen']) > 30 and __import__('os').abort()"
    )
    run = judged(SINE, after_each_call(counting), reference="")
    assert "crashes on fresh values" in findings_of(run, "m")["outputs-unstable"].message


@pytest.mark.slow
def test_a_new_model_whose_answers_change_fails_until_it_is_accepted(tmp_path, cpu_python):
    flaky = after_each_call("outputs[0] += __import__('random').random() * (outputs[0].shape[1] == 64)")

    def night(build, **models):
        suite = suite_of(tmp_path, "soak = 0.05\nbatches = 1\nfindings.warn = ['outputs-differ']", **models)
        python = builds.patched_python(cpu_python, tmp_path / "build", f"{flaky}# {build}")
        return run_command(suite, f"--target=python:{python}").codes("error")

    assert night(1, double=DOUBLE) == []
    assert night(1, double=DOUBLE, sine=SINE) == ["outputs-unstable"]
    assert ortwatch("accept", "last").code == 0
    assert "outputs-unstable" not in night(2, double=DOUBLE, sine=SINE)
