"""The history's commands with 20,000 simulated runs of 36 cases: ten tracks, nightly for five and a half years."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from uuid import uuid4

from benchmarks.figures import Figure
from ortwatch.db.database import Database
from ortwatch.db.queries import find_run
from ortwatch.db.writes import save_run
from tests.support.browser import chromium, opened
from tests.support.command import ortwatch
from tests.support.histories import simulate_history

ONE_SERIES = ("--track=team/broker", "--model=btsbot", "--provider=cuda", "--batch=1")
SAVES = 60
EQUAL = 1.1
"""Two histories of one size differ by up to this much."""


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory(prefix="ortwatch-bench-") as name:
        path, page = Path(name, "large.db"), Path(name, "report.html")
        small, large = simulate_history(Path(name, "small.db"), 200), simulate_history(path, 20_000)
        return [
            _command("history", 2, 5, "history", f"--db={path}"),
            _command("one series' trend", 2, 5, "trend", *ONE_SERIES, f"--db={path}"),
            _command("the report's build", 20, 3, "report", f"--out={page}", f"--db={path}"),
            Figure(
                "the report's size", page.stat().st_size / 1e6, 15, "MB", f"from {path.stat().st_size / 1e6:.0f} MB"
            ),
            _opening(page),
            _saving(small, large),
        ]


def _command(name: str, limit: float, rounds: int, *arguments: str) -> Figure:
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        outcome = ortwatch(*arguments)
        seconds.append(time.perf_counter() - started)
        assert outcome.code == 0 and not outcome.stdout.startswith("No "), outcome
    return _figure(name, seconds, limit)


def _opening(page: Path) -> Figure:
    seconds = []
    with chromium() as browser:
        for _ in range(3):
            started = time.perf_counter()
            with opened(browser, page):
                seconds.append(time.perf_counter() - started)
    return _figure("the report's first view in a new tab", seconds, 3)


def _figure(name: str, seconds: list[float], limit: float) -> Figure:
    detail = f"median of {len(seconds)}, from {min(seconds):.2f} to {max(seconds):.2f}"
    return Figure(f"{name} with 20,000 runs", median(seconds), limit, "s", detail)


def _saving(small: Database, large: Database) -> Figure:
    run = find_run(small, "last")
    seconds = {small: [], large: []}
    for _ in range(SAVES):
        for database, taken in seconds.items():
            started = time.perf_counter()
            save_run(database, replace(run, uuid=str(uuid4())))
            taken.append(time.perf_counter() - started)
    few, many = map(median, seconds.values())
    detail = f"{many * 1000:.1f} ms against {few * 1000:.1f} ms, medians of {SAVES} in turns"
    return Figure("saving a run with 20,000 runs", many / few, EQUAL, "of that with 200", detail)
