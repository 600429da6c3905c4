"""trtexec's logs and times are read alike in every release, and each kind of failure is told from the others."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.data.tables import load_signatures, numbers
from ortwatch.records.environment import Gpu
from ortwatch.records.finding import InputError
from ortwatch.runners.trtexec import causes as causes
from ortwatch.runners.trtexec import flags as flags
from ortwatch.runners.trtexec.log import MOST_SAMPLES, read_log, read_times
from ortwatch.targets.container.trtexec import Survey, Trial, load_releases
from tests.support.models import DOUBLE, write_model
from tests.support.trtexec import EINSTEIN, stand_in_trial

RELEASES = list(load_releases().releases)
WITH_A_GPU = Survey("", (Gpu("T4"),), "470.82", None)
WITHOUT = Survey("", (), None, None)
STAMP = "[03/09/2024-11:20:42]"


@pytest.fixture
def attempt(tmp_path):
    def attempt(release, *given, name="model", graph=DOUBLE, shapes="x:8x4", **variables):
        model, times = write_model(tmp_path / "models" / f"{name}.onnx", graph), tmp_path / "times.json"
        arguments = flags.arguments_for(numbers(release), str(model), 8, shapes, str(times), given)
        trial = stand_in_trial(release, arguments, times, **variables)
        return trial, read_log(trial.log)

    return attempt


def cause_of(trial, log, release="8.6", given=(), survey=WITH_A_GPU):
    assert not causes.has_passed(trial, log)
    return (
        causes.refused_flag(log, numbers(release), given, load_releases().flags)
        or causes.host_fault(log, survey, load_signatures())
        or causes.unusable(trial, log)
        or causes.model_failure("m", trial, log, 600)
    )


@pytest.mark.parametrize("shapes", ["x:8x4", ""])
@pytest.mark.parametrize("release", RELEASES)
def test_every_release_passes_and_gives_the_same_times_or_says_why_it_has_none(attempt, release, shapes):
    trial, log = attempt(release, shapes=shapes, name="model" if shapes else "fixed")
    version = numbers(release)
    assert causes.has_passed(trial, log)
    assert log.version == (f"{release}.1" if version >= (8, 0) else None)
    assert read_times(trial.after_text, flags.warm_up_ms(version, [])) == (
        [] if flags.why_untimed(version, []) else [2] * 20
    )
    assert bool(flags.why_untimed(version, [])) == (version < (7, 1))


def test_a_longer_warm_up_is_dropped_too(attempt):
    trial, _ = attempt("8.2", "--warmUp=1000")
    assert read_times(trial.after_text, flags.warm_up_ms((8, 2), ["--warmUp=1000"])) == [2] * 20


def test_11_gets_no_flag_twice_and_none_against_the_users_wish():
    arguments = flags.arguments_for((11, 0, 0), "m", 1, "", "t", ["--useCudaGraph", "--noSpinWait"])
    assert arguments == ["--onnx=m", "--exportTimes=t", "--includeDataTransfers", "--useCudaGraph", "--noSpinWait"]


@pytest.mark.parametrize("release", RELEASES)
def test_every_release_names_the_operator_that_it_lacks_and_not_one_that_a_plugin_gave(attempt, release):
    finding = cause_of(*attempt(release, graph=EINSTEIN), release)
    assert (finding.code, finding.message.split("operator ")[1]) == ("operator-not-implemented", "Einstein in m.")
    assert "Einstein" in finding.evidence


@pytest.mark.parametrize("release", ["8.6", "10.3", "11.0"])
def test_a_standard_operator_that_a_release_lacks_is_named(attempt, release):
    finding = cause_of(*attempt(release, graph="g (float[N, 4, 4] x) => (float[N] y) { y = Det(x) }"), release)
    assert (finding.code, "operator Det in" in finding.message) == ("operator-not-implemented", True)


def test_from_10_on_an_operator_inside_a_loop_is_named_by_its_check():
    text = f"""{STAMP} [E] [TRT] ModelImporter.cpp:963: While parsing node number 3 [Loop -> "y"]:
{STAMP} [E] [TRT] ModelImporter.cpp:968: ERROR: onnxOpCheckers.cpp:990 In function checkUnique:
[8] false
&&&& FAILED TensorRT.trtexec [TensorRT v100300] # trtexec"""
    assert "operator Unique in" in cause_of(Trial(text, 1), read_log(text)).message


@pytest.mark.parametrize("release", RELEASES)
def test_no_release_blames_the_model_for_a_missing_gpu(attempt, release):
    assert cause_of(*attempt(release, NVIDIA_VISIBLE_DEVICES="void"), release, survey=WITHOUT).code == "no-gpu"


def test_the_same_words_mean_an_old_driver_where_there_is_a_gpu(attempt):
    finding = cause_of(*attempt("10.3", NVIDIA_VISIBLE_DEVICES="void"))
    assert (finding.code, "470.82" in finding.message) == ("driver-too-old", True)


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("crashes", "crashed", "SIGSEGV"),
        ("crashes_at_exit", "crashed", "SIGABRT"),
        ("silent", "trtexec-unusable", "without saying PASSED"),
        ("too_new_a_gpu", "tensorrt-unsupported-gpu", "Stand-in GPU"),
        ("too_large", "gpu-out-of-memory", "OutOfMemory"),
        ("unbuildable", "tensorrt-build-failed", "any implementation for node Add_0"),
    ],
)
def test_failures_are_told_apart(attempt, name, code, words):
    finding = cause_of(*attempt("8.6", name=name))
    assert finding.code == code
    assert words in finding.message + finding.evidence


@pytest.mark.parametrize(
    ("release", "given", "fix"),
    [
        ("10.3", ["--fp16", "--workspace=2000"], "removed in 10.0. Use --memPoolSize=workspace:2000"),
        ("10.3", ["--buildOnly"], "Use --skipInference"),
        ("8.2", ["--skipInference"], "came in 8.6. Use --buildOnly"),
        ("5.1", ["--memPoolSize=workspace:64"], "Use --workspace="),
        ("11.0", ["--fp16"], "autocast"),
        ("8.6", ["--fp16", "--fp16"], "Give --fp16 once."),
        ("8.6", ["--fp61"], "trtexec --help"),
        ("8.6", ["--workspace=much"], "Check their values."),
    ],
)
def test_a_refused_flag_is_named_with_its_successor(attempt, release, given, fix):
    finding = cause_of(*attempt(release, *given), release, given)
    assert finding.code == "trtexec-flag-refused"
    assert fix in finding.fix


def test_the_user_is_not_blamed_for_a_flag_of_ours(tmp_path):
    trial = stand_in_trial("5.1", ["--explicitBatch", "--fp16"], tmp_path / "none")
    assert cause_of(trial, read_log(trial.log), "7.0", ["--fp16"]).code == "trtexec-unusable"


def test_an_operator_inside_a_branch_is_named_and_not_the_branch():
    text = f"""{STAMP} [E] [TRT] 3: getPluginCreator could not find plugin: Round version: 1
{STAMP} [E] [TRT] ModelImporter.cpp:720: While parsing node number 12 [If -> "cond:0"]:
[8] Assertion failed: creator && "Plugin not found, are the plugin name, version, and namespace correct?"
&&&& FAILED TensorRT.trtexec [TensorRT v8003] # trtexec"""
    assert "operator Round in" in cause_of(Trial(text, 1), read_log(text)).message


def test_a_public_report_of_a_rejected_model_is_read_as_one(test_data):
    reports = map(json.loads, (test_data / "failures" / "reports.jsonl").read_text().splitlines())
    (text,) = [report["log"] for report in reports if "TensorRT.trtexec" in report["log"]]
    finding = cause_of(Trial(text, 1), read_log(text))
    assert (finding.code, "Plugin not found" in finding.evidence) == ("tensorrt-build-failed", True)


def test_a_trtexec_that_the_loader_refuses_is_no_crash_of_the_models():
    text = "trtexec: error while loading shared libraries: libnvinfer.so.8: cannot open shared object file"
    assert cause_of(Trial(text, 127), read_log(text)).code == "trtexec-unusable"


def test_only_flags_that_may_change_the_times_make_another_case():
    assert flags.identity(["--workspace=64", "--verbose", "--fp16"]) == flags.identity(["--fp16", "--workspace=64"])
    assert len({flags.identity(each) for each in ([], ["--fp16"], ["--workspace=1"], ["--workspace=2"])}) == 4


def test_a_name_with_a_colon_is_quoted_and_one_with_a_comma_is_refused():
    assert flags.shapes_text({"input:0": (8, 3), "b": (8,)}) == "'input:0':8x3,b:8"
    with pytest.raises(InputError, match="'a,b'"):
        flags.shapes_text({"a,b": (1,)})


@given(st.integers(8, 12), st.integers(0, 9), st.integers(0, 99), st.sampled_from(["", " [b26]"]), st.text())
def test_the_version_comes_from_the_opening_line(major, minor, patch, build, command):
    number = f"{major}{minor}{patch:02}" if major < 10 else f"{major}{minor:02}{patch:02}"
    log = read_log(f"a banner\r\n&&&& RUNNING TensorRT.trtexec [TensorRT v{number}]{build} # {command}")
    assert log.version == f"{major}.{minor}.{patch}"


LINES = st.lists(
    st.tuples(
        st.sampled_from(["", "&&&& ", *(f"{STAMP} [{level}] " for level in "VIWEF"), "[E] [TRT] "]),
        st.sampled_from(["", "Selected Device: ", "Engine built in ", "Unknown option: ", "could not find plugin: "]),
        st.text(),
    ).map("".join)
)


@given(LINES, st.sampled_from([None, 0, 1, 127, 139, 255]))
def test_whatever_else_is_printed_there_is_no_pass_without_the_closing_line_and_there_is_a_cause(lines, status):
    quoting = "&&&& RUNNING TensorRT.trtexec # trtexec --onnx=&&&& PASSED TensorRT.trtexec"
    text = "\n".join([quoting, *lines, f"{STAMP} [I] &&&& PASSED TensorRT.trtexec", "Average over 10 runs is 1 ms"])
    assert cause_of(Trial(text, status), read_log(text)).severity == "error"


@given(st.lists(st.floats(1e-5, 1e5), max_size=30), st.integers(0, 30), st.integers(0, 2000))
def test_times_lose_only_the_warm_up_and_a_row_that_was_cut(times, warm, cut):
    rows = [f'{{ "startComputeMs" : {200 + at - warm}, "latencyMs" : {ms:g} }}' for at, ms in enumerate(times)]
    text = ("[\n  " + "\n, ".join(rows) + "\n]\n")[cut:]
    whole = [
        float(f"{ms:g}") for at, (ms, row) in enumerate(zip(times, rows, strict=True)) if at >= warm and row in text
    ]
    assert read_times(text, 200) == whole


@given(st.lists(st.sampled_from(["nan", "NaN", "Infinity", "-1", "0", "null", '"2"', "[]", "1e999"]) | st.text("{}:,")))
def test_what_is_no_time_is_never_taken_for_one(values):
    assert read_times("".join(f'{{"startComputeMs": 300, "latencyMs": {value}}}' for value in values), 200) == []


def test_only_the_last_times_are_kept():
    rows = [{"startComputeMs": at, "latencyMs": at + 1} for at in range(MOST_SAMPLES + 7)]
    assert read_times(json.dumps(rows), 0) == list(range(8, MOST_SAMPLES + 8))
