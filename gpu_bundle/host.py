"""Install ortwatch offline in a temporary folder, check it on this host's GPU, and write the results as JSON."""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import chdir, suppress
from ctypes.util import find_library
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpu_bundle import BundleError, install
from gpu_bundle.results import EXIT_CODES, NOT_RUN, PASSED, Results
from gpu_bundle.workers import run_checks

MANIFEST = "manifest.json"
SHARE_FOR_PAIRS = 0.2
_CLEAN_UP_SECONDS = 10
_SCORES = "tests/gpu/test_scores.py"
_FAULTS = "tests/gpu/test_faults.py"
"""Its checks compare two builds, and so take the longest."""
_PAIRS = "pairs"
_TENSORRT = "tensorrt"
"""A check with this in its name needs that library."""


@dataclass(frozen=True)
class Stage:
    worker: str
    names: Sequence[str]
    archive: str = "runtime"
    """The last of the archives that it needs."""


def stages_of(checks: Mapping[str, Sequence[str]]) -> list[Stage]:
    """Order the work by its value. `checks` has each test's markers."""
    offline = [name for name in checks if "downloads" not in checks[name]]
    driver = [name for name in offline if "driver" in checks[name]]
    scores = [name for name in offline if name.startswith(_SCORES)]
    others = [name for name in offline if name not in driver + scores]
    return [
        Stage("checks", driver, "driver"),
        Stage("measurements", ["doctor", "score-error"]),
        Stage("checks", scores),
        Stage("measurements", ["bare-loop"]),
        Stage("checks", sorted(others, key=lambda name: name.startswith(_FAULTS))),
        Stage("measurements", [_PAIRS]),
    ]


def main() -> None:
    started, parser = time.monotonic(), _parser()
    arguments = parser.parse_args()
    bundle, output = Path(sys.argv[0]).resolve(), arguments.output.absolute()
    with zipfile.ZipFile(bundle) as files:
        manifest = json.loads(files.read(MANIFEST))
    stages = stages_of(manifest["checks"])
    names = [name for stage in stages for name in stage.names]
    if unknown := [text for text in arguments.only if not any(text in name for name in names)]:
        parser.error(f"no check has {unknown[0]!r} in its name. They are:\n" + "\n".join(names))
    try:
        results = Results(
            output,
            ["install", *names],
            provider=arguments.provider,
            commit=manifest["commit"],
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            host={"python": platform.python_version(), "platform": platform.platform(), "cpus": os.cpu_count()},
            left_out=[name for name in manifest["checks"] if name not in names],
        )
    except OSError as error:
        parser.error(f"can't write {output}: {error.strerror}. Name another file with --output.")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="ortwatch-gpu-", ignore_cleanup_errors=True) as folder,
    ):
        errors = _install(bundle, manifest, Path(folder), results)
        if not (find_library("nvinfer") or any(install.packages_in(Path(folder, "venv")).glob("tensorrt_libs"))):
            errors[_TENSORRT] = "The host has no TensorRT. Fix: install it, or build the bundle --with its libraries."
        stages = [_runnable(stage, manifest["checks"], errors, arguments, results) for stage in stages]
        if any(stage.names for stage in stages):
            _run(stages, Path(folder), arguments.provider, results, started + arguments.seconds - _CLEAN_UP_SECONDS)
    counts = ", ".join(f"{count} {status}" for status, count in results.counts.items())
    print(f"{results.verdict.upper()} on {arguments.provider}: {counts}, in {time.monotonic() - started:.0f} s.")
    print(f"The results are in {output}.")
    sys.exit(EXIT_CODES[results.verdict])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="gpu-check.json", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--seconds", type=int, default=300, help="the limit, with installing; default: %(default)s")
    parser.add_argument(
        "--provider", choices=["cuda", "cpu", "webgpu"], default="cuda", help="cpu and webgpu are for a rehearsal"
    )
    parser.add_argument(
        "--only", action="append", default=[], metavar="TEXT", help="run the checks with this in their name; repeatable"
    )
    return parser


def _install(bundle: Path, manifest: Mapping[str, Any], folder: Path, results: Results) -> dict[str, str]:
    """Install the archives in order, as far as they are here. Return why each of the others isn't installed."""
    packages, installed = install.packages_in(folder / "venv"), install.host_packages()
    left, reason = list(manifest["archives"]), ""
    try:
        with zipfile.ZipFile(bundle) as files:
            files.extractall(folder / "source")
        install.make_environment(folder / "venv", manifest["python"], folder / "source")
        for name, archive in manifest["archives"].items():
            install.require(archive["borrowed"], installed)
            install.unpack(bundle.parent, archive["parts"], packages)
            left.remove(name)
    except BundleError as error:
        reason = str(error)
    except zipfile.BadZipFile as error:
        reason = f"{bundle.name} is damaged: {error}. Fix: copy it again."
    except OSError as error:
        reason = f"Can't install in {folder}: {error}. Fix: set TMPDIR to a folder with 3 GB free."
    figures = None
    if unpacked := [archive for name, archive in manifest["archives"].items() if name not in left]:
        borrowed = install.borrow([name for archive in unpacked for name in archive["borrowed"]], installed, packages)
        figures = {"carried": sorted({pin for archive in unpacked for pin in archive["pins"]}), "borrowed": borrowed}
    results.update("install", NOT_RUN if reason else PASSED, reason or None, figures=figures)
    print(reason or "Installed.", flush=True)
    return dict.fromkeys(left, reason)


def _runnable(
    stage: Stage,
    checks: Mapping[str, Sequence[str]],
    errors: Mapping[str, str],
    arguments: argparse.Namespace,
    results: Results,
) -> Stage:
    """Return the stage with the checks that will be run, and save why each other one won't."""
    names = []
    for name in stage.names:
        if arguments.only and not any(text in name for text in arguments.only):
            results.update(name, NOT_RUN, "--only leaves it out.")
        elif arguments.provider != "cuda" and name in checks and "any_provider" not in checks[name]:
            results.update(name, NOT_RUN, "It needs --provider cuda.")
        elif stage.archive in errors:
            results.update(name, NOT_RUN, errors[stage.archive])
        elif _TENSORRT in name and _TENSORRT in errors:
            results.update(name, NOT_RUN, errors[_TENSORRT])
        else:
            names.append(name)
    return Stage(stage.worker, names, stage.archive)


def _run(stages: Sequence[Stage], folder: Path, provider: str, results: Results, deadline: float) -> None:
    for name in [name for name in os.environ if name.startswith(("ORTWATCH_", "PYTEST_", "PYTHON"))]:
        del os.environ[name]
    os.environ.update(
        ORTWATCH_HOME=str(folder / "home"),
        ORTWATCH_TEST_CACHE=str(folder / "cache"),
        ORTWATCH_TEST_DATA=str(folder / "source" / "test_data"),
        ORTWATCH_TEST_PROVIDER=provider,
        ORT_DISABLE_TELEMETRY="1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONUNBUFFERED="1",
        TMPDIR=str(folder),
    )
    has_pairs = any(_PAIRS in stage.names for stage in stages)
    before_pairs = deadline - has_pairs * SHARE_FOR_PAIRS * (deadline - time.monotonic())
    with chdir(folder / "source"):
        for stage in stages:
            command = [str(install.python_in(folder / "venv")), "-m", f"gpu_bundle.{stage.worker}"]
            run_checks(command, stage.names, results, deadline if _PAIRS in stage.names else before_pairs)
