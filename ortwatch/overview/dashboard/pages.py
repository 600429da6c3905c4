"""Keep a page of the history that is current, and make a new one only when a reader asks.

The page of a large history takes many seconds to make. A child process makes it, and until then readers get a page of
the latest runs. A page is never served after the history has changed.
"""

import hashlib
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

from sqlalchemy import func, select

from ortwatch.db.database import Database
from ortwatch.db.schema import decisions, results, runs
from ortwatch.overview.dashboard.latest import LatestRuns, start_of_latest_runs
from ortwatch.overview.dashboard.render import Stamp, render
from ortwatch.overview.queries import read_overview
from ortwatch.records.request import EVERYTHING
from ortwatch.secrets.hiding import hidden_output

PAGE_SECONDS = 600
"""How long a page lasts if the history doesn't change. Its ages grow, and a silent track becomes stopped."""
_RETRY_SECONDS = 30
_LATEST_RESULTS = 5000


def read_version(database: Database) -> str:
    """Return a short text that changes when a run, a decision or a cause is saved. It is quick in any history."""
    last_result = select(func.max(results.c.id)).correlate(None).scalar_subquery()
    is_late = results.c.id > last_result - _LATEST_RESULTS
    queries = (
        select(func.count()).select_from(runs),
        select(runs.c.uuid).order_by(runs.c.number.desc()).limit(1),
        select(func.count(), func.max(decisions.c.id)),
        # A bisection adds causes to results that are saved already, and an import may move some to another case.
        select(func.max(results.c.id), func.count(results.c.cause), func.sum(results.c.case_id)).where(is_late),
    )
    with database.reading() as connection:
        marks = [connection.execute(query).all() for query in queries]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class _Page:
    stamp: Stamp
    html: bytes


def _is_current(stamp: Stamp, version: str, seconds: float = PAGE_SECONDS) -> bool:
    return stamp.version == version and 0 <= time.time() - stamp.made < seconds


class _Child:
    """A process that renders the whole history. Its memory is freed when it ends, and it can be stopped."""

    def __init__(self, location: str | None, stamp: Stamp) -> None:
        self.stamp = stamp
        self.page: _Page | None = None
        self.failure: str | None = None
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", render.__module__, stamp.version, repr(stamp.made)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | ({"ORTWATCH_DB": location} if location else {}),  # Others can read a command line.
        )
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        html, errors = self.process.communicate()
        if status := self.process.returncode:
            said = errors.decode(errors="replace").strip().rpartition("\n")[2]
            self.failure = hidden_output(said) or f"The process that read it ended with status {status}."
        else:
            self.page = _Page(self.stamp, html)


class Pages:
    """The pages of one history. Any thread may ask for them."""

    def __init__(self, location: str | None) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._latest_runs = LatestRuns()
        self._whole: _Page | None = None
        self._quick: _Page | None = None
        self._child: _Child | None = None

    def prepare(self) -> None:
        """Read what the first reader would otherwise wait for. No child is started."""
        database = Database(self._location, read_only=True)
        with self._lock:
            self._quick_page(database, Stamp(read_version(database), time.time()))

    def html(self) -> bytes:
        """Return a current page: of the whole history if that is ready, else of its latest runs."""
        database = Database(self._location, read_only=True)
        with self._lock:
            stamp = Stamp(read_version(database), time.time())
            return (self._whole_page(database, stamp) or self._quick_page(database, stamp)).html

    def status(self) -> dict[str, object]:
        """Return what an open page asks: the history's version, and when its whole page was made, if that is ready."""
        database = Database(self._location, read_only=True)
        with self._lock:
            stamp = Stamp(read_version(database), time.time())
            page = self._whole_page(database, stamp)
            failure = self._child and self._child.failure
        problem = failure and f"The whole history couldn't be read, and will be tried again. {failure}"
        return {"version": stamp.version, "made": page and page.stamp.made, "problem": problem}

    def close(self) -> None:
        if child := self._child:
            child.process.kill()

    def _whole_page(self, database: Database, stamp: Stamp) -> _Page | None:
        """Return the current page of the whole history, or None while a child is making it."""
        if (child := self._child) and child.page:
            self._whole, self._child = child.page, None
        if self._whole and _is_current(self._whole.stamp, stamp.version):
            return self._whole
        if child and _is_current(child.stamp, stamp.version, _RETRY_SECONDS if child.failure else PAGE_SECONDS):
            return None
        self.close()
        if start_of_latest_runs(database):
            self._whole, self._child = None, _Child(self._location, stamp)
        else:
            self._whole, self._child = self._quick_page(database, stamp), None
        return self._whole

    def _quick_page(self, database: Database, stamp: Stamp) -> _Page:
        """Return the current page of the latest runs, which in a small history are all of them."""
        if not (self._quick and _is_current(self._quick.stamp, stamp.version)):
            since = start_of_latest_runs(database)
            overview = self._latest_runs.overview(database, since) if since else read_overview(database, EVERYTHING)
            self._quick = _Page(stamp, render(overview, stamp))
        return self._quick
