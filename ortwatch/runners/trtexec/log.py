"""Read, keep and show what trtexec prints and exports."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from ortwatch.records.environment import Gpu
from ortwatch.records.home import home
from ortwatch.records.run import Run
from ortwatch.report.console import say
from ortwatch.secrets.hiding import hidden_output

# Reads what trtexec prints and exports.

MOST_SAMPLES = 5000
_LONGEST_LINE = 1000
_LONGEST_MS = 1e9
_BANNER = re.compile(r"&&&& (RUNNING|PASSED|FAILED) \S+(?: \[TensorRT v([0-9]{4,6})\])?")
# 6.0 and 7.0 stamp a line twice at times, and 5.1 not at all.
_LEVEL = re.compile(r"(?:\[[0-9/:-]+\] )*\[([VIWEF])\] ?(?:\[TRT\] )?(.*)")
_BUILT = re.compile(r"Engine built in ([0-9]{1,6}(?:\.[0-9]+)?) sec")
_ROW = re.compile(r"\{[^{}]*\}")


@dataclass(frozen=True)
class Log:
    opened: bool
    version: str | None
    """From 8.0 on."""
    closing: str | None
    """PASSED or FAILED."""
    gpu: Gpu | None
    """From 7.2 on."""
    build_ms: float | None
    has_averages: bool
    complaints: tuple[str, ...]
    """The errors without their stamps, and the lines with no level, in which an error may go on."""
    errors: tuple[str, ...]


def read_log(text: str) -> Log:
    banners: dict[str, str | None] = {}
    lines: dict[str, list[str]] = {"info": [], "errors": [], "complaints": []}
    for line in (raw[:_LONGEST_LINE].rstrip() for raw in text.split("\n")):
        level, words = match.groups() if (match := _LEVEL.match(line)) else (None, line)
        if banner := _BANNER.match(line):
            banners.setdefault(banner[1], banner[2])
        elif words:
            lines["info"] += [words] if level in ("I", None) else []
            lines["errors"] += [words] if level in ("E", "F") else []
            lines["complaints"] += [words] if level in ("E", "F", None) or "CUDA init" in words else []
    name, capability = (_after(label, lines["info"]) for label in ("Selected Device: ", "Compute Capability: "))
    built = next(filter(None, map(_BUILT.match, lines["info"])), None)
    return Log(
        opened="RUNNING" in banners,
        version=_version(number) if (number := banners.get("RUNNING")) else None,
        closing=next((word for word in ("FAILED", "PASSED") if word in banners), None),
        gpu=Gpu(name, capability=capability) if name else None,
        build_ms=float(built[1]) * 1000 if built else None,
        has_averages=_after("Average over ", lines["info"]) is not None,
        complaints=tuple(lines["complaints"]),
        errors=tuple(lines["errors"]),
    )


def _after(label: str, lines: list[str]) -> str | None:
    return next((line.removeprefix(label) for line in lines if line.startswith(label)), None)


def _version(number: str) -> str:
    """8601 is 8.6.1. From 10 on, each part has two digits: 101302 is 10.13.2."""
    parts = (number[0], number[1], number[2:]) if len(number) == 4 else (number[:-4], number[-4:-2], number[-2:])
    return ".".join(str(int(part)) for part in parts)


def read_times(text: str, warm_up_ms: float) -> list[float]:
    """The last calls' milliseconds, with their transfers. `text` may have lost its start, so it is read by the row."""
    times = []
    for row in _ROW.findall(text):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            call = json.loads(row)
            if call["startComputeMs"] >= warm_up_ms and 1 / _LONGEST_MS < call["latencyMs"] < _LONGEST_MS:
                times.append(float(call["latencyMs"]))
    return times[-MOST_SAMPLES:]


# trtexec's logs: a folder for each run, under the home.

RUNS_KEPT = 200


def log_folder(run_uuid: str) -> Path:
    return home() / "trtexec-logs" / _file_name(run_uuid)


def logs_of(run_uuid: str) -> list[Path]:
    """In the order that they were made."""
    return sorted(log_folder(run_uuid).glob("*.log"))


def keep_log(run_uuid: str, name: str, text: str) -> None:
    """Raises OSError."""
    folder = log_folder(run_uuid)
    folder.mkdir(parents=True, exist_ok=True)
    if not (earlier := logs_of(run_uuid)):
        with suppress(OSError):
            for old in sorted(folder.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-RUNS_KEPT]:
                shutil.rmtree(old)
    (folder / f"{len(earlier) + 1:04}-{_file_name(name)}.log").write_text(hidden_output(text), encoding="utf-8")


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text, flags=re.ASCII)[-150:]


# What a run of trtexec shows besides its results.

LOG_LINES = 20


def show_logs(console: Console, run: Run) -> None:
    """The end of each. A run of another kind has none."""
    for path in logs_of(run.uuid):
        say(console, f"{run.target}: {path}", "bold")
        for line in path.read_text(encoding="utf-8", errors="replace").rstrip().split("\n")[-LOG_LINES:]:
            say(console, f"  | {line[:2000]}", "dim")
        console.print()
