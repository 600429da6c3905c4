"""Format the phrases and numbers that read the same in every kind of report."""

import re
from collections import Counter
from collections.abc import Sequence

from ortwatch.records.case import Case
from ortwatch.records.environment import Build, Change, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.metric import as_change
from ortwatch.records.run import FirstValue, Result, Run

_CONTROL = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Remove control characters, since names and logs come from outside and must not steer a terminal."""
    return _CONTROL.sub("", text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def first_of_cases(titles: Sequence[str]) -> str:
    return titles[0] + (f" and {counted(len(titles) - 1, 'more case')}" if titles[1:] else "")


def cause_and_fix(finding: Finding) -> list[str]:
    return [f"{label}: {text}" for label, text in (("Cause", finding.cause), ("Fix", finding.fix)) if text]


def figure(value: float | None) -> str:
    """Format a number with three significant digits, without an exponent."""
    if value is None:
        return "-"
    decimals = sum(abs(value) < limit for limit in (100, 10, 1, 0.1))
    return f"{value:,.{decimals}f}"


def first_value(result: Result) -> str:
    if not result.first_values:
        return "-"
    value: FirstValue = next(iter(result.first_values.values()))
    if isinstance(value, float):
        return f"{value:.6f}" if abs(value) < 100 else f"{value:.4g}"
    return "no number" if value is None else str(value)[:11]


def speed(result: Result) -> str:
    if result.speed in (None, "no-baseline"):
        return "-"
    word = "SLOWER" if result.speed == "slower" else result.speed
    return f"{word} {as_change(result.ratio)}" if result.ratio else str(word)


def change(change: Change) -> str:
    return f"{change.component}: {version(change.before)} -> {version(change.after)}"


def case_names(cases: Sequence[Case]) -> list[str]:
    """Return the cases' titles, with the settings that tell apart those that share one."""
    twins: dict[str, list[Case]] = {}
    for case in cases:
        twins.setdefault(case.title, []).append(case)
    differing = {
        title: [name for name, value in vars(first).items() if any(vars(other)[name] != value for other in others)]
        for title, (first, *others) in twins.items()
    }
    return [
        ", ".join([case.title, *(f"{name} {vars(case)[name] or 'default'}" for name in differing[case.title])])
        for case in cases
    ]


def version(text: str | None) -> str:
    """Format a version. A hash is cut to its first twelve digits."""
    return "none" if text is None else re.sub(r"^sha256:([0-9a-f]{12})[0-9a-f]+$", r"\1", text)


def build_name(build: Build) -> str:
    return build.label or version(build.id)


def heading(run: Run) -> str:
    return f"{run.suite} on {run.target}" + (f", build {run.build.label}" if run.build.label else "")


def software(environment: Environment) -> str:
    versions = {
        "onnxruntime": environment.onnxruntime,
        "CUDA": environment.cuda,
        "cuDNN": environment.cudnn,
        "TensorRT": environment.tensorrt,
        "driver": environment.driver,
        "Python": environment.python,
    }
    return ", ".join(f"{name} {version}" for name, version in versions.items() if version)


def closing_line(run: Run) -> str:
    """Summarise a run in one line: its verdict, what went wrong, and what was left unchecked."""
    results = run.results
    if run.purpose == "imported":
        return f"Not judged: {counted(len(results), 'older measurement')}, imported as run {run.number}."
    ran = [result for result in results if result.status == "ok"]
    speeds = Counter(result.speed for result in ran)
    counts = {
        "failed": sum(result.status == "failed" for result in results),
        "gave other numbers": sum(result.outputs == "differ" for result in ran),
        "slower": speeds["slower"],
        "faster": speeds["faster"],
        "skipped": sum(result.status == "skipped" for result in results),
        "with outputs unchecked": sum(result.outputs == "unchecked" for result in ran),
        "inconclusive on speed": speeds["inconclusive"],
        "without a baseline": speeds["no-baseline"],
    }
    is_first = (run.verdict, run.purpose) == ("pass", "tracked") and speeds.keys() == {"no-baseline"}
    if is_first and run.number:
        ending = f"Nothing was compared with an earlier build. Saved as run {run.number}, the baseline."
        return f"PASS: {len(ran)} of {counted(len(results), 'case')} ran. {ending}"
    parts = [f"{len(ran)} of {counted(len(results), 'case')} ran" if results else "nothing was measured"]
    parts += [f"{count} {what}" for what, count in counts.items() if count]
    saved = f"Saved as run {run.number}." if run.number else "Not saved."
    return f"{run.verdict.upper()}: {', '.join(parts)}. {saved}"
