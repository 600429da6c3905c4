"""The state of a shell on one of the paths that a script may take."""

from __future__ import annotations

import os
from typing import Iterable, Mapping, NamedTuple

from .shell_syntax import Node

UNKNOWN = "\0"
"""Stands in a value for text that only running the script would give. No real value can hold this character."""
_MOST_PATHS = 16


class Invocation(NamedTuple):
    """A program that a script would start."""

    words: tuple[str, ...]
    program: str
    """The program's absolute path. It is empty if there is no such program, and may be UNKNOWN."""
    environment: Mapping[str, str]
    folder: str
    doubt: str


class State(NamedTuple):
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
    """The last program that may be the application. Paths that were merged each bring their own."""
    background: tuple[Invocation, ...] = ()

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for name, value in self.variables.items() if name in self.exported}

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


def merged(states: Iterable[State]) -> list[State]:
    """Drop equal states. If too many are left, join them, so that a long script can't take exponential time."""
    distinct: list[State] = []
    for state in states:
        if state not in distinct:
            distinct.append(state)
    if len(distinct) <= _MOST_PATHS:
        return distinct
    groups: dict[object, list[State]] = {}
    for state in distinct:
        groups.setdefault((state.jump, state.succeeded, state.arguments), []).append(state)
    return [_joined(group) for group in groups.values()]


def _joined(states: list[State]) -> State:
    def shared(values: Iterable[str | None]) -> str:
        (value, *others) = set(values)
        return UNKNOWN if others or value is None else value

    def union(invocations: list[Invocation]) -> tuple[Invocation, ...]:
        return tuple(one for index, one in enumerate(invocations) if one not in invocations[:index])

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
        foreground=union([invocation for state in states for invocation in state.foreground]),
        background=union([invocation for state in states for invocation in state.background]),
    )
