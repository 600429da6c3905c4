"""Runs of real builds that are compared in everything but speed, which is what takes the time."""

import pytest

from ortwatch.flows.pipeline import Pipeline
from ortwatch.records.pipeline import CANDIDATE, TRACKED
from ortwatch.records.request import Request
from tests.support.builds import patched_python
from tests.support.chain import suite_of


@pytest.fixture
def judged(tmp_path, cpu_python):
    """Give the run of a build with `code` in its package, against one with `reference` there, or against none."""

    def judge(graph, code="", reference=None, settings="", entry="", target=None, soak=0.1):
        suite = suite_of(tmp_path, f"soak = {soak}\nbatches = 1\nproviders = 'cpu'\n{settings}", m=(graph, entry))
        target = target or f"python:{patched_python(cpu_python, tmp_path / 'new', code)}"
        against = reference is not None and f"python:{patched_python(cpu_python, tmp_path / 'old', reference + '#')}"
        request = Request((str(suite),), target, against=against or None, db=str(tmp_path / "history.db"))
        pipeline = Pipeline()
        with pipeline.context:
            measured = pipeline.measure(pipeline.plan(request, CANDIDATE if against else TRACKED))
            return pipeline.judge(pipeline.compare(measured, timed=()))

    return judge
