"""What the embedded server adds to a run, against what Prefect's stock ephemeral mode adds to an empty flow."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.figures import Figure
from ortwatch.orchestration.server import NO_TELEMETRY

ROUNDS = 5
# Few and small cases: their time is the same on both sides, but their noise would hide the difference.
_RUN = [sys.executable, "-c", "from ortwatch.cli import main; main()", "run", "demo", "--provider=cpu", "--batch=1"]
_COMMANDS = {
    "direct": [*_RUN, "--direct", "--track={round}-direct"],
    "embedded": [*_RUN, "--track={round}-embedded"],
    "function": [sys.executable, "-c", "(lambda: None)()"],
    "stock": [sys.executable, "-c", "from prefect import flow; flow(lambda: None)()"],
}


def measure() -> list[Figure]:
    """The four commands take turns. A first round, which isn't counted, makes the homes and migrates them."""
    with tempfile.TemporaryDirectory(prefix="ortwatch-bench-") as folder:
        rounds = [_round(folder, number) for number in range(ROUNDS + 1)][1:]
    ours = statistics.median(each["embedded"] - each["direct"] for each in rounds)
    stock = statistics.median(each["stock"] - each["function"] for each in rounds)
    detail = f"adds {ours:.1f} s to a run; stock ephemeral mode adds {stock:.1f} s to an empty flow"
    return [Figure("embedded server over Prefect's own", ours / stock, 0.6, "x", detail)]


def _round(folder: str, number: int) -> dict[str, float]:
    """Each run is the first of its track, so that none is timed again beside a baseline."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "ORTWATCH_DB"))}
    settings = {
        "ORTWATCH_HOME": f"{folder}/ortwatch",
        "PREFECT_HOME": f"{folder}/prefect",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
    }
    seconds = {}
    for name, template in _COMMANDS.items():
        command = [part.format(round=number) for part in template]
        started = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=inherited | NO_TELEMETRY | settings, capture_output=True)
        seconds[name] = time.perf_counter() - started
        if done.returncode:
            raise RuntimeError(f"The {name} command failed:\n{(done.stdout + done.stderr).decode(errors='replace')}")
    return seconds
