"""Parse what trtexec prints and exports, keep its logs in a folder for each run, and show them."""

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

MOST_SAMPLES = 5000
_LONGEST_LINE = 1000
_LONGEST_MS = 1e9
_BANNER = re.compile(r"&&&& (RUNNING|PASSED|FAILED) \S+(?: \[TensorRT v([0-9]{4,6})\])?")
# 6.0 and 7.0 stamp a line twice at times, and 5.1 not at all.
_LEVEL = re.compile(r"(?:\[[0-9/:-]+\] )*\[([VIWEF])\] ?(?:\[TRT\] )?(.*)")
_BUILT = re.compile(r"Engine built in ([0-9]{1,6}(?:\.[0-9]+)?) sec")
_ROW = re.compile(r"\{[^{}]*\}")

RUNS_KEPT = 200

LOG_LINES = 20


@dataclass(frozen=True)
class Log:
    opened: bool
    """Whether trtexec printed its opening RUNNING line."""
    version: str | None
    """TensorRT's version, which is printed from 8.0 on."""
    closing: str | None
    """The closing line's word, PASSED or FAILED."""
    gpu: Gpu | None
    """The GPU that was used, which is printed from 7.2 on."""
    build_ms: float | None
    has_averages: bool
    complaints: tuple[str, ...]
    """The errors without their time stamps, and the lines with no log level, which may continue an error."""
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
    """Decode a version number: 8601 is 8.6.1. From 10 on, each part has two digits, so 101302 is 10.13.2."""
    parts = (number[0], number[1], number[2:]) if len(number) == 4 else (number[:-4], number[-4:-2], number[-2:])
    return ".".join(str(int(part)) for part in parts)


def read_times(text: str, warm_up_ms: float) -> list[float]:
    """Return the last calls' milliseconds, with transfers. Rows are parsed singly, as the start may be cut off."""
    times = []
    for row in _ROW.findall(text):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            call = json.loads(row)
            if call["startComputeMs"] >= warm_up_ms and 1 / _LONGEST_MS < call["latencyMs"] < _LONGEST_MS:
                times.append(float(call["latencyMs"]))
    return times[-MOST_SAMPLES:]


def log_folder(run_uuid: str) -> Path:
    return home() / "trtexec-logs" / _file_name(run_uuid)


def logs_of(run_uuid: str) -> list[Path]:
    """Return a run's logs in the order in which they were written."""
    return sorted(log_folder(run_uuid).glob("*.log"))


def keep_log(run_uuid: str, name: str, text: str) -> None:
    """Save a log without its secrets, and remove those of the oldest runs. This may raise OSError."""
    folder = log_folder(run_uuid)
    folder.mkdir(parents=True, exist_ok=True)
    if not (earlier := logs_of(run_uuid)):
        with suppress(OSError):
            for old in sorted(folder.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-RUNS_KEPT]:
                shutil.rmtree(old)
    (folder / f"{len(earlier) + 1:04}-{_file_name(name)}.log").write_text(hidden_output(text), encoding="utf-8")


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text, flags=re.ASCII)[-150:]


def show_logs(console: Console, run: Run) -> None:
    """Print the end of each of a run's logs. Only runs of trtexec have any."""
    for path in logs_of(run.uuid):
        say(console, f"{run.target}: {path}", "bold")
        for line in path.read_text(encoding="utf-8", errors="replace").rstrip().split("\n")[-LOG_LINES:]:
            say(console, f"  | {line[:2000]}", "dim")
        console.print()
