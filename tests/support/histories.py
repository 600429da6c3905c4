"""A simulated history, a stand-in for years of nightly runs. Its rows go straight into the tables, which is quick."""

import hashlib
import json
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import UUID

import numpy as np
from sqlalchemy import insert, text

from ortwatch.db import schema
from ortwatch.db.database import Database
from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Environment, Gpu
from ortwatch.records.finding import Finding
from ortwatch.verdicts.builds import changes_between
from ortwatch.verdicts.sketch import make_sketch

MODELS = {"acai_h": 0.2, "acai_n": 0.2, "acai_v": 0.21, "acai_o": 0.19, "acai_b": 0.2, "btsbot": 8.0}
CASES = [
    Case("alerts", model, provider, batch, threads=1)
    for provider in ("cpu", "cuda")
    for batch in (1, 8, 32)
    for model in MODELS
]
TRACKS = ["broker", "filter", "archive", "stream", "batch", "edge", "search", "ranker", "intake", "review"]
GPUS = ["Tesla T4", "NVIDIA L4", "NVIDIA A10G"]
CPU = "AMD EPYC 7B13"
SKETCH = make_sketch([{"score": np.array([0.802032], np.float32)}])
SKETCH_DIGEST = hashlib.sha256(SKETCH).hexdigest()


def simulate_history(location, runs):
    """A run a night on each track, up to today. There is a track for every hundred runs, and ten at most."""
    database = Database(str(location))
    tracks = [_Track(index) for index in range(min(max(runs // 100, 1), len(TRACKS)))]
    nights = -(-runs // len(tracks))
    today = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
    rows, result_ids, known = {table: [] for table in schema.metadata.sorted_tables}, count(1), set()
    rows[schema.cases] = [{"id": id, "key": case.key, **asdict(case)} for id, case in enumerate(CASES, 1)]
    rows[schema.outputs] = [{"digest": SKETCH_DIGEST, "sketch": SKETCH}]
    with database.writing() as connection:
        for number in range(1, runs + 1):
            night, index = divmod(number - 1, len(tracks))
            started = today - timedelta(days=nights - 1 - night, minutes=5 * (len(tracks) - index))
            tracks[index].add_night(rows, number, night, nights, started, result_ids, known)
            if number % 500 == 0 or number == runs:
                for table, some in rows.items():
                    if some:
                        connection.execute(insert(table), some)
                    some.clear()
        if connection.dialect.name == "postgresql":
            for table, key in (("runs", "number"), ("cases", "id"), ("results", "id")):
                connection.execute(text(f"SELECT setval('{table}_{key}_seq', (SELECT max({key}) FROM {table}))"))
    return database


class _Track:
    """Its image is rebuilt every third night. Now and then the runtime is upgraded, which moves some models."""

    def __init__(self, index):
        self.name, self.gpu, self.index = f"team/{TRACKS[index]}", GPUS[index % len(GPUS)], index
        self.random = np.random.default_rng(index)
        self.levels = np.array([self._usual_ms(case) for case in CASES])
        self.release, self.baseline, self.to_accept = 16, None, False

    def _usual_ms(self, case):
        ms = MODELS[case.model] * case.batch
        return ms * 0.97 if case.provider == "cpu" else 0.25 + ms / (25 + 10 * (self.index % len(GPUS)))

    def add_night(self, rows, number, night, nights, started, result_ids, known):
        period = min(max(nights * 2 // 5, 8), 180)
        if night and (night + 3 * self.index) % period == 0:
            self.release += 1
            moved = np.array([case.model == "btsbot" or self.release % 3 == 0 for case in CASES])
            self.levels = self.levels * np.where(moved, [1.18, 1.09, 0.85][self.release % 3], 1)
        broken = night % 47 == 23 or (self.index == 1 and night >= nights - 2)
        candidate, spoilt = night % 29 == 17 and night < nights - 2, night % 61 == 19
        environment = self._environment(night, broken)
        label = f"pr-{night}" if candidate else f"nightly-{night // 3}.{self.release}"
        build = Build("sha256:" + hashlib.sha256(f"{self.name} {label}".encode()).hexdigest(), label)
        digest = hashlib.sha256(json.dumps(asdict(environment), sort_keys=True).encode()).hexdigest()
        if digest not in known:
            known.add(digest)
            rows[schema.environments].append({"digest": digest, "document": asdict(environment)})
        results = self._results(number, build, broken, 1.9 if spoilt else 1, result_ids)
        findings = list(_findings(results))
        changes = changes_between(self.baseline[2], (build, environment), True) if self.baseline else ()
        rows[schema.runs].append(
            {
                "number": number,
                "uuid": str(UUID(bytes=self.random.bytes(16), version=4)),
                "started": started,
                "finished": started + timedelta(minutes=3),
                "purpose": "candidate" if candidate else "tracked",
                "suite": "alerts",
                "target": f"docker:{self.name}:nightly",
                "track": self.name,
                "host": f"gpu-{self.index % len(GPUS) + 1}",
                "verdict": "fail" if findings else "pass",
                "build_id": build.id,
                "label": label,
                "environment": digest,
                "changes": [asdict(change) for change in changes],
                "settings": {},
            }
        )
        rows[schema.results] += results
        rows[schema.samples] += [
            {"result": each["id"], "milliseconds": np.full(20, each["p50_ms"], "<f4").tobytes()}
            for each in results
            if each["p50_ms"]
        ]
        rows[schema.findings] += [{"run": number, **asdict(finding)} for finding in findings]
        decision = {"time": started + timedelta(minutes=4), "run": number, "author": "ops"}
        if spoilt:
            rows[schema.decisions].append({**decision, "action": "exclude", "case_id": None, "reason": "A backup ran."})
        elif not (broken or candidate):
            if self.to_accept:
                accept = {**decision, "action": "accept", "reason": "The upgrade is worth it."}
                rows[schema.decisions] += [{**accept, "case_id": id} for id in range(1, len(CASES) + 1)]
            if self.to_accept or not self.baseline:
                self.baseline = number, self.levels, (build, environment)
            self.to_accept = bool((self.levels != self.baseline[1]).any())

    def _environment(self, night, broken):
        packages = {f"library-{each}": f"{each % 7}.{(night + 9 * each) // 300}.0" for each in range(60)}
        return Environment(
            onnxruntime=f"1.{self.release}.0",
            cuda="12.4",
            cudnn=None if broken else f"9.{self.release // 4}.0",
            driver="550.54",
            providers=("CUDAExecutionProvider", "CPUExecutionProvider"),
            python="3.11.9",
            os="Ubuntu 22.04",
            cpu=CPU,
            gpus=(Gpu(self.gpu),),
            packages=packages,
        )

    def _results(self, number, build, broken, load, result_ids):
        noise, pairs, spikes = self.random.normal(0, [[0.02], [0.006], [1]], (3, len(CASES)))
        times = self.levels * load * np.exp(noise) * np.where(spikes > 2, 1.4, 1)
        ratios = self.levels / (self.baseline[1] if self.baseline else self.levels) * np.exp(pairs)
        compared_by = self.baseline and ("history" if build.id == self.baseline[2][0].id else "pairs")
        results = []
        for id, (case, ms, ratio) in enumerate(zip(CASES, times.tolist(), ratios.tolist(), strict=True), 1):
            speed = "slower" if ratio > 1.03 else "faster" if ratio < 0.97 else "same"
            judged = {
                "speed": speed,
                "ratio": ratio,
                "ratio_low": ratio * 0.985,
                "ratio_high": ratio * 1.015,
                "compared_by": compared_by,
                "baseline_run": self.baseline and self.baseline[0],
                "baseline_p50_ms": ms / ratio if compared_by == "pairs" else None,
            }
            figures = {
                "load_ms": 4 + ms**0.2,
                "first_ms": 3 * ms,
                "p50_ms": ms,
                "p90_ms": ms * 1.06,
                "p99_ms": ms * (1.15 + abs(ratio - 1)),
                "spread": 0.04,
                "items_per_s": case.batch * 1000 / ms,
                "host_mb": 80.0 + 4 * self.release,
                "gpu_mb": 420.0 if case.provider == "cuda" else None,
                "device_share": 1.0,
                "outputs_digest": SKETCH_DIGEST,
                **(judged if self.baseline else {**dict.fromkeys(judged), "speed": "no-baseline"}),
            }
            failed = broken and case.provider == "cuda"
            results.append(
                {
                    "id": next(result_ids),
                    "run": number,
                    "case_id": id,
                    "track": self.name,
                    "status": "failed" if failed else "ok",
                    "passed": not failed and speed != "slower",
                    "hardware": self.gpu if case.provider == "cuda" else CPU,
                    "model_hash": hashlib.sha256(case.model.encode()).hexdigest(),
                    "inputs_hash": "0" * 64,
                    "together": False,
                    "cpu_operators": {},
                    "first_values": {} if failed else {"score": 0.802032},
                    "outputs": "unchecked" if failed else "match",
                    "operators": [],
                    **(dict.fromkeys(figures) if failed else figures),
                }
            )
        return results


def _findings(results):
    def titles(key, value):
        return tuple(CASES[each["case_id"] - 1].title for each in results if each[key] == value)

    if failed := titles("status", "failed"):
        message = "onnxruntime-gpu needs libcudnn.so.9, and this image has none."
        evidence = "libcudnn.so.9: cannot open shared object file: No such file or directory"
        yield Finding("cudnn-missing", "error", message, 'pip install "nvidia-cudnn-cu12~=9.0"', failed, evidence)
    if slower := titles("speed", "slower"):
        message = f"{len(slower)} cases are slower. Both builds were timed in turns."
        yield Finding("slower", "error", message, "Undo what changed, or accept this run.", slower)
