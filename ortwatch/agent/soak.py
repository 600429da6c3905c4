"""Call one session over and over with fresh values, changing shapes and several callers, and watch its answers.

Each public method of `Soak` is one step, which the controller asks for. The controller also judges what is seen.
"""

from __future__ import annotations

import gc
import math
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from typing import Callable, Iterator, NamedTuple

from . import machine, procfs, tensors
from .backend import CPU, Call, Session
from .clock import Clock
from .frames import Blob, Message, Reply
from .nvidia import GpuMemory
from .tensors import ELEMENTS, FLOAT, LAYOUT, STRING, Tensor, Tensors

_MOST_GROWTH_MB = 100
"""A step ends early once memory has grown this much, so that a large leak can't exhaust it."""
_SMALLEST_OBJECT_BYTES = 16
_FLOAT_FORMATS = {FLOAT: "f", 10: "e", 11: "d"}
_PIECE_BYTES = 1 << 16
_FEEDS_FOR_CALLERS = 4


class _Change(NamedTuple):
    distance: float
    before: Tensors
    after: Tensors


class Soak:
    def __init__(self, session: Session, gpu: GpuMemory | None, ignored: list[str]) -> None:
        """`ignored` names the outputs that may vary."""
        self._session, self._gpu = session, gpu
        self._ignored = {*ignored, *(name + LAYOUT for name in ignored)}
        self._feeds: list[Tensors] = []
        self._pools: Tensors = {}
        self._answers: dict[int, Tensors] = {}
        self._offsets = count(1)
        self._calls = 0
        self._lock = threading.Lock()
        self._worst: dict[str, _Change] = {}
        self._counts = {when: [0, 0] for when in ("repeated", "kept", "callers")}
        """How many answers had other bytes, and how many were compared."""
        gc.freeze()  # Each reading of the memory collects garbage first, which is slow with all modules to look at.

    def add_feed(self, blob: Blob, index: list[Message]) -> Reply:
        self._feeds.append(tensors.unpack(index, blob))
        return {}, b""

    def begin(self, blob: Blob, index: list[Message]) -> Reply:
        """Take the pools that fresh values are cut from, one for each input that varies, and run the first feed."""
        self._pools = tensors.unpack(index, blob)
        self._session.prepare(self._feeds[0]).run()
        return {}, b""

    def fresh_values(self, blob: Blob, seconds: float, fewest: int) -> Reply:
        """Run new values twice each, and look at each answer again after its inputs are freed and others have run."""
        kept: tuple[Callable[[object], Tensors], object, Tensors] | None = None
        for _ in _turns(seconds, fewest):
            call = self._session.prepare(self._fresh_feed())
            try:
                answer = self._answer(call)
            except Exception:
                if not self._pools:
                    raise
                call = self._session.prepare(self._feeds[0])  # The model needn't take every value that is made up.
                answer = self._answer(call)
            if kept:
                self._compare("kept", kept[2], kept[0](kept[1]))
            result = call.run()
            kept = call.outputs, result, call.outputs(result)
            self._compare("repeated", answer, kept[2])
            self._calls += 2
            del call, result, answer
        kept = None
        return self._reading(), b""

    def same_values(self, blob: Blob, seconds: float, fewest: int) -> Reply:
        call = self._session.prepare(self._feeds[0])
        for _ in _turns(seconds, fewest):
            call.run()
            self._calls += 1
        del call
        return self._reading(), b""

    def new_shape(self, blob: Blob, feed: int) -> Reply:
        """Time the first two calls of a feed. The times are None if the model refuses it."""
        call = self._session.prepare(self._feeds[feed])
        with closing(self._clock()) as clock:
            try:
                first_ms, first = _timed(clock, call)
            except Exception:
                return {"ms": None}, b""
            second_ms, second = _timed(clock, call)
        self._compare("repeated", first, second)
        self._calls += 2
        del call, first, second
        return {"ms": [first_ms, second_ms], **self._reading()}, b""

    def alternate(self, blob: Blob, seconds: float, fewest: int, feed: int, others: list[int]) -> Reply:
        """Run one feed twice after each of the others, and return its best time for the first and for the second."""
        calls = {number: self._session.prepare(self._feeds[number]) for number in (feed, *others)}
        best = [math.inf] * 3
        with closing(self._clock()) as clock:
            for turn in _turns(seconds, fewest):
                for place, number in enumerate((others[turn % len(others)], feed, feed)):
                    ms, answer = _timed(clock, calls[number])
                    best[place] = min(best[place], ms)
                    if self._answers.setdefault(number, answer) is not answer:
                        self._compare("repeated", self._answers[number], answer)
        return {"ms": best[1:]}, b""

    def callers(self, blob: Blob, seconds: float, fewest: int, callers: int) -> Reply:
        """Let several threads run different feeds at once, of those that `alternate` has run alone."""
        numbers = list(self._answers)[:_FEEDS_FOR_CALLERS]
        prepared = [[self._session.prepare(self._feeds[number]) for number in numbers] for _ in range(callers)]
        start = threading.Barrier(callers)

        def call(caller: int) -> None:
            start.wait()
            for turn in _turns(seconds, fewest):
                place = (caller + turn) % len(numbers)
                self._compare("callers", self._answers[numbers[place]], self._answer(prepared[caller][place]))

        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(call, range(callers)))
        return {}, b""

    def counts(self, blob: Blob) -> Reply:
        return {"counts": self._counts}, b""

    def worst_change(self, blob: Blob, when: str, after: bool) -> Reply:
        """Return the outputs from before or after the largest change of one kind."""
        index, data = tensors.pack(self._worst[when].after if after else self._worst[when].before)
        return {"index": index}, data

    def _clock(self) -> Clock:
        return Clock(self._session.providers()[0] == CPU)

    def _answer(self, call: Call) -> Tensors:
        return call.outputs(call.run())

    def _fresh_feed(self) -> Tensors:
        feed, offset = dict(self._feeds[0]), next(self._offsets)
        for name, pool in self._pools.items():
            element, shape, data = feed[name]
            if element == STRING:
                feed[name] = Tensor.of_strings(shape, [f"{text} {offset}" for text in feed[name].strings()])
            else:
                start = offset * ELEMENTS[element][1] % (len(pool.data) - len(data))
                feed[name] = Tensor(element, shape, pool.data[start : start + len(data)])
        return feed

    def _compare(self, when: str, before: Tensors, after: Tensors) -> None:
        """Count an answer, and keep the one that has moved furthest, since only the controller knows the tolerance."""
        changed = [name for name in before if before[name] != after[name] and name not in self._ignored]
        distance = max((_distance(before[name], after[name]) for name in changed), default=0)
        with self._lock:
            self._counts[when][0] += bool(changed)
            self._counts[when][1] += 1
            if changed and (when not in self._worst or distance > self._worst[when].distance):
                self._worst[when] = _Change(distance, *({n: side[n] for n in changed} for side in (before, after)))

    def _reading(self) -> Message:
        gc.collect()
        heap, gpu_mb = procfs.heap_bytes(), self._gpu and self._gpu.used_mb()
        periods, throttled = machine.throttling()
        reading = {
            "calls": self._calls,
            "heap": heap + sys.getallocatedblocks() * _SMALLEST_OBJECT_BYTES,
            "resident": procfs.resident_bytes(),
            "gpu": round((gpu_mb or 0) * 2**20),
            "periods": periods,
            "throttled": throttled,
        }
        return {"reading": reading}


def _turns(seconds: float, fewest: int) -> Iterator[int]:
    deadline, most_mb = time.perf_counter() + seconds, procfs.lifetime_peak_mb() + _MOST_GROWTH_MB
    for turn in count():
        if turn >= fewest and (time.perf_counter() >= deadline or procfs.lifetime_peak_mb() > most_mb):
            return
        yield turn


def _timed(clock: Clock, call: Call) -> tuple[float, Tensors]:
    results = []
    ((_, ms, _),) = clock.time(lambda: results.append(call.run()))
    return ms, call.outputs(results[0])


def _distance(before: Tensor, after: Tensor) -> float:
    """Return how far a tensor has moved, for its size. A NaN, or any change but in floats, is infinitely far."""
    code = _FLOAT_FORMATS.get(before.element)
    if not code or before[:2] != after[:2]:
        return math.inf
    largest = 0.0
    for start in range(0, len(before.data), _PIECE_BYTES):
        pieces = [tensor.data[start : start + _PIECE_BYTES] for tensor in (before, after)]
        if pieces[0] != pieces[1]:
            old, new = (struct.unpack(f"{len(piece) // struct.calcsize(code)}{code}", piece) for piece in pieces)
            distance = math.dist(old, new) / (math.hypot(*old) or 1)
            largest = max(largest, math.inf if math.isnan(distance) else distance)
    return largest
