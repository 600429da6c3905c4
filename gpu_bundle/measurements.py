"""Take the figures that only a GPU can give, as a worker: `python -m gpu_bundle.measurements NAME...`.

Each measurement yields its figures so far, so a cut loses only the last of them.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from gpu_bundle import BundleError
from gpu_bundle.results import FAILED, MEASURED, PASSED, UNFINISHED
from gpu_bundle.workers import REASON_LENGTH, report
from ortwatch.agent.libraries import loader_path, pip_folders
from ortwatch.compare.rounds import Rounds
from ortwatch.data.inputs import fit_inputs
from ortwatch.data.suites import read_suites
from ortwatch.records.case import Case
from ortwatch.records.measurement import Failure
from ortwatch.records.request import Request, silent
from ortwatch.runners.onnxruntime.cases import place_jobs
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job
from ortwatch.targets.python import by_path
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.targets.transport.probe import probe
from tests.support.builds import patched_python, slower_by
from tests.support.command import ortwatch

Progress = Iterator[tuple[str, dict[str, Any]]]
"""A measurement's status and figures, each time that they change."""

SLOWDOWNS = {"equal": 0.0, "5%": 0.05, "10%": 0.1}
_TIMED_MODELS, _TIMED_BATCHES = ("acai_b", "btsbot"), (1, 8)
"""The five ACAI models differ only in their weights, so one stands for all, and a round is shorter."""
_LEAST_SCORE = 0.01
"""Smaller scores are left out of the relative error, since rounding alone can double them."""
_BARE_PAIRS, _BARE_TURNS = 3, 5
_BLOCK_SECONDS, _MOST_CALLS = 0.03, 5000


def doctor(provider: str) -> Progress:
    outcome = ortwatch("doctor", f"--provider={provider}", "--json")
    yield UNFINISHED, outcome.json
    if outcome.code:
        raise BundleError("\n".join(f"{each['message']} Fix: {each['fix']}" for each in outcome.findings("error")))
    yield PASSED, outcome.json


def score_error(provider: str) -> Progress:
    """Measure how far the scores of the real alerts are from the published ones, on CUDA with and without TF32."""
    cases = []
    with closing(_start(sys.executable)) as agent:
        jobs = _placed_jobs(agent, provider, "alerts.toml", (1, 32))
        for options in [{"use_tf32": "1"}, {"use_tf32": "0"}] if provider == "cuda" else [{}]:
            for job in jobs:
                session = Session(agent, job.with_settings(options=options))
                feeds, (output,) = list(job.feeds.all(job.case.batch)), job.model.expected
                scores = np.concatenate([session.run(feed.inputs)[1][output].ravel() for feed in feeds])
                session.close()
                published = np.concatenate([feed.expected[output].ravel() for feed in feeds])
                errors, large = np.abs(scores - published), published >= _LEAST_SCORE
                relative = float((errors[large] / published[large]).max()) if large.any() else None
                cases.append(_named(job) | options | {"max_abs_error": float(errors.max()), "max_rel_error": relative})
            yield UNFINISHED, {"cases": cases}
    yield MEASURED, {"cases": cases}


def bare_loop(provider: str) -> Progress:
    """Set ortwatch's p50 beside that of a plain loop. Each pair is two fresh processes that take turns on one CPU."""
    with closing(_start(sys.executable)) as agent:
        jobs, cpu = _timed_jobs(agent, provider), max(os.sched_getaffinity(0))
        cases: list[dict[str, Any]] = [_named(job) | {"p50_ms": [], "bare_p50_ms": [], "ratios": []} for job in jobs]
        command = [sys.executable, "-m", "gpu_bundle.bare_loop", jobs[0].case.ort_provider, str(cpu)]
        variables = os.environ | {"LD_LIBRARY_PATH": ":".join([*loader_path(), *pip_folders()])}
        for _ in range(_BARE_PAIRS):
            agent.fresh_child((cpu,))
            pipe = subprocess.PIPE
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=variables) as bare:
                for job, case in zip(jobs, cases, strict=True):
                    session = _warm_session(agent, job)
                    turns = [_turn_with(bare, session) for _ in range(_BARE_TURNS + 1)][1:]  # The first warms up.
                    case["p50_ms"].append(median(ours for ours, _ in turns))
                    case["bare_p50_ms"].append(median(theirs for _, theirs in turns))
                    case["ratios"].append(median(ours / theirs for ours, theirs in turns))
            yield UNFINISHED, {"cases": cases}
    yield MEASURED, {"cases": cases}


def _turn_with(bare: subprocess.Popen[str], session: Session) -> tuple[float, float]:
    assert bare.stdout and bare.stderr
    ours, job = session.time(_BLOCK_SECONDS, _MOST_CALLS)["wall"], session.job
    print(json.dumps([job.model.path, job.case.batch, len(ours)]), file=bare.stdin, flush=True)
    if not (answer := bare.stdout.readline()):
        raise BundleError(f"The bare loop failed:\n{bare.stderr.read()}")
    return float(np.median(ours)), float(answer)


def pairs(provider: str) -> Progress:
    """Time an equal and two slower builds against a reference, a round each in turn, until the worker is ended.

    The records are those of benchmarks/calibration.jsonl, without the fields that need a whole run.
    """
    with tempfile.TemporaryDirectory() as folder, ExitStack() as agents:

        def start(name: str, slowdown: float, copy: bool = False) -> Agent:
            # A thread may sleep while a device works, and then its CPU time isn't the call's.
            code = slower_by(slowdown, clock="thread_time" if provider == "cpu" else "perf_counter")
            python = patched_python(Path(sys.executable), Path(folder, name), code, copy)
            return agents.enter_context(closing(_start(str(python))))

        reference = start("reference", 0, copy=True)  # It shares no file with the others, as two images wouldn't.
        jobs = _timed_jobs(reference, provider)
        calls = {job: _warm_session(reference, job).time(job.model.seconds, _MOST_CALLS) for job in jobs}
        times = {job: float(np.median(calls[job]["steady"])) for job in jobs}
        reference.end_child()
        rounds, records = {}, {}
        for name, slowdown in SLOWDOWNS.items():
            agent = start(name, slowdown)
            for job in jobs:
                agent.examine(job.model.path)
            rounds[name] = Rounds([reference, agent], times, sorted(os.sched_getaffinity(0)), {}, {})
            results = [_named(job) | {"steady_ms": times[job], "pairs": []} for job in jobs]
            records[name] = dict[str, Any](kind=[provider, "one", name], round_seconds=[], results=results)
        for made, name in enumerate(cycle(SLOWDOWNS), 1):
            _add_round(rounds[name], jobs, records[name])
            yield MEASURED if made >= len(SLOWDOWNS) else UNFINISHED, {"records": list(records.values())}


def _add_round(rounds: Rounds, jobs: Sequence[Job], record: dict[str, Any]) -> None:
    started = time.monotonic()
    done = rounds.run(dict.fromkeys(jobs, 1))
    if done.failures:
        raise ChildFailed(next(iter(done.failures.values()))[1])
    record["round_seconds"].append(round(time.monotonic() - started, 2))
    record["timed_apart"] = next(iter(rounds.apart.values()), None)
    for job, result in zip(jobs, record["results"], strict=True):
        pair = done.ratios[job][1]
        result["pairs"].append([*(float(f"{each:.3g}") for each in (*pair.median, *pair.mean, pair.cpu)), pair.turns])


def _start(python: str) -> Agent:
    return by_path(python, python, pip_libraries=True).start(silent)


def _placed_jobs(agent: Agent, provider: str, suite: str, batches: tuple[int, ...], *names: str) -> list[Job]:
    """Return a ZTF suite's jobs, once a profile has shown that they run on the provider. `names` picks models."""
    path = Path(os.environ["ORTWATCH_TEST_DATA"], "ztf", suite)
    jobs = []
    for model in read_suites(Request((str(path),), batches=batches)).models:
        if model.name.startswith(names or ""):
            file = agent.examine(model.path)
            cases = [Case(model.suite, model.name, provider, batch, threads=model.threads) for batch in batches]
            jobs += [Job(case, model, file, fit_inputs(model, file)) for case in cases]
    environment, failure = probe(agent)
    for outcome in [failure] if failure else place_jobs(agent, environment, jobs, silent).values():
        if isinstance(outcome, Failure):
            raise ChildFailed(outcome)
    return jobs


def _timed_jobs(agent: Agent, provider: str) -> list[Job]:
    # A rehearsal's WebGPU device is software, and takes seconds over each call of BTSbot.
    models = _TIMED_MODELS[:1] if provider == "webgpu" else _TIMED_MODELS
    return _placed_jobs(agent, provider, "constant.toml", _TIMED_BATCHES, *models)


def _warm_session(agent: Agent, job: Job) -> Session:
    session = Session(agent, job)
    session.prepare()
    session.time(_BLOCK_SECONDS, _MOST_CALLS, skip=2)
    return session


def _named(job: Job) -> dict[str, Any]:
    return {"model": job.case.model, "batch": job.case.batch}


MEASUREMENTS: dict[str, Callable[[str], Progress]] = {
    "doctor": doctor,
    "score-error": score_error,
    "bare-loop": bare_loop,
    "pairs": pairs,
}


def main() -> None:
    for name in sys.argv[1:]:
        report(name, UNFINISHED)
        try:
            for status, figures in MEASUREMENTS[name](os.environ["ORTWATCH_TEST_PROVIDER"]):
                report(name, status, figures=figures)
        except BundleError as error:
            report(name, FAILED, str(error))
        except ChildFailed as error:
            report(name, FAILED, f"{error}\n{error.failure.output[-REASON_LENGTH:]}")
        except Exception:  # The next measurement may still work.
            report(name, FAILED, traceback.format_exc()[-REASON_LENGTH:])


if __name__ == "__main__":
    main()
