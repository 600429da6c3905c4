"""Imitate a shell's built-in commands, and run the few read-only programs whose output a script may need."""

from __future__ import annotations

import operator
import os
import re
from fnmatch import fnmatchcase
from typing import Callable

from . import programs
from .shell_state import UNKNOWN, State

_FILE_TESTS: dict[str, Callable[[str], bool]] = {
    "-e": os.path.exists,
    "-f": os.path.isfile,
    "-d": os.path.isdir,
    "-h": os.path.islink,
    "-L": os.path.islink,
    "-r": lambda path: os.access(path, os.R_OK),
    "-x": lambda path: os.access(path, os.X_OK),
    "-s": lambda path: os.path.exists(path) and os.path.getsize(path) > 0,
}
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_BINARY = ("=", "==", "!=", "=~", *_COMPARISONS)

READ_ONLY = (
    *("dirname", "basename", "readlink", "realpath", "id", "whoami", "uname", "arch", "nproc", "getconf"),
    *("cat", "grep", "head", "cut", "tr", "ls", "xargs"),
)
DECLARATIONS = ("export", "local", "declare", "typeset", "readonly")
_WITHOUT_EFFECT = (":", "true", "trap", "wait", "umask", "ulimit", "hash", "shopt", "alias", "unalias", "disown")


def negated(result: bool | None) -> bool | None:
    return None if result is None else not result


def evaluate(words: list[str], state: State, patterns: bool = False) -> bool | None:
    """Evaluate an expression of `test`, `[` or `[[`, or return None if its result can't be known.

    With `patterns`, the right side of `==` is a pattern, as it is in `[[`.
    """
    if len(words) == 3 and words[1] in _BINARY:
        return _binary(words[0], words[1], words[2], patterns)
    for connectives, decisive in ((("-o", "||"), True), (("-a", "&&"), False)):
        for index in range(1, len(words) - 1):
            if words[index] in connectives and words[:index].count("(") == words[:index].count(")"):
                sides = [evaluate(side, state, patterns) for side in (words[:index], words[index + 1 :])]
                return decisive if decisive in sides else None if None in sides else not decisive
    if len(words) < 2:
        return _unary("-n", "".join(words), state)
    if words[0] == "!":
        return negated(evaluate(words[1:], state, patterns))
    if (words[0], words[-1]) == ("(", ")"):
        return evaluate(words[1:-1], state, patterns)
    return _unary(words[0], words[1], state) if len(words) == 2 else None


def matches(text: str, pattern: str) -> bool | None:
    if pattern == "*":
        return True
    return None if UNKNOWN in text + pattern else fnmatchcase(text, pattern)


def _unary(test: str, operand: str, state: State) -> bool | None:
    if test in ("-n", "-z"):
        return None if set(operand) == {UNKNOWN} else bool(operand) == (test == "-n")
    if test == "-v" and UNKNOWN not in operand:
        return operand in state.variables
    if test not in _FILE_TESTS or state.path(operand) == UNKNOWN:
        return None
    return bool(operand) and _FILE_TESTS[test](state.path(operand))


def _binary(left: str, test: str, right: str, patterns: bool) -> bool | None:
    if UNKNOWN in left + right:
        return None
    try:
        if test in _COMPARISONS:
            return bool(getattr(operator, test[1:])(int(left), int(right)))
        if test == "=~":
            return None if "[:" in right else bool(re.search(right, left))
    except (ValueError, re.error):
        return None
    return (fnmatchcase(left, right) if patterns else left == right) == (test != "!=")


def read_only_output(words: list[str], state: State) -> State:
    """Run the system's copy of a program in READ_ONLY, if its arguments and input are all known."""
    if state.user_id and words[0] in ("id", "whoami"):
        return state.ended(True, state.user_id if words[1:] == ["-u"] else UNKNOWN)
    operands = [word for word in words[1:] if not word.startswith("-")]
    operands_for_a_file = {"cat": 1, "head": 1, "grep": 2}.get(words[0], 0)
    reads_stdin = words[0] in ("cut", "tr", "xargs") or len(operands) < operands_for_a_file
    if (
        UNKNOWN in "".join([*words, state.folder, state.stdin if reads_stdin else ""])
        or (words[0] == "xargs" and words[1:])  # Without arguments it only joins lines.
        or any(os.path.realpath(state.path(word)).startswith("/dev/") for word in operands)
    ):
        return state.ended(None, UNKNOWN)
    done = programs.run(words, {"PATH": "/usr/bin:/bin"}, state.folder, state.stdin.replace(UNKNOWN, ""))
    # A file that is missing now may be one that the script writes, or that a deployment mounts.
    return state.ended(None, UNKNOWN) if done.stderr else state.ended(not done.returncode, done.stdout)


def _declare(words: list[str], state: State) -> State:
    flags = "".join(word for word in words[1:] if word.startswith("-"))
    for word in [] if "f" in flags else words[1:]:
        name, equals, value = word.partition("=")
        if UNKNOWN in name:
            state = state._replace(doubt="it exports variables whose names come from a command")
        elif name.isidentifier():
            if words[0] == "local":
                state = state._replace(shadowed={name: state.variables.get(name), **state.shadowed})
                state = state if equals else state.assign({name: ""})
            state = state.assign({name: value}) if equals else state
            if words[0] == "export" or "x" in flags:
                state = state._replace(exported=state.exported - {name} if "n" in flags else state.exported | {name})
    return state.ended()


def _set(words: list[str], state: State) -> State:
    rest = words[1:]
    while rest and re.fullmatch(r"[-+]\w+", rest[0]):
        flags = rest.pop(0)
        option = rest.pop(0) if "o" in flags and rest else ""
        if "a" in flags or option == "allexport":
            state = state._replace(exports_all=flags[0] == "-")
    if rest:
        state = state._replace(arguments=(state.arguments[0], *(rest[1:] if rest[0] == "--" else rest)))
    return state.ended()


def _shift(words: list[str], state: State) -> State:
    count = "".join(words[1:]) or "1"
    rest = state.arguments[1 + int(count) :] if count.isdigit() else (UNKNOWN,)
    return state._replace(arguments=(state.arguments[0], *rest)).ended()


def _cd(words: list[str], state: State) -> State:
    names = [word for word in words[1:] if word not in ("-P", "-L", "--")] or [state.variables.get("HOME", "/")]
    moved = state.change_folder(state.variables.get("OLDPWD", UNKNOWN) if names == ["-"] else names[0])
    if moved.folder == UNKNOWN or not os.path.isdir(moved.folder):
        return moved.ended(None)  # The script may have made the folder.
    return (state.change_folder(os.path.realpath(moved.folder)) if "-P" in words else moved).ended()


def _pushd(words: list[str], state: State) -> State:
    stack = (state.folder, *state.arrays.get("DIRSTACK", ()))
    return _cd(words, state._replace(arrays={**state.arrays, "DIRSTACK": stack}))


def _popd(words: list[str], state: State) -> State:
    folder, *stack = state.arrays.get("DIRSTACK") or (state.folder,)
    return _cd(["cd", folder], state._replace(arrays={**state.arrays, "DIRSTACK": tuple(stack)}))


def _pwd(words: list[str], state: State) -> State:
    physical = "-P" in words and state.folder != UNKNOWN
    return state.ended(True, (os.path.realpath(state.folder) if physical else state.folder) + "\n")


def _echo(words: list[str], state: State) -> State:
    return state.ended(True, " ".join(words[2:]) if words[1:2] == ["-n"] else " ".join(words[1:]) + "\n")


def _printf(words: list[str], state: State) -> State:
    if words[1:2] == ["-v"]:
        return state.assign(dict.fromkeys(words[2:3], UNKNOWN)).ended()
    if len(words) == 3 and words[1] in ("%s", r"%s\n"):
        return state.ended(True, words[2] + "\n" * (words[1] != "%s"))
    return state.ended(True, UNKNOWN)


def _read(words: list[str], state: State) -> State:
    if words[0] == "getopts" and not "".join(state.arguments[1:2]).startswith(("-", UNKNOWN)):
        return state.assign({"OPTIND": "1"}).ended(False)
    return state.assign({name: UNKNOWN for name in [*words[1:], "REPLY", "OPTARG"] if name.isidentifier()}).ended(None)


def _which(words: list[str], state: State) -> State:
    name = words[-1]
    found = name if name in state.functions or name in BUILTINS else state.which(name)
    return state.ended(None if UNKNOWN in found else bool(found), found and found + "\n")


BUILTINS: dict[str, Callable[[list[str], State], State]] = {
    **dict.fromkeys(_WITHOUT_EFFECT, lambda words, state: state.ended()),
    **dict.fromkeys(DECLARATIONS, _declare),
    **dict.fromkeys(("read", "getopts", "mapfile", "readarray"), _read),
    **dict.fromkeys(("which", "type"), _which),
    "false": lambda words, state: state.ended(False),
    "test": lambda words, state: state.ended(evaluate(words[1:], state)),
    "[": lambda words, state: state.ended(evaluate(words[1:-1], state)),
    "unset": lambda words, state: state.unset([] if "-f" in words else words[1:]).ended(),
    "set": _set,
    "shift": _shift,
    "cd": _cd,
    "pushd": _pushd,
    "popd": _popd,
    "pwd": _pwd,
    "echo": _echo,
    "printf": _printf,
}
