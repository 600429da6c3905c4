"""`--app`: a real application's sessions are recorded, and each build is measured as its own application sets it up."""

import os
import re
import sqlite3
import struct
import tomllib
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from ortwatch.runners.onnxruntime.recording import stable_name
from ortwatch.verdicts.sketch import read_generated_part
from tests.support.builds import after_each_call, patched_python, with_each_session, wrong_by
from tests.support.command import ortwatch, run
from tests.support.images import build_image, ort_image
from tests.support.models import write_linked_model, write_model, write_suite
from tests.support.real_models import minilm
from tests.support.runtimes import cpu_python, extensions_python, gpu122_python, openvino_python, python38

# Folding the constants saves nearly all of its work.
FOLDABLE = """g (float[N, 4] x) => (float[N, 4] y) <int64[2] size = {300, 300}> {
    ones = ConstantOfShape<value = float[1] {0.001}>(size)
    square = MatMul(ones, ones)
    total = ReduceMean<keepdims = 0>(square)
    y = Add(x, total)
}"""
ECHO = "g (string[N] text, float[N, 2] x) => (string[N] same, float[N, 2] y) { same = Identity(text) y = Identity(x) }"
SERVICE = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
model, providers = "scorer.onnx", ["CPUExecutionProvider"]
{before}
session = onnxruntime.InferenceSession(model, options, providers=providers)
for batch in {batches}:
    session.run(None, dict(x=numpy.full((batch, 4), 3, "f")))
{after}
"""
RANDOM_INPUTS = SERVICE.replace('numpy.full((batch, 4), 3, "f")', 'numpy.random.rand(batch, 4).astype("f")')
UNOPTIMISED = "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL"


@pytest.fixture
def gate(tmp_path):
    """Writes the application, and runs the command on it."""
    write_model(tmp_path / "scorer.onnx", FOLDABLE)

    def gate(*flags, before="", after="", batches="[2]", python=None, settings="", source=SERVICE):
        (tmp_path / "service.py").write_text(source.format(before=before, after=after, batches=batches))
        suite = write_suite(tmp_path / "app.toml", settings)
        target = f"--target=python:{python or cpu_python()}"
        return run(suite, "--app=python service.py", target, "--track=app", *flags, cwd=tmp_path)

    return gate


def test_the_sessions_are_measured_at_the_batches_and_with_the_settings_that_the_application_has(gate):
    settings = (
        'options.enable_cpu_mem_arena = False; options.add_session_config_entry("session.disable_prepacking", "1")'
    )
    outcome = gate(before=settings, batches="[5, 1, 2, 3, 9]", python=python38())
    assert (outcome.code, [(each["model"], each["batch"]) for each in outcome.results]) == (
        0,
        [("scorer", 1), ("scorer", 3), ("scorer", 9)],
    )
    recorded = outcome.json["environment"]["sessions"]["scorer"]
    assert {
        "threads": "1",
        "cpu_mem_arena": "false",
        "config.session.disable_prepacking": "1",
    }.items() <= recorded.items()


@pytest.mark.parametrize("model", ["", 'model = open(model, "rb").read()'])
@pytest.mark.slow
def test_a_changed_comment_passes_and_a_changed_option_fails_and_heads_the_changes(gate, model):
    assert gate(before=model).code == 0
    assert gate(before=f"{model}\n# A comment.").code == 0
    outcome = gate(before=f"{model}\n{UNOPTIMISED}")
    assert (outcome.code, outcome.codes("error"), outcome.results[0]["compared_by"]) == (1, ["slower"], "pairs")
    name = "model" if model else "scorer"
    assert outcome.json["changes"][0] == {"component": f"optimisation of {name}", "before": "all", "after": "none"}


@pytest.mark.slow
def test_both_builds_get_the_same_inputs_when_the_application_makes_random_ones(gate, tmp_path):
    other = patched_python(cpu_python(), tmp_path / "other", "# Another build.")
    outcome = gate(f"--against=python:{other}", source=RANDOM_INPUTS, settings="speed.threshold = 0.5")
    assert (outcome.code, outcome.results[0]["outputs"]) == (0, "match")


@pytest.mark.slow
def test_an_application_that_no_longer_asks_for_its_provider_has_lost_it(gate):
    assert gate(before='providers = ["OpenVINOExecutionProvider"]', python=openvino_python()).code == 0
    outcome = gate(python=openvino_python())
    assert outcome.code == 1 and "no longer asks for openvino" in outcome.said("provider-lost")


@pytest.mark.slow
def test_a_move_to_a_new_provider_is_no_pass_until_it_is_accepted(gate, tmp_path):
    moved = {"before": 'providers = ["OpenVINOExecutionProvider"]', "python": openvino_python()}
    assert gate(python=openvino_python()).code == 0
    outcome = gate(**moved)
    assert outcome.code == 3 and "app-provider-changed" in outcome.codes("error")
    assert ortwatch("accept", "last", cwd=tmp_path).code == 0
    assert gate(**moved).code == 0


@pytest.mark.slow
def test_each_build_has_the_cpus_for_its_own_threads(gate, tmp_path):
    noting = (
        "open(f'cpus-{options.intra_op_num_threads}', 'a').write(f'{len(__import__(\"os\").sched_getaffinity(0))} ')"
    )
    python = patched_python(cpu_python(), tmp_path / "ort", with_each_session(noting))
    gate(before="options.intra_op_num_threads = 2", python=python)
    gate(python=python, settings="speed.threshold = 0.9")
    assert min(map(int, (tmp_path / "cpus-2").read_text().split())) >= min(2, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize("had_errors", [False, True])
@pytest.mark.slow
def test_calls_that_the_application_makes_in_vain_fail_the_run(gate, had_errors):
    in_vain = "try: session.run(None, dict(wrong=[1]))\nexcept ValueError: pass"
    assert gate(after=in_vain * had_errors).code == 0
    outcome = gate(batches="[]", after=in_vain)
    assert outcome.code == 1 and "raise errors" in outcome.said("app-calls-failed")


@pytest.mark.slow
def test_a_model_that_was_added_later_keeps_its_own_settings(gate, tmp_path):
    write_model(tmp_path / "second.onnx")
    second = 'onnxruntime.InferenceSession("second.onnx", options).run(None, dict(x=numpy.ones((1, 4), "f")))'
    lenient = {"settings": "speed = { threshold = 0.9, floor_us = 500 }"}
    codes = [gate(**lenient).code, gate(after=second, **lenient).code]
    assert [*codes, gate(before="options.log_severity_level = 3", after=second, **lenient).code] == [0, 0, 0]


@pytest.mark.slow
def test_new_settings_in_only_one_of_a_models_sessions_are_compared_too(gate, tmp_path):
    new = patched_python(cpu_python(), tmp_path / "new", "IS_NEW = True")
    second = f"""if hasattr(onnxruntime, "IS_NEW"): {UNOPTIMISED}
onnxruntime.InferenceSession(model, options, providers=providers).run(None, dict(x=numpy.ones((2, 4), "f")))"""
    settings = "causes.budget = 0\nspeed = { threshold = 0.9, floor_us = 100, budget = 0.2 }"
    outcome = gate(f"--against=python:{cpu_python()}", python=new, after=second, settings=settings)
    speeds = {result["model"]: result["speed"] for result in outcome.results}
    assert (outcome.code, speeds["scorer-2"]) == (1, "slower")


@pytest.mark.slow
def test_a_models_sessions_keep_their_names_when_they_are_opened_in_another_order(gate):
    source = """import onnxruntime
for level in {batches}:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(level)
    onnxruntime.InferenceSession("scorer.onnx", options)"""
    first, swapped = (gate(source=source, batches=levels) for levels in ([99, 0], [0, 99]))
    assert (swapped.code, swapped.json["environment"]["sessions"]) == (0, first.json["environment"]["sessions"])


@pytest.mark.parametrize(("second", "code"), [("scorer.onnx", 0), ("echo.onnx", 3)])
def test_a_model_that_the_command_writes_another_over_is_an_error(gate, tmp_path, second, code):
    write_model(tmp_path / "echo.onnx", ECHO)
    source = """import shutil, onnxruntime
for name in {batches}: onnxruntime.InferenceSession(shutil.copyfile(name, "current.onnx"))"""
    outcome = gate(source=source, batches=["scorer.onnx", second])
    assert (outcome.code, "wrote another model over it" in outcome.stdout) == (code, bool(code))


def test_a_model_in_a_temporary_folder_is_kept_with_its_weights(gate, tmp_path):
    write_linked_model(tmp_path / "linked", {})
    copied = 'import shutil, tempfile; model = shutil.copytree("linked", tempfile.mkdtemp(prefix="svc-") + "/v1")'
    outcome = gate(before=f"{copied} + '/model.onnx'", after="shutil.rmtree(model.rpartition('/v1/')[0])")
    assert (outcome.code, outcome.results[0]["model"]) == (0, "model")


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/models/search/v7/model.onnx", "search"),
        ("/app/encoder.onnx", "encoder"),
        ("/models/search/ab12cd3/model.onnx", "search"),
        ("/models/search/c9bf9e57-1685-4c89-bafb-ff5af830be8a.onnx", "search"),
        ("/tmp/tmpx1_b/tmp8a.onnx", "model"),
        (f"/hub/models--Xenova--MiniLM/snapshots/{'a1' * 20}/onnx/model.onnx", "MiniLM"),
        (f"/hub/models--Xenova--MiniLM/snapshots/{'a1' * 20}/onnx/model_quantized.onnx", "MiniLM-model_quantized"),
    ],
)
def test_a_models_name_outlives_a_new_version_of_it(path, name):
    assert stable_name(path) == name


def test_a_provider_that_is_required_must_be_one_that_the_application_gets(gate):
    outcome = gate("--provider=cuda", before='providers.insert(0, "CUDAExecutionProvider")')
    assert (outcome.code, outcome.codes("error")) == (1, ["provider-not-in-build"])


@pytest.mark.slow
def test_a_model_that_is_no_longer_opened_is_gone(gate, tmp_path):
    write_model(tmp_path / "second.onnx")
    first = gate(after='onnxruntime.InferenceSession("second.onnx")')
    assert first.code == 0 and "second" in first.said("app-no-inputs")
    assert gate().codes("error") == ["model-gone"]


@pytest.mark.parametrize(
    ("before", "code", "words"),
    [('sys.exit("no licence file")', "app-failed", "no licence file"), ("sys.exit(0)", "app-no-session", "")],
)
def test_a_command_that_fails_or_opens_nothing_fails_the_run(gate, before, code, words):
    outcome = gate(before=before)
    assert (outcome.code, outcome.codes("error")) == (1, [code])
    log = Path(os.environ["ORTWATCH_HOME"], "apps", "last-failure.log")
    assert words in log.read_text() and str(log) in outcome.findings()[0]["fix"]
    assert "licence" not in outcome.stdout


def test_a_worker_that_cannot_be_recorded_is_an_error_and_a_forked_or_spawned_one_is_not(gate):
    worker = "import subprocess; subprocess.run([sys.executable, *{}, '-c', 'import onnxruntime, time; time.sleep(1)'])"
    unseen = gate(after=worker.format(["-E"]))
    assert (unseen.code, unseen.codes("error")) == (3, ["agent-failed"])
    assert "PYTHONPATH" in unseen.findings("error")[0]["fix"]
    assert gate(after=f"{worker.format([])}; import os, time; os.fork(); time.sleep(0.2)").code == 0


DAEMON = """import os, subprocess, time
script = "import onnxruntime, os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)"
subprocess.run(["setsid", "--fork", sys.executable, *{}, "-c", script])
while not os.path.exists("pid"): time.sleep(0.05)
time.sleep(0.5)"""


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["-E"], 3)])
def test_a_daemon_is_watched_and_ended_like_any_worker(gate, tmp_path, flags, code):
    outcome = gate(after=DAEMON.format(flags))
    assert (outcome.code, outcome.codes("error")) == (code, ["agent-failed"] if code else [])
    assert not Path("/proc", (tmp_path / "pid").read_text()).exists()


def test_a_server_gets_one_signal_and_can_finish_its_shutdown(gate, tmp_path):
    server = """import os, signal, subprocess, time
def stop(*_):
    open("signals", "a").write("TERM ")
    print("x" * 200_000, flush=True)
    subprocess.run("sleep 0.2; echo done >> signals", shell=True)
    sys.exit()
signal.signal(signal.SIGTERM, stop)
if os.fork(): sys.exit()
time.sleep(600)"""
    assert gate(after=server).code == 0
    assert (tmp_path / "signals").read_text().split() == ["TERM", "done"]


def test_a_command_can_wait_for_its_own_daemon_to_end(gate):
    waiting = """import os, subprocess, time
pid = subprocess.check_output("setsid sleep 0.2 >/dev/null & echo $!", shell=True, text=True).strip()
while os.path.exists(f"/proc/{pid}"): time.sleep(0.05)"""
    outcome = gate(after=waiting, settings="app_seconds = 30")
    assert (outcome.code, "app-stopped" in outcome.codes()) == (0, False)


@pytest.mark.slow
def test_another_users_python_in_a_container_is_an_error_and_its_other_programs_are_not(tmp_path):
    worker = "import subprocess; subprocess.run(sys.argv[1:], user=65534, check=True)"
    files = {
        "scorer.onnx": write_model(tmp_path / "scorer.onnx"),
        "service.py": SERVICE.format(before="", batches=[2], after=worker),
    }
    image = build_image("localhost/ortwatch-tests/two-users", f"FROM {ort_image()}\nCOPY . /", files)
    workers = ["python -c 'import onnxruntime, time; time.sleep(1)'", "sleep 1"]
    unseen, harmless = (run(f"--app=python service.py {worker}", f"--target=podman:{image}") for worker in workers)
    assert (unseen.code, unseen.codes("error"), harmless.code) == (3, ["agent-failed"], 0)


@pytest.mark.parametrize(
    ("source", "change", "code", "errors"),
    [
        pytest.param(SERVICE, "y * 2", 1, ["outputs-differ"], id="wrong"),
        pytest.param(RANDOM_INPUTS, "y * 2", 1, ["outputs-differ"], id="wrong-on-new-inputs"),
        pytest.param(SERVICE, "y + (x == 3)", 3, ["outputs-uncompared"], id="wrong-on-private-inputs-only"),
        pytest.param(RANDOM_INPUTS, "y if len(x) > 1 else 1 / 0", 3, ["outputs-uncompared"], id="fails-on-others"),
        pytest.param(SERVICE, "y * 1.000001", 0, [], id="rounded-otherwise"),
        pytest.param(RANDOM_INPUTS, "y", 0, [], id="right-on-new-inputs"),
    ],
)
@pytest.mark.slow
def test_private_outputs_are_checked_when_the_build_counts_as_the_same(gate, tmp_path, source, change, code, errors):
    # This file stands in for what is no part of a build, such as the host's CPU.
    (host := tmp_path / "host").write_text("y")
    statement = f"outputs[0] = eval(open({str(host)!r}).read(), dict(x=feed['x'], y=outputs[0]))"
    python = patched_python(cpu_python(), tmp_path / "ort", after_each_call(statement))
    assert gate(source=source, python=python).code == 0
    host.write_text(change)
    outcome = gate(source=source, python=python, settings="causes.budget = 0")
    assert (outcome.code, outcome.codes("error"), outcome.results[0]["compared_by"]) == (code, errors, "identity")


@pytest.mark.slow
def test_changed_private_outputs_are_no_pass_on_new_hardware_when_nothing_stands_in_for_them(gate, tmp_path):
    (factor := tmp_path / "factor").write_text("1")
    statement = f"assert (feed['x'] == 3).all(); outputs[0] *= int(open({str(factor)!r}).read())"
    python = patched_python(cpu_python(), tmp_path / "ort", after_each_call(statement))
    first = gate(python=python)
    factor.write_text("2")
    python.write_text(python.read_text().replace("exec ", f"exec taskset -c {min(os.sched_getaffinity(0))} "))
    moved = gate(python=python)
    assert first.results[0]["hardware"] != moved.results[0]["hardware"]
    assert (first.code, moved.code, moved.codes("error")) == (0, 3, ["outputs-uncompared"])
    assert moved.results[0]["compared_by"] == "identity"


def test_a_model_that_refuses_generated_inputs_is_gated_on_its_recorded_ones(gate, tmp_path):
    write_model(tmp_path / "m.onnx", "g (int64[1] x) => (float[N] y) <float[2] t = {1, 2}> { y = Reshape(t, x) }")
    source = 'import numpy, onnxruntime; onnxruntime.InferenceSession("m.onnx").run(None, dict(x=numpy.array([2])))'
    _, again = (gate(source=source) for _ in range(2))
    assert (again.code, again.results[0]["outputs"]) == (0, "match")


def test_a_failure_to_record_is_reported_when_the_command_hides_stderr(gate):
    hidden = """import os
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
session.get_inputs = lambda: 1 / 0
session.run(None, dict(x=numpy.ones((5, 4), "f")))"""
    outcome = gate(after=hidden)
    assert (outcome.code, "ZeroDivisionError" in outcome.findings("error")[0]["evidence"]) == (3, True)


def test_models_from_memory_keep_their_names_when_they_are_opened_in_another_order(gate, tmp_path):
    write_model(tmp_path / "echo.onnx", ECHO)
    source = "import onnxruntime\nfor name in {batches}: onnxruntime.InferenceSession(open(name, 'rb').read())"
    names = ["scorer.onnx", "echo.onnx"]
    runs = [gate(source=source, batches=order) for order in (names, names[::-1])]
    hashes = [{result["model"]: result["model_hash"] for result in outcome.results} for outcome in runs]
    assert ([outcome.code for outcome in runs], len(hashes[0]), hashes[0]) == ([0, 0], 2, hashes[1])


def test_the_layout_level_of_optimisation_is_told_from_all(gate):
    outcome = gate(before=UNOPTIMISED.replace("ORT_DISABLE_ALL", "ORT_ENABLE_LAYOUT"))
    assert (outcome.code, outcome.json["environment"]["sessions"]["scorer"]["optimisation"]) == (0, "layout")


@pytest.mark.slow
def test_an_edit_to_a_module_that_is_imported_on_use_is_a_new_build(gate, keeping, tmp_path):
    on_use = after_each_call("import onnxruntime.late; outputs[0] *= onnxruntime.late.FACTOR")
    python = patched_python(cpu_python(), tmp_path / "env", on_use, copy=True)
    (late := tmp_path / "env/onnxruntime/late.py").write_text("FACTOR = 1")
    assert [gate(python=python).code for _ in range(2)] == [0, 0]
    late.write_text("FACTOR = 2.0")
    outcome = gate(python=python, settings="causes.budget = 0")
    assert (outcome.code, "outputs-differ" in outcome.codes("error")) == (1, True)
    assert "file onnxruntime/late.py" in [change["component"] for change in outcome.json["changes"]]


@pytest.mark.slow
def test_a_server_is_stopped_with_its_workers_and_a_command_that_begins_to_hang_is_no_pass(gate, tmp_path):
    assert gate().code == 0
    worker = 'import subprocess; w = subprocess.Popen(["sleep", "600"]); open("pid", "w").write(str(w.pid)); w.wait()'
    outcome = gate(after=worker, settings="app_seconds = 5")
    assert (outcome.code, outcome.codes("error"), outcome.results[0]["status"]) == (3, ["app-stopped"], "ok")
    state = Path(f"/proc/{(tmp_path / 'pid').read_text()}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def test_recorded_inputs_reach_no_history_or_report_even_through_the_outputs(gate, tmp_path):
    write_model(tmp_path / "echo.onnx", ECHO)
    source = """import numpy, onnxruntime
feed = dict(text=["Ada's diagnosis"], x=numpy.array([[1234.5625, 7]], "f"))
secret = onnxruntime.RunOptions()
secret.add_run_config_entry("azure.auth_key", "opensesame")
onnxruntime.InferenceSession("echo.onnx").run(None, feed, secret)"""
    outcome = gate(f"--db={tmp_path}/history.db", source=source)
    assert outcome.code == 0
    with closing(sqlite3.connect(tmp_path / "history.db")) as history:
        (sketch,) = history.execute("SELECT sketch FROM outputs").fetchone()
        stored = "\n".join(history.iterdump()).encode() + zlib.decompress(sketch)
        stored += zlib.decompress(read_generated_part(sketch)[1])
    notes = b"".join(path.read_bytes() for path in Path(os.environ["ORTWATCH_HOME"], "apps").iterdir())
    assert b"opensesame" not in stored + outcome.stdout.encode()
    for private in (b"diagnosis", b"1234.5", struct.pack("<f", 1234.5625), struct.pack("<d", 1234.5625)):
        assert private not in stored + notes + outcome.stdout.encode()


@pytest.mark.slow
def test_a_wrong_output_that_repeats_a_private_input_is_not_quoted(gate, tmp_path):
    write_model(tmp_path / "scorer.onnx", "g (float[N, 4] x) => (float[N, 4] y) { y = Identity(x) }")
    wrong = patched_python(cpu_python(), tmp_path / "ort", wrong_by(1))
    flags = f"--against=python:{cpu_python()}", f"--db={tmp_path}/history.db"
    outcome = gate(*flags, source=SERVICE.replace(", 3, ", ", 271828, "), python=wrong)
    assert (outcome.code, outcome.findings("error")[0]["evidence"]) == (1, "y[0, 0] is off by about 100%")
    with closing(sqlite3.connect(tmp_path / "history.db")) as history:
        assert not re.search("271828|543656", "\n".join([*history.iterdump(), outcome.stdout]))


@pytest.mark.parametrize(
    "graph",
    [
        "g (int64[N] x) => (float[N] y) <float[2] table = {1, 2}> { [lookup] y = Gather(table, x) }",
        "g (int64[1] x) => (float[N] y) <float[2] table = {1, 2}> { [lookup] y = Reshape(table, x) }",
    ],
)
def test_an_error_that_quotes_a_recorded_input_stays_on_the_host(gate, tmp_path, graph):
    write_model(tmp_path / "table.onnx", graph)
    # The application's own call succeeds, and only the one that is measured fails.
    source = """import numpy, onnxruntime, unittest.mock
session = onnxruntime.InferenceSession("table.onnx")
session._sess = unittest.mock.Mock(wraps=session._sess, run=lambda *_: [])
session.run(None, dict(x=numpy.array([271828])))"""
    outcome = gate(f"--db={tmp_path}/history.db", source=source)
    with closing(sqlite3.connect(tmp_path / "history.db")) as history:
        assert "271828" not in "\n".join([*history.iterdump(), outcome.stdout, outcome.stderr])
    log = Path(os.environ["ORTWATCH_HOME"], "apps", "last-failure-of-table.log")
    assert outcome.code == 1 and "271828" in log.read_text()
    assert "Name:'lookup'" in outcome.stdout and str(log) in outcome.stdout


def test_the_cause_of_a_lost_provider_quotes_no_input_from_the_commands_output(gate, tmp_path):
    write_model(tmp_path / "m.onnx", "g (int64[1] x) => (float[N] y) <float[2] t = {1, 2}> { y = Reshape(t, x) }")
    source = """import numpy, onnxruntime
session = onnxruntime.InferenceSession("m.onnx", providers=["CUDAExecutionProvider"])
session.run(None, dict(x=numpy.array([2])))
try: session.run(None, dict(x=numpy.array([271828])))
except Exception: print("Customer 271828 met CUDA failure 100: no CUDA-capable device is detected")"""
    outcome = gate("--provider=cuda", source=source, python=gpu122_python(), settings="causes.budget = 0")
    assert (outcome.code, "cuda-library-missing" in outcome.codes("error")) == (1, True)
    assert "271828" not in outcome.stdout


def test_inputs_that_are_bound_are_recorded(gate):
    bound = """binding = session.io_binding()
binding.bind_cpu_input("x", numpy.ones((3, 4), "f"))
binding.bind_output("y")
session.run_with_iobinding(binding)
value = onnxruntime.OrtValue.ortvalue_from_numpy(numpy.ones((5, 4), "f"))
binding = session.io_binding()
binding.bind_ortvalue_input(name="x", ortvalue=value)
binding.bind_output("y")
session.run_with_iobinding(binding)"""
    outcome = gate(batches="[]", after=bound)
    assert (outcome.code, [each["batch"] for each in outcome.results]) == (0, [3, 5])


def test_an_asynchronous_call_is_recorded(gate):
    call = """import threading
done = threading.Event()
session.run_async(None, feed := dict(x=numpy.ones((3, 4), "f")), lambda *_: done.set(), None)
done.wait()"""
    outcome = gate(before="options.intra_op_num_threads = 2", batches="[]", after=call)
    assert (outcome.code, [each["batch"] for each in outcome.results]) == (0, [3])


def test_custom_operators_are_registered_as_the_application_does(gate, tmp_path):
    header = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.contrib" : 1]>'
    write_model(tmp_path / "m.onnx", "g (string[N] x) => (string[N] y) { y = ai.onnx.contrib.StringUpper(x) }", header)
    source = """import onnxruntime, onnxruntime_extensions
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
onnxruntime.InferenceSession("m.onnx", options).run(None, dict(x=["a", "b"]))"""
    outcome = gate(source=source, python=extensions_python())
    assert (outcome.code, [each["status"] for each in outcome.results]) == (0, ["ok"])


def test_the_targets_own_sitecustomize_still_runs(gate, tmp_path):
    python = patched_python(cpu_python(), tmp_path / "ort")
    (tmp_path / "ort" / "sitecustomize.py").write_text("import sys; sys.is_customised = True")
    assert gate(before="assert sys.is_customised", python=python).code == 0


@pytest.mark.parametrize(("flags", "settings"), [(["--threads=2"], ""), ([], "batches = 4")])
def test_what_the_application_decides_cannot_be_set(gate, flags, settings):
    outcome = gate(*flags, settings=settings)
    assert outcome.code == 2 and "application decides" in outcome.findings()[0]["message"]


@pytest.mark.slow
def test_init_writes_a_suite_that_shows_what_was_recorded(gate, tmp_path):
    gate(before="sys.exit(1) if len(sys.argv) < 2 else None")
    target = f"--target=python:{cpu_python()}"
    assert ortwatch("init", "--app=python service.py --warm-up", target, cwd=tmp_path).code == 0
    text = (tmp_path / "ortwatch.toml").read_text()
    assert tomllib.loads(text) == {"app": "python service.py --warm-up"} and "#   threads = 1" in text
    assert run("ortwatch.toml", target, cwd=tmp_path).code == 0


EMBEDDING_SERVICE = """
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
{line}
session = onnxruntime.InferenceSession("/models/minilm/model.onnx", options, providers=["CPUExecutionProvider"])
for batch, length in [(1, 12), (1, 31), (4, 20)]:
    ids = numpy.random.randint(1000, 30000, (batch, length))
    session.run(None, dict(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0))
"""


@pytest.mark.full
def test_an_image_of_a_real_service_is_gated_with_its_command_alone():
    dockerfile = f"FROM {ort_image()}\nCOPY model /models/minilm/model.onnx\nWORKDIR /app\nCOPY service.py ."

    def rebuilt(line):
        files = {"model": minilm(), "service.py": EMBEDDING_SERVICE.format(line=line)}
        tag = build_image("localhost/ortwatch-tests/embedding:nightly", dockerfile, files)
        return run("--app=python service.py", f"--target=podman:{tag}")

    assert rebuilt("").code == 0
    harmless = rebuilt("# A comment.")
    assert (harmless.code, {each["compared_by"] for each in harmless.results}) == (0, {"identity"})
    worse = rebuilt(UNOPTIMISED)
    assert (worse.code, worse.codes("error")) == (1, ["slower"])
    assert worse.json["changes"][0] == {"component": "optimisation of minilm", "before": "all", "after": "none"}
