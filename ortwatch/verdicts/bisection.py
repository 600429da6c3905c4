"""What makes a target bad in a bisection, and which one to try next."""

import math
from collections.abc import Callable

from ortwatch.records.run import Result, Run
from ortwatch.records.sweep import State, Symptom


def narrow(good: int, bad: int, state_of: Callable[[int], State]) -> tuple[int, int]:
    """The places of the last good and the first bad. Any that are left between them were tried, and are unknown."""
    untried = list(range(good + 1, bad))
    while untried:
        middle = untried[len(untried) // 2]
        state = state_of(middle)
        good, bad = middle if state == "good" else good, middle if state == "bad" else bad
        untried = [place for place in untried if good < place < bad and place != middle]
    return good, bad


def state_of_an_end(run: Run) -> tuple[State, str]:
    states: dict[str, State] = {"pass": "good", "fail": "bad", "error": "unknown"}
    return states[run.verdict], _errors(run)


def symptom_of(last: Run) -> Symptom | None:
    """The gravest thing that is wrong, since two things may have begun in different targets."""
    if last.verdict != "fail":
        return None
    failed = tuple(result for result in last.results if result.status == "failed")
    if not failed and (differ := tuple(result for result in last.results if result.outputs == "differ")):
        return Symptom("differs", differ)
    if not failed and (slower := [each for each in last.results if each.speed == "slower" and not each.passed]):
        # A case that is barely slower would leave most targets undecided.
        least = math.sqrt(max(result.ratio or 1 for result in slower))
        return Symptom("slower", tuple(result for result in slower if (result.ratio or 1) >= least))
    return Symptom("fails", failed, without_runtime=lacks_runtime(last))


def state_of(run: Run, symptom: Symptom) -> tuple[State, str]:
    """Whether a target between the ends shows the symptom, and what must be said of that."""
    errors = _errors(run)
    # A runtime that won't load hides whatever a case would have done in it.
    unmeasured = run.verdict == "error" and errors != "speed-inconclusive"
    if unmeasured or (lacks_runtime(run) and not symptom.without_runtime):
        return "unknown", errors
    if not symptom.results:
        return ("bad", errors) if run.verdict == "fail" else ("good", "")
    by_key = {result.case.key: result for result in run.results}
    pairs = [(by_key.get(last.case.key), last) for last in symptom.results]
    if any(result and _shows(result, last, symptom) for result, last in pairs):
        return "bad", errors
    if not all(result and result.status == "ok" for result, _ in pairs):
        return "unknown", errors or "it doesn't run those cases"
    note = errors and f"but for {errors}"
    unsure = [(result, last) for result, last in pairs if result and result.speed not in ("same", "faster")]
    if symptom.kind != "slower" or not unsure:
        return "good", note
    if all(_is_under_half(result, last) for result, last in unsure):
        return "good", note or f"{unsure[0][0].speed}, but under half of the slowdown"
    return "unknown", "speed is inconclusive"


def _errors(run: Run) -> str:
    return ", ".join(dict.fromkeys(each.code for each in run.findings if each.severity == "error"))


def lacks_runtime(run: Run) -> bool:
    return run.environment.onnxruntime is None


def _shows(result: Result, last: Result, symptom: Symptom) -> bool:
    """A small step mustn't take the blame for a larger one that came later."""
    signs = {"fails": result.status == "failed", "differs": result.outputs == "differ"}
    return signs.get(symptom.kind, result.speed == "slower" and not _is_under_half(result, last))


def _is_under_half(result: Result, last: Result) -> bool:
    return bool(result.ratio_interval and result.ratio_interval[1] < math.sqrt(last.ratio or 1))
