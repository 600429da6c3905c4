"""The catalogue has every code that ortwatch can give, and no other. docs/findings.md has the same rows.

`python -m tests.test_findings` writes that page's table from the catalogue.

A finding is made only by `Finding(...)`, by an exception that carries one, or by `replace(..., code=...)`. The syntax
tree of every module is searched for those calls, and each call's code must be one of three things:

- a literal;
- passed on from another finding, exception or signature, as `x.code` or `x["code"]`;
- computed, in a module that is listed in COMPUTED. Every hyphenated literal of such a module then counts as a code.

A computed code in any other module fails the test, so that none goes unseen.
"""

import ast
import re
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

from ortwatch.data.tables import load_signatures
from ortwatch.records.finding import Trait, load_catalogue
from ortwatch.records.metric import METRICS

ROOT = Path(__file__).parents[1]
MANUAL = ROOT / "docs" / "findings.md"
HEADER = "| Code | Severity | Meaning, and what to do |\n|---|---|---|\n"
KINDS = [entry for section in load_catalogue().values() for entry in section.items()]
HYPHENATED = re.compile(r"[a-z]+(-[a-z]+)+")
SEVERITIES = {"error", "warning", "info"}

# Each module, with those of its computed codes that aren't written there as a hyphenated literal.
COMPUTED = {
    "records/finding.py": [],
    "targets/transport/probe.py": [],
    "verdicts/cases.py": ["crashed", "hung"],
    "doctor/driver_checks.py": [],
    "doctor/library_checks.py": [],
}
NOT_CODES = {
    "fell-back",
    "no-baseline",
    "onnxruntime-gpu",
    "onnxruntime-openvino",
    "old-python",
    "old-file",
    *get_args(Trait),
}


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def makers(trees):
    """The classes that take a code, and where among their arguments."""
    positions = {"Finding": 0, "OrtwatchError": 0, "BadModel": 2}
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    while heirs := {
        each.name: positions[base]
        for each in classes
        for base in map(name_of, each.bases)
        if base in positions and each.name not in positions
    }:
        positions |= heirs
    return positions


def argument(call, position, keyword):
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((each.value for each in call.keywords if each.arg == keyword), None)


def literals(node):
    return [each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)]


def codes_in(module, tree, positions):
    """Each code with a severity, or with None where the source doesn't show that."""
    for call in ast.walk(tree):
        if not isinstance(call, ast.Call) or (maker := name_of(call.func)) not in (*positions, "replace"):
            continue
        match argument(call, positions.get(maker), "code"):
            case None | ast.Attribute(attr="code") | ast.Subscript(slice=ast.Constant(value="code")):
                pass
            case ast.Constant(value=code):
                said = literals(argument(call, 1, "severity")) if maker == "Finding" else []
                yield from ((code, severity) for severity in SEVERITIES.intersection(said) or [None])
            case _:
                assert module in COMPUTED, f"{module}:{call.lineno} computes a code. Use a literal, or list the module."
                found = {*filter(HYPHENATED.fullmatch, literals(tree)), *COMPUTED[module]}
                yield from ((code, None) for code in found - NOT_CODES)


@pytest.fixture(scope="module")
def given():
    package = ROOT / "ortwatch"
    trees = {str(path.relative_to(package)): ast.parse(path.read_bytes()) for path in package.rglob("*.py")}
    positions = makers(trees.values())
    in_code = {each for module, tree in trees.items() for each in codes_in(module, tree, positions)}
    of_metrics = {(metric.limit.code, None) for metric in METRICS.values() if metric.limit}
    return in_code | of_metrics | {(each.code, each.severity) for each in load_signatures()}


def manual_from_catalogue():
    lines = []
    for heading, section in load_catalogue().items():
        lines.append(f"| **{heading}** | | |\n")
        lines += [
            f"| `{code}` | {', '.join(kind['severities'])} | {kind['help']} |\n" for code, kind in section.items()
        ]
    return MANUAL.read_text(encoding="utf-8").partition(HEADER)[0] + HEADER + "".join(lines)


def test_every_code_is_in_the_catalogue(given):
    assert {code for code, _ in given} - set(dict(KINDS)) == set(), "Add them to ortwatch/records/findings.toml."


def test_every_entry_is_a_code_and_is_there_once(given):
    assert Counter(code for code, _ in KINDS) - Counter({code for code, _ in given}) == Counter()


def test_an_entry_lists_each_severity_that_its_code_is_given(given):
    listed = {(code, severity) for code, kind in KINDS for severity in kind["severities"]}
    assert {severity for _, severity in listed} == SEVERITIES
    assert {(code, severity) for code, severity in given if severity and code in dict(KINDS)} - listed == set()


def test_the_catalogue_has_no_misspelt_key_or_trait():
    assert {key for _, kind in KINDS for key in kind} == {"severities", "traits", "blames", "regressed", "help"}
    assert {kind["blames"] for _, kind in KINDS if "blames" in kind} == {"files", "runtime"}
    assert {trait for _, kind in KINDS for trait in kind.get("traits", ())} == set(get_args(Trait))


def test_the_manual_has_the_catalogues_rows():
    advice = "Edit ortwatch/records/findings.toml, then run `python -m tests.test_findings`."
    assert MANUAL.read_text(encoding="utf-8") == manual_from_catalogue(), advice


def test_a_code_that_cannot_be_read_from_the_source_is_refused():
    with pytest.raises(AssertionError, match="computes a code"):
        list(codes_in("new.py", ast.parse('Finding(f"{what}-lost", "error", "")'), {"Finding": 0}))


if __name__ == "__main__":
    MANUAL.write_text(manual_from_catalogue(), encoding="utf-8")
