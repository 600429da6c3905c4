"""Soak one model in one process: choose its inputs and the length of each step, and lead the agent through them."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from statistics import median, median_low
from typing import Any, get_args

import numpy as np

from ortwatch.agent.frames import Message
from ortwatch.data.arrays import Array
from ortwatch.records.measurement import Failure
from ortwatch.records.model_file import output_of
from ortwatch.records.soak import Instability, Reading, ShapeCost, Trial, When
from ortwatch.runners.onnxruntime.outputs import allowance_of
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.soak.variants import Inputs, Variants, resampled
from ortwatch.targets.transport.agent import ChildFailed
from ortwatch.targets.transport.probe import Probed
from ortwatch.verdicts.outputs import compare_runs, unexpected_not_finite
from ortwatch.verdicts.soak import WINDOWS, leaks

WANTED_CALLS, MOST_STRETCH = 150, 4
"""A slow model's soak lasts up to this many times as long as was asked, to come near that many calls."""
GRACE_SECONDS = 8
"""Each step makes a few calls however slow they are. This long after the soak should have ended, none is begun."""
_WINDOW_SHARE, _SHAPES_SHARE, _ALTERNATING_SHARE, _CALLERS_SHARE = 0.08, 0.25, 0.15, 0.12
_CALLERS, _MOST_CALLERS = 3, 8
_FEWEST_FEEDS, _MOST_FEED_BYTES = 3, 64 << 20
_QUICK_CALL_MS, _QUICK_CALL_BYTES, _QUICK_CALL_BATCH = 0.15, 1 << 16, 16
"""A batch is filled up to these limits, so that a small model shows a leak for each sample sooner."""
_NEW_INPUTS_A_SECOND, _MOST_NEW_INPUTS = 20_000, 4 << 20
_OUT_OF_MEMORY = re.compile(
    r"bad.alloc|failed to allocate|alloc_failed|out of memory|MemoryError|smaller than requested bytes", re.IGNORECASE
)


class _OutOfTime(Exception):
    pass


def run_trial(side: Probed, variants: Variants, effort: int = 1) -> Trial:
    """Soak a model in the agent's child, for `effort` times as long as the suite asks.

    A failure on an input that was made up and has not run before proves nothing by itself, so the job's own are tried.
    """
    trial = _Trial(side, variants, effort, makes_up_inputs=True)
    try:
        return trial.run()
    except ChildFailed as error:
        if trial.last_step in ("alternate", "callers"):
            return trial.ended_by(error.failure)
        crash = error.failure.message if error.failure.kind == "crashed" and not error.failure.killed else None
    trial = _Trial(side, variants, effort, makes_up_inputs=False)
    try:
        return replace(trial.run(), crash_on_made_up=crash)
    except ChildFailed as error:
        return trial.ended_by(error.failure)


class _Trial:
    def __init__(self, side: Probed, variants: Variants, effort: int, makes_up_inputs: bool) -> None:
        self._agent, self._variants, self._job = side.agent, variants, variants.job
        self._effort, self._makes_up_inputs = effort, makes_up_inputs
        asked = self._job.model.soak
        self._seconds = min(max(asked, WANTED_CALLS * variants.least_ms / 1000), MOST_STRETCH * asked)
        self._random = np.random.default_rng(0)
        self._seen = Trial(cpu_quota=side.environment.cpu_quota if self._job.case.provider == "cpu" else None)
        self.last_step = ""

    def run(self) -> Trial:
        # An engine that an earlier trial had widened would hide what a new shape costs.
        self._session = Session(self._agent, self._job.with_settings(mode="host"), engine="untimed-rebuilt")
        self._seen = replace(self._seen, threads=self._session.threads)
        self._deadline = time.monotonic() + self._effort * (self._seconds + GRACE_SECONDS)
        feeds = self._send_feeds()
        try:
            self._run_new_values()
            usual_ms = self._run_new_shapes(feeds)
            self._alternate(feeds, usual_ms)
            self._note_instabilities()  # The callers may run out of memory, which ends the process.
            callers = min(max(_CALLERS, *self._job.model.concurrency), _MOST_CALLERS)
            self._repeat("callers", _CALLERS_SHARE, 1, callers=callers)
        except _OutOfTime:
            self._seen = replace(self._seen, is_cut_short=True)
        self._note_instabilities()
        self._session.close()
        return self._seen

    def ended_by(self, failure: Failure) -> Trial:
        """Return what was seen before a failure. Several callers need more memory than one, which is no fault."""
        if failure.stage != "run" or failure.killed or _OUT_OF_MEMORY.search(failure.withheld or failure.message):
            return replace(self._seen, is_cut_short=True)
        evidence = f"The process {failure.message}."
        if failure.kind not in ("crashed", "hung"):  # An error's text may quote an input.
            evidence = "A call failed." if self._variants.is_private else f"A call failed: {failure.message[:300]}"
        when: When = "callers" if self.last_step == "callers" else "repeated"
        return replace(self._seen, instabilities=(*self._seen.instabilities, Instability(when, evidence)))

    def _send_feeds(self) -> list[Inputs]:
        """Send the feeds, of which the first is the one that gets fresh values."""
        feeds: list[Inputs] = []
        size = 0
        for feed in self._feeds():
            size += _size_of(feed)
            if len(feeds) >= _FEWEST_FEEDS and size > _MOST_FEED_BYTES:
                break
            feeds.append(feed)
        first = feeds[0]
        varied = [name for name in self._variants.varied if first[name].size and self._makes_up_inputs]
        while len(feeds) < _FEWEST_FEEDS:  # Callers need different inputs, or mixing up their answers wouldn't show.
            feeds.append(first | {name: self._resampled(first[name], 0).reshape(first[name].shape) for name in varied})
        self._session.start_soak(self._job.file.random_outputs, brief=self._seconds <= GRACE_SECONDS)
        for feed in feeds:
            self._session.soak("add_feed", feed)
        spare = min(round(_NEW_INPUTS_A_SECOND * self._seconds * self._effort) + 1000, _MOST_NEW_INPUTS)
        pools = {name: self._resampled(first[name], 0 if first[name].dtype == object else spare) for name in varied}
        self._session.soak("begin", pools)
        return feeds

    def _resampled(self, values: Array, spare: int) -> Array:
        return resampled(values, values.size + spare, self._random)

    def _feeds(self) -> Iterator[Inputs]:
        variants, job = self._variants, self._job
        most = min(8 + round(self._seconds), 64)
        if not self._makes_up_inputs:
            yield from (feed.inputs for feed in islice(job.feeds.all(job.case.batch), most))
            return
        least = variants.batch_within(_QUICK_CALL_MS, _QUICK_CALL_BYTES, _QUICK_CALL_BATCH)
        yield from (sample_set.feed(0, least).inputs for sample_set in job.feeds.sets()[: 2 * most])
        if variants.has_free_lengths:
            yield from (variants.feed(least, partial(_shortened, part / most)) for part in range(1, most))
        if variants.has_free_batch:
            yield from map(variants.feed, islice(self._batches(least), most))

    def _batches(self, least: int) -> Iterator[int]:
        """Yield the batches that there is time to run twice, and always one: first the suite's own, where quick."""
        left_ms = _SHAPES_SHARE * self._seconds * 1000
        own = [b for b in self._job.feeds.batches if b > least + 1 and b * self._variants.least_ms < left_ms / 8]
        for batch in (least + 1, *own[-1:]):
            left_ms -= 2 * batch * self._variants.least_ms
            yield batch
        for batch in count(least + 2):
            if (left_ms := left_ms - 2 * batch * self._variants.least_ms) < 0:
                return
            yield batch

    def _run_new_values(self) -> None:
        # The host may be busier than when the call was timed, so the calls are counted too.
        calls = min(_WINDOW_SHARE * self._seconds * 1000 / self._variants.least_ms, WANTED_CALLS / (WINDOWS + 1))
        # The first window warms up. It has two inputs at least, since an answer is looked at again after the next.
        counts = [max(int(calls / 2), least) for least in (2, *[1] * WINDOWS)]
        readings = tuple(self._reading(self._repeat("fresh_values", _WINDOW_SHARE, turns)) for turns in counts)
        self._seen = replace(self._seen, with_new_values=readings)
        if leaks([self._seen]):
            after = self._reading(self._repeat("same_values", _WINDOW_SHARE, 2 * counts[-1]))
            self._seen = replace(self._seen, with_same_values=(readings[-1], after))

    def _run_new_shapes(self, feeds: list[Inputs]) -> dict[int, float]:
        """Run the other feeds, and return the time of each that the model takes.

        They go from the largest down, so that an arena has no reason to grow after the first.
        """
        known, usual_ms = {_shapes_of(feeds[0])}, {}
        readings, costs = [], []
        for number in sorted(range(1, len(feeds)), key=lambda number: -_size_of(feeds[number])):
            reply = self._step("new_shape", feed=number)
            if reply.get("ms") is None:
                continue
            first_ms, usual_ms[number] = self._agent.parse(tuple[float, float], reply["ms"])
            if _shapes_of(feeds[number]) not in known:
                known.add(_shapes_of(feeds[number]))
                readings.append(self._reading(reply))
                costs.append(ShapeCost(usual_ms[number], first_ms - usual_ms[number]))
        typical = None
        if costs := costs[1:] or costs:
            typical = ShapeCost(median(cost.usual_ms for cost in costs), median_low(cost.extra_ms for cost in costs))
        self._seen = replace(self._seen, with_new_shapes=tuple(readings), first_call=typical)
        return usual_ms

    def _alternate(self, feeds: list[Inputs], usual_ms: dict[int, float]) -> None:
        """Run the smallest feed between the others: those of other shapes if there are any."""
        smallest, *others = sorted([0, *usual_ms], key=lambda number: _size_of(feeds[number]))
        reshaped = [number for number in others if _shapes_of(feeds[number]) != _shapes_of(feeds[smallest])]
        others = reshaped or others or [smallest]
        reply = self._repeat("alternate", _ALTERNATING_SHARE, 2 if reshaped else 1, feed=smallest, others=others)
        changed_ms, unchanged_ms = self._agent.parse(tuple[float, float], reply.get("ms"))
        if reshaped:
            self._seen = replace(self._seen, changed_shape=ShapeCost(unchanged_ms, changed_ms - unchanged_ms))

    def _note_instabilities(self) -> None:
        self._seen = replace(self._seen, instabilities=tuple(self._instabilities()))

    def _instabilities(self) -> Iterator[Instability]:
        counts = self._agent.parse(dict[When, tuple[int, int]], self._session.soak("counts")[0].get("counts"))
        allowance = replace(allowance_of(self._job), generated=False)
        for when in get_args(When):
            changed, compared = counts.get(when, (0, 0))
            if not changed:
                continue
            before, after = (self._session.soak("worst_change", when=when, after=side)[1] for side in (False, True))
            for name in before:
                check = compare_runs({name: after[name]}, {name: before[name]}, allowance, "baseline")
                if check.difference:
                    how = "changed by more than the tolerance"
                    if any(any(unexpected_not_finite({name: side[name]}, {})) for side in (before, after)):
                        how = "changed, and held NaN or infinity"
                    elif check.max_abs_error and not self._variants.is_private:
                        how = f"changed by up to {check.max_abs_error:.3g}"
                    yield Instability(when, f"{output_of(name)} {how}; {changed:,} of {compared:,} answers differed")
                    break

    def _repeat(self, step: str, share: float, fewest: int, **fields: object) -> Message:
        """Run a step for its share of the time, and for at least `fewest` turns."""
        return self._step(step, seconds=share * self._seconds * self._effort, fewest=fewest * self._effort, **fields)

    def _step(self, step: str, **fields: Any) -> Message:
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        self.last_step = step
        return self._session.soak(step, **fields)[0]

    def _reading(self, reply: Message) -> Reading:
        return self._agent.parse(Reading, reply.get("reading"))


def _shortened(share: float, size: int) -> int:
    return max(int(size * share), 1)


def _size_of(feed: Inputs) -> int:
    return sum(values.nbytes for values in feed.values())


def _shapes_of(feed: Inputs) -> tuple[tuple[int, ...], ...]:
    return tuple(values.shape for values in feed.values())
