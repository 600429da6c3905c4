"""Find the tests that have the marker `gpu`, and run them as a worker: `python -m gpu_bundle.checks NAME...`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from gpu_bundle import BundleError
from gpu_bundle.results import FAILED, PASSED, UNFINISHED
from gpu_bundle.workers import REASON_LENGTH, report

_FLAGS = ["-q", "-o", "addopts=--import-mode=importlib", "-p", "no:cacheprovider", "--disable-warnings", "--tb=short"]


def find_checks(root: Path) -> dict[str, list[str]]:
    """Return each check's markers, by its name. Only files that mention the marker are imported."""
    files = [str(path) for path in sorted(root.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text()]
    collector = _Collector()
    if pytest.main([*_FLAGS, "-qq", "--collect-only", "-m", "gpu", *files], [collector]):
        raise BundleError("pytest couldn't collect the GPU checks. Fix: correct the error above.")
    return collector.markers


class _Collector:
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.markers = {item.nodeid: sorted({mark.name for mark in item.iter_markers()}) for item in session.items}


class _Reporter:
    """A pytest plugin that runs the named tests in their order. A skip or an expected failure fails."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._phases: list[pytest.TestReport] = []

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        by_name = {item.nodeid: item for item in items}
        items[:] = [by_name[name] for name in self._names if name in by_name]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._phases.clear()
        report(nodeid, UNFINISHED)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._phases.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        figures = dict(self._phases[-1].user_properties) or None
        if wrong := [f"{phase.outcome}: {phase.longreprtext}" for phase in self._phases if not phase.passed]:
            report(nodeid, FAILED, "\n".join(wrong)[-REASON_LENGTH:], figures=figures)
        else:
            report(nodeid, PASSED, figures=figures)


def main() -> None:
    names = sys.argv[1:]
    files = dict.fromkeys(name.partition("::")[0] for name in names)
    pytest.main([*_FLAGS, "--continue-on-collection-errors", *files], [_Reporter(names)])


if __name__ == "__main__":
    main()
