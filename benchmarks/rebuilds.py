"""False alarms on real models: each suite's baseline, and then harmless rebuilds of it with default settings.

A rebuild has its own copy of the runtime with a changed comment, so identity settles nothing, and the soak, the edge
inputs and the pairs all run. Each run is added to a file as it ends, so it can be stopped and started again.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.calibrate import read
from benchmarks.data import ztf_folder
from tests.support.builds import patched_python
from tests.support.command import Outcome, run
from tests.support.real_models import light_networks, minilm, write_decoder
from tests.support.runtimes import cpu_python

RUNS = 20
SUITES: dict[str, Callable[[Path], Path]] = {
    "ztf-models": lambda folder: ztf_folder() / "models",
    "ztf-constant": lambda folder: ztf_folder() / "constant.toml",
    "ztf-alerts": lambda folder: ztf_folder() / "alerts.toml",
    "minilm": lambda folder: minilm(),
    "minilm-quantised": lambda folder: minilm(quantised=True),
    "decoder": lambda folder: write_decoder(folder / "decoder.onnx"),
    "light-networks": lambda folder: light_networks(folder / "light"),
}
"""What to run for each name, given a folder for anything that must be made."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, default=Path(__file__).with_name("rebuilds.jsonl"))
    parser.add_argument("--only", action="append", choices=SUITES, metavar="NAME", help=", ".join(SUITES))
    parser.add_argument("--runs", type=int, default=RUNS, help="go on until the file has this many of each")
    arguments = parser.parse_args()
    done = Counter(record["suite"] for record in read(arguments.file))
    # The suites take turns, so that a calibration that is stopped has some of each.
    left = [name for turn in range(arguments.runs) for name in arguments.only or SUITES if turn >= done[name]]
    try:
        with tempfile.TemporaryDirectory(prefix="ortwatch-rebuilds-") as folder:
            for number, name in enumerate(left, 1):
                record = rebuild(Path(folder), name)
                print(f"{number} of {len(left)}: {name}: exit {record['exit']}, {record['seconds']} s", flush=True)
                with arguments.file.open("a") as file:
                    file.write(json.dumps(record, separators=(",", ":")) + "\n")
    except KeyboardInterrupt:
        print("Stopped. Start it again to go on.")
    sys.exit(0 if report(read(arguments.file)) else 1)


def rebuild(folder: Path, name: str) -> dict:
    """Run one rebuild against a history that has only the suite's baseline."""
    home = folder / name
    suite = SUITES[name](home)

    def gate(build: str, history: str) -> Outcome:
        if not (python := folder / build / "python").exists():
            patched_python(cpu_python(), folder / build, f"# The {build} build.", copy=True)
        flags = f"--target=python:{python}", "--provider=cpu", "--track=app", f"--db={home / history}"
        return run(suite, *flags, ORTWATCH_HOME=home, ORTWATCH_KEEP_GB=0)

    if not (home / "first.db").exists():
        home.mkdir(exist_ok=True)
        first = gate("old", "first.db")
        assert first.code == 0, first
    for path in home.glob("tonight.db*"):
        path.unlink()
    shutil.copy(home / "first.db", home / "tonight.db")
    started = time.monotonic()
    outcome = gate("new", "tonight.db")
    return {
        "suite": name,
        "exit": outcome.code,
        "seconds": round(time.monotonic() - started),
        "warnings": sorted(set(outcome.codes("warning"))),
        "errors": [[each["code"], each["message"], each["evidence"]] for each in outcome.findings("error")],
    }


def report(records: list[dict]) -> bool:
    """Print each suite's exits and findings, and say whether every rebuild passed."""
    for name in dict.fromkeys(record["suite"] for record in records):
        own = [record for record in records if record["suite"] == name]
        exits = Counter(f"exit {record['exit']}" for record in own)
        warnings = Counter(code for record in own for code in record["warnings"])
        print(f"{name}: " + ", ".join(f"{what} in {count} of {len(own)}" for what, count in (exits + warnings).items()))
        for error in (error for record in own for error in record["errors"]):
            print("  error", *filter(None, error))
    return not any(record["exit"] for record in records)


if __name__ == "__main__":
    main()
