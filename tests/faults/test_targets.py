"""Targets that die, hang or talk nonsense. tests/flows/test_run.py has what each costs the other cases."""

import sys

import pytest

from ortwatch.targets.transport.connection import Connection
from tests.support.chain import errors_of, measure, suite_of, wrap_runtime
from tests.support.formats import rows_of
from tests.support.models import DOUBLE

pytestmark = pytest.mark.faults

GREEDY = """greedy (float[N, 1] x) => (float[N, 1] y) <int64[2] wide = {1, 1000000}, int64[1] axes = {1}> {
    big = Expand(x, wide)
    y = ReduceMax(big, axes)
}"""

# A stand-in for whatever may wrap a Python: it greets as an agent does, and then repeats a line of code for ever.
IMPOSTOR = """
import os, sys, threading, time
from ortwatch.agent.frames import HEADER, MAGIC, Channel
from ortwatch.targets.transport.connection import MARKER, first_line

sys.stdin.buffer.read(len(first_line()))
os.write(1, MARKER)
sys.stdin.buffer.read(1)  # Like the agent, it sends no frame before its code has come.
threading.Thread(target=lambda: (sys.stdin.buffer.read(), os._exit(0))).start()
channel = Channel(0, 1)
channel.send({"scratch": "/nowhere"})
exec(sys.argv[1])
while True:
    exec(sys.argv[2])
"""
IMPATIENT = """
from ortwatch.cli import main
from ortwatch.targets.transport import connection

ask = connection.Connection.ask

def impatiently(*arguments, **fields):
    connection.SILENCE_SECONDS, connection.REPLY_SECONDS = {limits}
    return ask(*arguments, **fields)

connection.Connection.ask = impatiently
main()
"""


def test_crashes_hangs_and_floods_are_saved_as_findings_and_leave_nothing(host):
    (folder := host.folder / "troubled").mkdir()
    models = {"segfaults": DOUBLE, "hangs_with_a_child": (DOUBLE, "timeout = 2"), "floods": DOUBLE}
    host.suite = suite_of(folder, "batches = 8\nthreads = 1", **models)
    outcome = host.run(**wrap_runtime(folder))
    assert (outcome.code, sorted(outcome.codes("error"))) == (1, ["crashed", "hung"])
    assert [row["status"] for row in rows_of(host.history)["results"] if row["p50_ms"]] == ["ok"]
    assert host.history.stat().st_size < 1 << 20


def test_a_case_that_the_kernel_kills_for_memory_fails_alone_and_says_so(host, ort_image, monkeypatch):
    (folder := host.folder / "greedy").mkdir()
    monkeypatch.chdir(folder)  # An older Podman leaves a file named `oom` there.
    host.suite = suite_of(folder, "batches = [1, 200]\nthreads = 1", greedy=GREEDY)
    limits = "--engine-arg=--memory=300m", "--engine-arg=--memory-swap=300m"
    outcome = host.run(f"--target=podman:{ort_image}", *limits)
    assert (outcome.code, outcome.json["run"]) == (1, 1)
    assert [each["status"] for each in outcome.results if each["provider"] == "cpu"] == ["ok", "failed"]
    (finding,) = outcome.findings("error")
    assert "SIGKILL" in finding["message"] and "out of memory" in finding["fix"]


@pytest.mark.parametrize(
    ("first", "then", "limits", "words"),
    [
        ("pass", "channel.write(b'garbage' * 9999)", (90, 90), "where a frame should start"),
        ("channel.write(HEADER.pack(MAGIC, 2, 1 << 60))", "channel.write(bytes(9999))", (90, 90), "over the limit"),
        ("channel.write(HEADER.pack(MAGIC, 1 << 23, 0))", "channel.write(b' '); time.sleep(.01)", (90, 1), "finishing"),
        ("pass", "channel.send(dict(heartbeat=True))", (90, 1), "without finishing an answer"),
        ("pass", "os.write(2, b'noise' * 9999)", (1, 90), "was silent for 1 s"),
    ],
    ids=["garbage", "a frame too large", "a frame that never ends", "heartbeats alone", "a flood beside the frames"],
)
def test_an_agent_that_never_answers_properly_is_given_up(host, first, then, limits, words):
    (script := host.folder / "impostor.py").write_text(IMPOSTOR)
    target = f'exec:{sys.executable} {script} "{first}" "{then}"'
    outcome = host.run(
        "--target", target, "--track=app", command=[sys.executable, "-c", IMPATIENT.format(limits=limits)]
    )
    (finding,) = outcome.findings()
    assert (outcome.code, finding["code"], outcome.json["run"]) == (3, "target-unreachable", 1)
    assert words in finding["message"]
    assert len(finding["evidence"] or "") <= 1500


@pytest.mark.parametrize(
    "op", ["machine", "start", "gpus", "examine", "open", "run", "profile", "time", "memory", "libraries"]
)
def test_a_sound_frame_with_nonsense_in_it_is_the_agents_fault_and_never_a_pass(host, monkeypatch, op):
    ask = Connection.ask
    for spoil in (lambda reply: {}, lambda reply: {key: [None] for key in [*reply, "bad_model"]}):

        def spoilt(connection, name, blob=b"", /, spoil=spoil, **fields):
            reply, data = ask(connection, name, blob, **fields)
            is_chosen = fields.get("request", {}).get("op", name) == op
            return (spoil(reply), data[:3]) if is_chosen else (reply, data)

        monkeypatch.setattr(Connection, "ask", spoilt)
        run = measure(host.suite)
        assert (run.exit_code, [finding.code for finding in errors_of(run)]) == (3, ["agent-failed"])
