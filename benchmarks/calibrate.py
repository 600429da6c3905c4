"""How often the speed verdict is wrong, from real `--against` runs of the 18 ZTF cases.

Each run is added to a file as it ends, so it can be stopped and started again. That file is kept, as the evidence for
docs/performance.md. Delete it when the pairing or its statistics change.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from benchmarks.calibration_report import report
from benchmarks.data import constant_suite
from tests.support.builds import patched_python, slower_by
from tests.support.command import run
from tests.support.runtimes import cpu_python

# The condition, the slowdown that is added, and how many runs.
# "busy" starts no hog: it names runs beside other work of yours, so it is only made on request, with --runs.
PLAN = [("idle", 0.05, 4), ("idle", 0.1, 4), ("hog", 0.05, 4), ("hog", 0.1, 4), ("idle", 0, 50), ("hog", 0, 50)]
PLAN += [("busy", 0, 0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, default=Path(__file__).with_name("calibration.jsonl"))
    parser.add_argument("--condition", choices=["idle", "hog", "busy"], help="make only these runs")
    parser.add_argument("--slowdown", type=float, help="make only these runs")
    parser.add_argument("--runs", type=int, help="make this many of them, whatever the plan")
    parser.add_argument("--report", action="store_true", help="make no runs")
    arguments = parser.parse_args()
    done = Counter((record["condition"], record["slowdown"]) for record in read(arguments.file))
    left = [
        (condition, slowdown)
        for condition, slowdown, runs in PLAN
        if arguments.condition in (None, condition) and arguments.slowdown in (None, slowdown)
        for _ in range(arguments.runs or runs - done[condition, slowdown])
    ]
    try:
        for number, (condition, slowdown) in enumerate([] if arguments.report else left):
            print(f"{number + 1} of {len(left)}: {condition}, {slowdown:.0%} slower", flush=True)
            record = one_run(condition, slowdown)
            with arguments.file.open("a") as file:
                file.write(json.dumps(record) + "\n")
    except KeyboardInterrupt:
        print("Stopped. Start it again to go on.")
    sys.exit(0 if report(read(arguments.file)) else 1)


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def one_run(condition: str, slowdown: float) -> dict:
    with tempfile.TemporaryDirectory(prefix="ortwatch-calibrate-") as name:
        folder = Path(name)
        # Each build has its own copy of the runtime, as two images would.
        old = patched_python(cpu_python(), folder / "old", copy=True)
        new = patched_python(cpu_python(), folder / "new", slower_by(slowdown) if slowdown else "", copy=True)
        suite = constant_suite(folder / "suite.toml", "samples = 3\nseconds = 0.03")  # The pairs use neither.
        started, others = time.monotonic(), others_cpu_seconds()
        with hog(condition == "hog"):
            outcome = run(
                suite, "--provider=cpu", f"--target=python:{new}", f"--against=python:{old}", ORTWATCH_HOME=folder
            )
        seconds = time.monotonic() - started
    assert outcome.code in (0, 1, 3) and len(outcome.results) == 18, outcome
    return {
        "condition": condition,
        "slowdown": slowdown,
        "seconds": round(seconds),
        "other_load": round((others_cpu_seconds() - others) / seconds, 2),
        "errors": outcome.codes("error"),
        "results": [
            {"speed": result["speed"], "ratio": round(result["ratio"], 4), "p50_ms": round(result["p50_ms"], 4)}
            for result in outcome.results
        ],
    }


def others_cpu_seconds() -> float:
    """What the machine has spent on anything but us and our children, which shows whether "idle" was true."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


@contextmanager
def hog(wanted: bool):
    process = subprocess.Popen([sys.executable, str(Path(__file__).with_name("hog.py"))]) if wanted else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()


if __name__ == "__main__":
    main()
