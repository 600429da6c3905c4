import json
import shlex
import subprocess
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result, Run
from ortwatch.secrets import known
from ortwatch.secrets.hiding import hidden, hidden_for_history, hidden_output
from ortwatch.secrets.known import learn_arguments, learn_text, learn_variables

NOW = datetime(2026, 1, 1, tzinfo=UTC)
RUN = Run("0" * 32, NOW, NOW, "tracked", "nightly", "local", "local", "box", "fail")


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(known, "_known", set())
    monkeypatch.setattr(known, "_names", set())


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "value",
    ["swordfish", "48151623", "sword 'fish' $wordfish", 'sword"fish\\fish', "swordfish\nswordfish", "swördfish"],
)
def test_a_value_is_hidden_however_a_shell_or_program_quotes_it(shell, value):
    learn_variables([("COLOUR", value)])
    script = [shell, "-xc", 'copy=$COLOUR; : "$COLOUR" "-p$COLOUR" $COLOUR']
    trace = subprocess.run(script, env={"COLOUR": value}, capture_output=True, text=True).stderr
    shown = hidden_output("\n".join([trace, json.dumps(value), repr(value), shlex.quote(value)]))
    assert not any(part in shown for part in ("sw", "fish", "4815")), shown


def test_a_short_value_is_hidden_only_beside_its_name():
    learn_variables([("STAGE", "main"), ("PIN", "4821"), ("WORKERS", "4")])
    assert hidden_output("STAGE=main in main, 4 of 48210: 4821") == "STAGE=*** in main, 4 of 48210: ***"


def test_what_a_cut_leaves_of_a_secret_is_hidden():
    learn_variables([("COLOUR", "hunter2-of-a-variable")])
    filler = "." * 300
    assert hidden_output(f"a-variable failed\n{filler}hunter2-of") == f"*** failed\n{filler}***"


def test_a_commands_bare_argument_is_hidden_where_the_command_prints_it():
    learn_text("exec:tunnel swordfish -phunter2 python3")
    assert hidden_output("exec: tunnel refused swordfish and hunter2") == "exec: tunnel refused *** and ***"


def test_a_random_key_is_hidden_without_a_name_and_what_a_diagnosis_needs_is_kept():
    assert hidden_output("sent q7RzK2mXw9LpT4vB8nYc3HdF, sk_live_4eC39HqLyjWDarjtT1zdp7dc.") == "sent ***, ***."
    kept = (
        "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b GPU-8f6c2a1e-77b3-4d0c-9a41-5e2f0c9d1b36 "
        "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9_M_createERmm /tmp/q7RzK2mXw9LpT4vB8nYc3HdF/a.so "
        "CUDNN_STATUS_EXECUTION_FAILED cudnnGetConvolutionForwardAlgorithm_v7 FusedConv2DBiasAddRelu6Node12 "
        "onnxruntime_gpu-1.22.0-cp311-cp311-manylinux_2_27_x86_64.whl"
    )
    assert hidden_output(kept) == kept


def test_an_engines_flags_and_their_files_give_secrets(tmp_path):
    (tmp_path / "env").write_text("# a comment\nSHADE=from a file\nLANG=C.UTF-8\n")
    learn_arguments(["-e", "COLOUR=in two", "--env=TINT=in one word", "--env-file", f"{tmp_path}/env"])
    assert hidden_output("in two, in one word, from a file, C.UTF-8") == "***, ***, ***, C.UTF-8"


def test_no_part_of_a_finding_repeats_a_secret_of_its_runs_target():
    finding = Finding("crashed", "error", "said hunter2", "try hunter2", evidence="log: hunter2")
    run = replace(RUN, target="exec:env API_TOKEN=hunter2 python3", findings=(finding,))
    (shown,) = hidden(run).findings
    assert (shown.message, shown.fix, shown.evidence) == ("said ***", "try ***", "log: ***")


def test_names_and_commands_survive_variables_with_the_same_values():
    label, fix = (
        "0a1b2c3d4e5f",
        "ortwatch accept 0a1b2c3d4e5f --model=detector # after 3600 s, or set MY_SETTING=production",
    )
    values = ["detector", "nightly", label, "production", "outputs-differ", "accept", "1.22.0"]
    learn_variables([*(("ANY", value) for value in values), ("DB_PASSWORD", "ortwatch"), ("TOKEN_TTL", "3600")])
    case = Case("nightly", "detector", "cpu", 1)
    finding = Finding("outputs-differ", "error", f"detector differs in {label}, with 1.22.0.", fix, (case.title,))
    run = replace(
        RUN,
        track="production",
        build=Build("sha256:0a1b2c3d4e5f", label),
        environment=Environment(onnxruntime="1.22.0"),
        results=(Result(case, "ok"),),
        findings=(finding,),
    )
    assert hidden(run) == run


def test_a_matrixs_label_keeps_its_axes():
    run = replace(RUN, purpose="matrix", build=Build(label="BASE=debian:12 TOKEN=hunter2"))
    assert hidden(run).build.label == "BASE=debian:12 TOKEN=***"


def test_saving_a_run_never_moves_it_to_another_track():
    run = replace(RUN, track="exec:env MODE=quick python3")
    assert (hidden_for_history(run).track, hidden(run).track) == (run.track, "exec:env MODE=*** python3")
