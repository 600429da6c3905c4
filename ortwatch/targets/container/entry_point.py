"""Split an image's entry point into the wrappers that set up its environment, and the application."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from posixpath import basename

from ortwatch.agent.programs import CONDAS, PYTHON
from ortwatch.agent.shell import ASSIGNMENT, SHELLS
from ortwatch.agent.shell_builtins import BUILTINS, READ_ONLY
from ortwatch.agent.shell_syntax import BadSyntax, Node, parse

_INITS = re.compile(r"tini(-static)?(-\w+)?|dumb-init|docker-init|catatonit")
_CONDA_VALUES = ("-n", "--name", "-p", "--prefix", "-r", "--root-prefix", "--cwd")
_SETUP_COMMANDS = {*BUILTINS, *READ_ONLY, "command", "eval", "exit", "return", "break", "continue"}
_ENVIRONMENT_FILE = re.compile(r"activate|env|vars|setup|conda|profile|bashrc")
_EXEC_ARGUMENTS = re.compile(r"""exec\s+(--\s+)?"\$(@|\{@\})"\s*;?\s*(#.*)?""")


@dataclass(frozen=True)
class EntryPoint:
    kept: list[str]
    """The words to run in front of the agent's command."""
    dropped: list[str]
    decision: str
    """A description that is stored with the run. It names only programs, since their arguments may be secret."""


def decide(words: list[str], read: Callable[[str], str], keep_all: bool = False) -> EntryPoint:
    """Keep the leading wrappers. `read` returns the text of a script in the image."""
    if words and keep_all:
        return EntryPoint(words, [], "kept: --keep-entry-point")
    kept: list[str] = []
    reasons = []
    while words and (wrapper := _wrapper(words, read)):
        length, extra, reason = wrapper
        kept, words = [*kept, *words[:length], *extra], words[length:]
        reasons.append(reason)
    parts = [reasons and f"kept: {', '.join(reasons)}", words and f"overridden: {words[0]} may be the application"]
    return EntryPoint(kept, words, "; ".join(part for part in parts if part) or "none")


def _wrapper(words: list[str], read: Callable[[str], str]) -> tuple[int, list[str], str] | None:
    """If the words start with a wrapper, return its length, the words to add after it, and why it is kept."""
    program, known = basename(words[0]), f"{words[0]} is a known wrapper"
    if program == "nvidia_entrypoint.sh":
        return 1, [], known
    if _INITS.fullmatch(program):
        length = _after_flags(words, 1, ("-p", "-e", "-r", "--rewrite"))
        return length, [] if words[length - 1] == "--" else ["--"], known
    if program in CONDAS and words[1:2] == ["run"]:
        length = _after_flags(words, 2, _CONDA_VALUES)
        # Without this flag, conda gives its command no stdin.
        return length, ["--no-capture-output"] if program == "conda" and words[length - 1] != "--" else [], known
    if program == "env" and not "".join(words[1:2]).startswith("-"):
        return 1 + len(list(takewhile(ASSIGNMENT.match, words[1:]))), [], known
    if PYTHON.fullmatch(program):
        return None
    script = _after_flags(words, 1, ("-o",)) if program in SHELLS else 0
    inline = any(re.fullmatch(r"-[a-z]*c[a-z]*", flag) for flag in words[1:script])
    if script < len(words) and not inline and _is_wrapper(read(words[script])):
        return script + 1, [], f'{words[script]} ends in exec "$@"'
    return None


def _after_flags(words: list[str], index: int, with_values: tuple[str, ...]) -> int:
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in with_values else 1
        if words[index - 1 : index] == ["--"]:
            break
    return min(index, len(words))


def _is_wrapper(script: str) -> bool:
    """Return whether a script may be run. One that waits, migrates or starts anything is only read, by the agent."""
    try:
        return _ends_in_exec(script) and all(_only_sets_up(command) for command in parse(script))
    except (BadSyntax, RecursionError):
        return False


def _only_sets_up(node: Node, in_substitution: bool = False) -> bool:
    parts = [part for word in node.words for part in word]
    for part in parts:
        parts += [inner for word in part.words for inner in word]
    texts = ["".join(part.text if part.kind == "text" else f"${part.text}" for part in word) for word in node.words]
    name, *rest = list(dropwhile(ASSIGNMENT.match, texts if node.kind == "simple" else [])) or [":"]
    harmless = (
        name in _SETUP_COMMANDS
        or (name == "exec" and rest in ([], ["$@"], ["--", "$@"]))
        or (name in (".", "source") and bool(_ENVIRONMENT_FILE.search(basename("".join(rest[:1])))))
        or (basename(name) in CONDAS and bool({"activate", "hook"} & set(rest)))
        or (in_substitution and bool(PYTHON.fullmatch(basename(name))) and rest[:1] == ["-c"])
    )
    return (
        harmless
        and node.kind != "while"
        and all(_only_sets_up(child, in_substitution) for child in node.children)
        and all(_only_sets_up(part.body, True) for part in parts if part.body)
    )


def _ends_in_exec(script: str) -> bool:
    lines = [line for line in map(str.strip, script.splitlines()) if line and not line.startswith("#")]
    return bool(lines and _EXEC_ARGUMENTS.fullmatch(re.split(r"(?:;|&&)\s*(?=exec\s)", lines[-1])[-1]))
