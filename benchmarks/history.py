"""The history's commands with 20,000 simulated runs of 36 cases: ten tracks, nightly for five and a half years."""

import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from uuid import uuid4

from benchmarks.figures import Figure
from ortwatch.db.database import Database
from ortwatch.db.queries import find_run
from ortwatch.db.writes import save_run
from tests.support.browser import chromium, opened
from tests.support.command import ortwatch
from tests.support.dashboard import chromium_on_loopback, dashboard
from tests.support.histories import simulate_history
from tests.support.processes import eventually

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
            *_dashboard(large, Path(name)),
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


def _dashboard(database: Database, folder: Path) -> list[Figure]:
    """Each round saves a run, so that no page is ready, and opens the dashboard. It opens it again once all is read."""
    after_a_run, until_whole, unchanged = [], [], []
    last = find_run(database, "last")
    with dashboard(folder, f"--db={database.name}") as served, chromium_on_loopback() as browser:

        def first_view(text: str) -> float:
            started = time.perf_counter()
            with browser.contexts[0].new_page() as page:
                page.goto(served.url)
                page.wait_for_selector("body[data-ready]")
                seconds = time.perf_counter() - started
                assert text in page.inner_text("main")
            return seconds

        for _ in range(3):
            now, started = datetime.now(UTC), time.perf_counter()
            run = save_run(database, replace(last, uuid=str(uuid4()), started=now, finished=now))
            after_a_run.append(first_view(f"Run {run.number}"))
            eventually(lambda: served.get("status").json()["made"])
            until_whole.append(time.perf_counter() - started)
            unchanged.append(first_view(f"{run.number:,} runs"))
    return [
        _figure("the dashboard's first view just after a new run", after_a_run, 3),
        _figure("from a new run to the dashboard's whole history", until_whole, 30),
        _figure("the dashboard's first view of the whole history", unchanged, 3),
    ]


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
