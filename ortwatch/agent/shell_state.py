"""Hold a shell's state on one path through a script, and expand words in it."""

from __future__ import annotations

import glob
import os
import re
from fnmatch import fnmatchcase
from typing import Callable, Iterable, Mapping, NamedTuple, TypeVar

from .shell_syntax import Node, Part, Word

UNKNOWN = "\0"
"""A placeholder for text that only running the script would give. No real value can hold this character."""
_MAX_PATHS = 16
_T = TypeVar("_T")
_BETWEEN_ITEMS = "\x1e"


class Invocation(NamedTuple):
    """A program that a script would start."""

    words: tuple[str, ...]
    program: str
    """The program's absolute path. It is empty if there is no such program, and may be UNKNOWN."""
    environment: Mapping[str, str]
    folder: str
    doubt: str


class State(NamedTuple):
    """A shell's state on one of the paths that a script may take."""

    variables: Mapping[str, str]
    exported: frozenset[str]
    folder: str
    arguments: tuple[str, ...] = ("sh",)
    arrays: Mapping[str, tuple[str, ...]] = {}
    functions: Mapping[str, Node] = {}
    shadowed: Mapping[str, str | None] = {}
    """The values that the current function's local variables hide."""
    exports_all: bool = False
    user_id: str = ""
    """The user's id after a program such as gosu has changed it."""
    succeeded: bool | None = True
    """Whether the last command succeeded, or None if that is unknown."""
    jump: str = ""
    """`break`, `continue`, `return` or `exit`, while commands are being skipped because of it."""
    stdin: str = UNKNOWN
    stdout: str = ""
    doubt: str = ""
    """Why any variable may have another value than it has here."""
    foreground: tuple[Invocation, ...] = ()
    """The last program that may be the application. There are several when paths have been merged."""
    background: tuple[Invocation, ...] = ()

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for name, value in self.variables.items() if name in self.exported}

    def is_on(self, name: str) -> bool:
        return self.environment.get(name, "").lower() in ("1", "true", "yes", "on")

    def assign(self, values: Mapping[str, str], export: bool = False) -> State:
        exported = self.exported.union(values) if export or self.exports_all else self.exported
        return self._replace(variables={**self.variables, **values}, exported=exported)

    def unset(self, names: Iterable[str]) -> State:
        gone = set(names)
        variables = {name: value for name, value in self.variables.items() if name not in gone}
        return self._replace(variables=variables, exported=self.exported - gone)

    def restore(self, values: Mapping[str, str | None]) -> State:
        state = self.unset(name for name, value in values.items() if value is None)
        return state.assign({name: value for name, value in values.items() if value is not None})

    def ended(self, succeeded: bool | None = True, printed: str = "") -> State:
        return self._replace(succeeded=succeeded, stdout=self.stdout + printed)

    def after(self, child: State) -> State:
        """Return this state once a child process has ended. The child's variables and folder end with it."""
        return self._replace(
            succeeded=child.succeeded, stdout=child.stdout, foreground=child.foreground, background=child.background
        )

    def path(self, name: str) -> str:
        path = os.path.join(self.folder, name)
        return UNKNOWN if UNKNOWN in path else os.path.normpath(path)

    def change_folder(self, name: str) -> State:
        folder = self.path(name)
        return self._replace(folder=folder).assign({"OLDPWD": self.folder, "PWD": folder})

    def which(self, name: str, mode: int = os.X_OK) -> str:
        """Return the file that PATH gives for a name, an empty string if there is none, or UNKNOWN."""
        for folder in [""] if "/" in name else self.variables.get("PATH", os.defpath).split(":"):
            path = self.path(os.path.join(folder, name))
            if path == UNKNOWN or (os.path.isfile(path) and os.access(path, mode)):
                return path
        return ""


def distinct(items: Iterable[_T]) -> tuple[_T, ...]:
    """Drop repeated items, which need not be hashable."""
    listed = list(items)
    return tuple(item for index, item in enumerate(listed) if item not in listed[:index])


def merged(states: Iterable[State]) -> list[State]:
    """Drop equal states. If too many are left, join them, so that a long script can't take exponential time."""
    states = list(distinct(states))
    if len(states) <= _MAX_PATHS:
        return states
    groups: dict[object, list[State]] = {}
    for state in states:
        groups.setdefault((state.jump, state.succeeded, state.arguments), []).append(state)
    return [_joined(group) for group in groups.values()]


def _joined(states: list[State]) -> State:
    def shared(values: Iterable[str | None]) -> str:
        (value, *others) = set(values)
        return UNKNOWN if others or value is None else value

    names = {name for state in states for name in state.variables}
    first = states[0]
    return first._replace(
        variables={name: shared(state.variables.get(name) for state in states) for name in names},
        exported=frozenset(name for state in states for name in state.exported),
        folder=shared(state.folder for state in states),
        arrays={
            name: items if all(state.arrays.get(name) == items for state in states) else (UNKNOWN,)
            for source in states
            for name, items in source.arrays.items()
        },
        stdout=shared(state.stdout for state in states),
        doubt=max(state.doubt for state in states),
        foreground=distinct(invocation for state in states for invocation in state.foreground),
        background=distinct(invocation for state in states for invocation in state.background),
    )


class Expander:
    """Expands the parameters, command substitutions and file name patterns in the words of one command.

    `state` is updated by expansions that assign, such as `${NAME:=default}`.
    """

    def __init__(self, state: State, substitute: Callable[[Node, State], tuple[str, bool | None]]) -> None:
        self.state, self._substitute = state, substitute
        self.succeeded: bool | None = True
        """Whether the last command substitution succeeded."""

    def text(self, word: Word) -> str:
        """Expand a word that is not split, such as the value of an assignment."""
        return "".join(text for text, _ in self._pieces(word)).replace(_BETWEEN_ITEMS, " ")

    def pattern(self, word: Word) -> str:
        return "".join(glob.escape(text) if kind == "quoted" else text for text, kind in self._pieces(word))

    def fields(self, word: Word) -> list[str]:
        separators = self.state.variables.get("IFS", " \t\n")
        fields: list[list[tuple[str, bool]]] = [[]]
        for text, kind in self._pieces(word):
            splitting = _BETWEEN_ITEMS + (separators if kind == "expanded" else "")
            for index, piece in enumerate(re.split(f"[{re.escape(splitting)}]", text)):
                fields += [[]] if index else []
                fields[-1] += [(piece, kind == "quoted")] if piece or kind == "quoted" else []
        return [name for field in fields if field for name in self._matching_files(field)]

    def _matching_files(self, field: list[tuple[str, bool]]) -> list[str]:
        text = "".join(piece for piece, _ in field)
        if UNKNOWN in text or not any(re.search(r"[*?]|\[.+\]", piece) for piece, quoted in field if not quoted):
            return [text]
        folder = "" if text.startswith("/") else os.path.join(self.state.folder, "")
        if UNKNOWN in folder:
            return [UNKNOWN]
        pattern = "".join(glob.escape(piece) if quoted else piece for piece, quoted in [(folder, True), *field])
        return [path[len(folder) :] for path in sorted(glob.glob(pattern))] or [text]

    def _pieces(self, word: Word) -> list[tuple[str, str]]:
        """Return each piece's text, and whether it was `quoted`, `expanded` or `plain`."""
        pieces = []
        for index, part in enumerate(word):
            if part.kind == "text" and not part.quoted:
                tilde = r"(?:^|(?<=[=:]))~(?=[/:]|$)" if index == 0 else r"(?<=:)~(?=[/:]|$)"
                pieces.append((re.sub(tilde, lambda _: self.state.variables.get("HOME", "~"), part.text), "plain"))
            elif part.kind == "parameter":
                pieces += self._parameter(part)
            elif part.body:
                printed, self.succeeded = self._substitute(part.body, self.state)
                pieces.append((printed.rstrip("\n"), "quoted" if part.quoted else "expanded"))
            else:
                pieces.append((part.text if part.kind == "text" else UNKNOWN, "quoted"))
        return pieces

    def _parameter(self, part: Part) -> list[tuple[str, str]]:
        value, operator, operand = self._value(part.text, part.subscript), part.operator, sum(part.words, ())
        kind = "quoted" if part.quoted else "expanded"
        missing = value is None or (operator.startswith(":") and not value)
        if operator.endswith(("-", "=", "+")) and value != UNKNOWN:
            if operator.endswith("=") and missing:
                value = self.text(operand)
                self.state = self.state.assign({part.text: value})
            elif missing != operator.endswith("+"):
                pieces = [(text, kind if how == "plain" else how) for text, how in self._pieces(operand)]
                return pieces or [("", kind)]
            elif operator.endswith("+"):
                value = ""
        elif operator.endswith("?"):
            value = UNKNOWN if missing else value  # A deployment has to supply it.
        elif operator == ":" and part.text == "@" and self.text(operand).isdigit():
            value = _BETWEEN_ITEMS.join(self.state.arguments[int(self.text(operand)) :]) or None
        elif operator and value:
            # Quotes around the whole expansion don't make its pattern literal.
            pattern = self.pattern(tuple(piece._replace(quoted=piece.quoted and not part.quoted) for piece in operand))
            value = _edited(value, operator, pattern)
        return [] if value is None and "@" in (part.text, part.subscript) else [(value or "", kind)]

    def _value(self, name: str, subscript: str) -> str | None:
        state = self.state
        if len(name) > 1 and name[0] in "#!":
            value = self._value(name[1:], subscript) or ""
            if UNKNOWN in value:
                return UNKNOWN
            if name[0] == "!":
                return state.variables.get(value)
            return str(len(state.arrays.get(name[1:], ()) if subscript in ("@", "*") else value))
        if name in ("@", "*") or name.isdigit():
            return _items(state.arguments if name.isdigit() else state.arguments[1:], name)
        if name in state.arrays:
            return _items(state.arrays[name], subscript or "0")
        status = {True: "0", False: "1", None: UNKNOWN}[state.succeeded]
        special = {"#": str(len(state.arguments) - 1), "?": status, "$": UNKNOWN, "!": UNKNOWN, "-": "h"}
        return special.get(name, state.variables.get(name))


def _items(items: tuple[str, ...], subscript: str) -> str | None:
    if subscript.isdigit():
        return items[int(subscript)] if int(subscript) < len(items) else None
    if subscript not in ("@", "*"):
        return UNKNOWN
    return (_BETWEEN_ITEMS if subscript == "@" else " ").join(items) if items else None


def _edited(value: str, operator: str, operand: str) -> str:
    """Apply an operator such as the one in `${0%/*}`."""
    if UNKNOWN in value + operand:
        return UNKNOWN
    if operator[0] in "#%":
        cuts = range(len(value) + 1) if operator in ("#", "%%") else range(len(value), -1, -1)
        halves = ((value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut]) for cut in cuts)
        return next((kept for removed, kept in halves if fnmatchcase(removed, operand)), value)
    if operator == ":" and (span := re.fullmatch(r"(\d+)(?::(\d+))?", operand)):
        return value[int(span[1]) :][: int(span[2]) if span[2] else None]
    if operator[0] == "/" and (texts := re.fullmatch(r"([^/*?[#%]+)(?:/([^/]*))?", operand)):
        return value.replace(texts[1], texts[2] or "", -1 if operator == "//" else 1)
    return {",,": value.lower(), "^^": value.upper()}.get(operator, UNKNOWN)
