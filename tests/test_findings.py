"""docs/findings.md has a row for every code that ortwatch can give, and for no other.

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

import pytest

from ortwatch.data.tables import load_signatures

ROOT = Path(__file__).parents[1]
ROW = re.compile(r"^\| `([^`]+)` \| ([a-z, ]+) \| \S.* \|$", re.MULTILINE)
HYPHENATED = re.compile(r"[a-z]+(-[a-z]+)+")
SEVERITIES = {"error", "warning", "info"}

# Each module, with those of its computed codes that aren't written there as a hyphenated literal.
COMPUTED = {
    "records/finding.py": [],
    "targets/transport/probe.py": [],
    "verdicts/cases.py": ["crashed", "hung"],
    "doctor/driver_checks.py": [],
    "doctor/library_checks.py": [],
    "verdicts/growth.py": [],
}
NOT_CODES = {"fell-back", "no-baseline", "onnxruntime-gpu", "onnxruntime-openvino", "old-python"}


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
    return in_code | {(each.code, each.severity) for each in load_signatures()}


@pytest.fixture(scope="module")
def rows():
    return ROW.findall((ROOT / "docs" / "findings.md").read_text(encoding="utf-8"))


def test_every_code_has_a_row(given, rows):
    assert {code for code, _ in given} - set(dict(rows)) == set()


def test_every_row_is_a_code_and_is_there_once(given, rows):
    assert Counter(code for code, _ in rows) - Counter({code for code, _ in given}) == Counter()


def test_a_row_lists_each_severity_that_its_code_is_given(given, rows):
    listed = {(code, severity) for code, severities in rows for severity in severities.split(", ")}
    assert {severity for _, severity in listed} == SEVERITIES
    assert {(code, severity) for code, severity in given if severity and code in dict(rows)} - listed == set()


def test_a_code_that_cannot_be_read_from_the_source_is_refused():
    with pytest.raises(AssertionError, match="computes a code"):
        list(codes_in("new.py", ast.parse('Finding(f"{what}-lost", "error", "")'), {"Finding": 0}))
