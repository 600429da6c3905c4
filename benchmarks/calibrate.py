"""How often the speed verdict is wrong, from real runs of the 18 ZTF cases against a baseline that was made when idle.

Each run is added to a file as it ends, with all its pairs, so it can be stopped and started again, and a new rule can
be replayed on them. That file is the evidence for docs/performance.md. Delete it when the taking of turns changes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from benchmarks.calibration_report import report, report_bundle
from benchmarks.data import constant_suite
from benchmarks.hog import hogs
from tests.support.builds import patched_python, slower_by, with_more_threads
from tests.support.command import Outcome, run
from tests.support.runtimes import cpu_python

GOOD = slower_by(0)
"""The slower builds read a clock around each call, so the others do too."""
BUILDS = {
    "rebuilt": GOOD,
    "equal": GOOD + "# A comment, so that identity can't settle it.",
    "5%": slower_by(0.05),
    "25%": slower_by(0.25),
    "tail": slower_by(4, every=10),
    "threads": GOOD + with_more_threads(4),
}
HOGS = {"idle": 0, "busy": 6}
PLAN = {
    ("busy", "one", "rebuilt"): 5,
    ("busy", "one", "5%"): 3,
    ("busy", "default", "rebuilt"): 20,
    ("busy", "default", "25%"): 2,
    ("idle", "one", "5%"): 2,
    ("idle", "one", "tail"): 1,
    ("idle", "one", "threads"): 1,
    ("idle", "default", "equal"): 4,
    ("idle", "one", "equal"): 46,
    ("busy", "one", "equal"): 50,
}
"""How many runs to make of each condition, number of threads and build."""
_RECORDING_PAIRS = """
import json, sys
from ortwatch.cli import main
from ortwatch.compare.rounds import Rounds

def run(self, *arguments, real=Rounds.run, path=sys.argv.pop()):
    done = real(self, *arguments)
    with open(path, "a") as file:
        for job, (_, pair) in done.ratios.items():
            figures = [float(f"{figure:.3g}") for figure in (*pair.median, *pair.mean, pair.cpu)]
            print(json.dumps([job.case.key, [*figures, pair.turns]]), file=file)
    return done

Rounds.run = run
main()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, default=Path(__file__).with_name("calibration.jsonl"))
    parser.add_argument("--only", nargs=3, action="append", metavar=("CONDITION", "THREADS", "BUILD"))
    parser.add_argument("--runs", type=int, help="make this many of each kind, whatever the plan")
    parser.add_argument("--at-once", type=int, default=1, help="make this many runs with one thread at a time")
    parser.add_argument("--report", action="store_true", help="make no runs")
    parser.add_argument("--bundle", type=Path, metavar="FILE", help="make no runs, and report on a GPU bundle's JSON")
    arguments = parser.parse_args()
    if arguments.bundle:
        sys.exit(0 if report_bundle(read_bundle(arguments.bundle)) else 1)
    done = Counter(tuple(record["kind"]) for record in read(arguments.file))
    kinds = [] if arguments.report else list(map(tuple, arguments.only or PLAN))
    # The kinds take turns, so that a calibration that is stopped has some of each.
    left = sorted((turn, kind) for kind in kinds for turn in range(arguments.runs or PLAN.get(kind, 1) - done[kind]))
    try:
        with tempfile.TemporaryDirectory(prefix="ortwatch-calibrate-") as folder:
            for setting in dict.fromkeys(kind[:2] for _, kind in left):
                builds = [kind[2] for _, kind in left if kind[:2] == setting]
                for record in make_runs(Path(folder, *setting), *setting, builds, arguments.at_once):
                    print(f"{', '.join(record['kind'])}: exit {record['exit']}, {record['seconds']} s", flush=True)
                    with arguments.file.open("a") as file:
                        file.write(json.dumps(record, separators=(",", ":")) + "\n")
    except KeyboardInterrupt:
        print("Stopped. Start it again to go on.")
    sys.exit(0 if report(read(arguments.file), PLAN) else 1)


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def read_bundle(path: Path) -> dict:
    try:
        document = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        sys.exit(f"Can't read {path}: {error}. Name the JSON file that check.pyz wrote.")
    if not isinstance(document, dict) or "pairs" not in document.get("checks", ()):
        sys.exit(f"{path} has no results of a GPU bundle. Name the JSON file that check.pyz wrote.")
    return document


def make_runs(home: Path, condition: str, threads: str, builds: list[str], at_once: int) -> Iterator[dict]:
    """Busy runs that are made at once add to one another's load. Idle ones have a CPU each."""
    cpus = sorted(os.sched_getaffinity(0))
    at_once = 1 if threads != "one" else min(at_once, len(cpus) if condition == "idle" else at_once)
    own_cpus = iter(cpus)

    def take_a_cpu() -> None:
        if condition == "idle" and at_once > 1:
            os.sched_setaffinity(0, [next(own_cpus)])  # For this thread, and what it starts.

    def make_baseline() -> None:
        old = patched_python(cpu_python(), home / "old", GOOD, copy=True)
        suite = constant_suite(home / "suite.toml", one_thread=threads == "one")
        if threads == "one":  # These many runs are about speed alone.
            suite.write_text(f"soak = 0\ncauses.budget = 0\n{suite.read_text()}")
        first = run(suite, f"--target=python:{old}", "--track=app", f"--db={home}/first.db", ORTWATCH_HOME=home)
        assert first.code == 0, first

    def one(build: str) -> dict:
        with tempfile.TemporaryDirectory(dir=home) as folder:
            return {"kind": [condition, threads, build], "at_once": at_once, **one_run(home, Path(folder), build)}

    with ThreadPoolExecutor(at_once, initializer=take_a_cpu) as pool:
        pool.submit(make_baseline).result()
        with hogs(HOGS[condition]):
            try:
                yield from (made.result() for made in as_completed([pool.submit(one, build) for build in builds]))
            finally:
                pool.shutdown(cancel_futures=True)


def one_run(home: Path, folder: Path, build: str) -> dict:
    history, pairs_file, suite = folder / "tonight.db", folder / "pairs.jsonl", home / "suite.toml"
    shutil.copy(home / "first.db", history)
    pairs_file.write_text("")
    # Each build has its own copy of the runtime, as two images would.
    new = patched_python(cpu_python(), folder / "new", BUILDS[build], copy=True)
    flags = "--direct", "--json", f"--target=python:{new}", "--track=app", f"--db={history}"
    command = [sys.executable, "-c", _RECORDING_PAIRS, "run", suite, *flags, pairs_file]
    variables = {**os.environ, "ORTWATCH_HOME": str(home), "ORTWATCH_LOCK": str(folder / "lock")}
    started, cpu_before = time.monotonic(), machine_cpu_seconds()
    ended = subprocess.run(command, capture_output=True, text=True, env=variables)
    seconds, outcome = time.monotonic() - started, Outcome(ended.returncode, ended.stdout, ended.stderr)
    assert outcome.code in (0, 1, 3) and len(outcome.results) == 18, outcome
    pairs = [json.loads(line) for line in pairs_file.read_text().splitlines()]
    return {
        "exit": outcome.code,
        "errors": outcome.codes("error"),
        "seconds": round(seconds),
        "load": round((machine_cpu_seconds() - cpu_before) / seconds, 2),
        "results": [
            {
                **{key: result[key] for key in ("speed", "compared_by")},
                **{key: round(result[key], 4) for key in ("ratio", "p50_ms", "steady_ms")},
                "pairs": [pair for key, pair in pairs if key == result["case_key"]],
            }
            for result in outcome.results
        ],
    }


def machine_cpu_seconds() -> float:
    """What the whole machine has spent, which shows whether "idle" was true."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    main()
