"""Tells the wrappers in an image's entry point, which set up its environment, from the application."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from posixpath import basename

from ortwatch.agent.programs import PYTHON
from ortwatch.targets.engine_args import value_of

_INITS = re.compile(r"tini(-static)?(-\w+)?|dumb-init|docker-init|catatonit")
_CONDAS = ("conda", "mamba", "micromamba")
_CONDA_VALUES = ("-n", "--name", "-p", "--prefix", "-r", "--root-prefix", "--cwd")
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_PASSES_ON = re.compile(r"""exec\s+(--\s+)?"\$(@|\{@\})"\s*;?\s*(#.*)?""")


@dataclass(frozen=True)
class EntryPoint:
    kept: list[str]
    """The words to put before our command."""
    dropped: list[str]
    decision: str
    """For the record. It names programs only, since their arguments may be secret."""


def choose(words: list[str], engine_args: Sequence[str], keep: bool, end_of: Callable[[str], str]) -> EntryPoint:
    """What the user's flags say, and else what `decide` does."""
    if (given := value_of(engine_args, "--entrypoint")) is not None:
        return EntryPoint([given] if given else [], words, "overridden: --entrypoint was passed to the engine")
    if words and keep:
        return EntryPoint(words, [], "kept: --keep-entry-point")
    return decide(words, end_of)


def decide(words: list[str], end_of: Callable[[str], str]) -> EntryPoint:
    """`end_of` reads the end of a file in the image."""
    kept: list[str] = []
    reasons = []
    while words and (wrapper := _wrapper(words, end_of)):
        length, extra, reason = wrapper
        kept, words = [*kept, *words[:length], *extra], words[length:]
        reasons.append(reason)
    parts = [reasons and f"kept: {', '.join(reasons)}", words and f"overridden: {words[0]} may be the application"]
    return EntryPoint(kept, words, "; ".join(part for part in parts if part) or "none")


def _wrapper(words: list[str], end_of: Callable[[str], str]) -> tuple[int, list[str], str] | None:
    """How many of the words are one wrapper, what it needs after them, and why it is kept."""
    program, known = basename(words[0]), f"{words[0]} is a known wrapper"
    if program == "nvidia_entrypoint.sh":
        return 1, [], known
    if _INITS.fullmatch(program):
        length = _after_flags(words, 1, ("-p", "-e", "-r", "--rewrite"))
        return length, [] if words[length - 1] == "--" else ["--"], known
    if program in _CONDAS and words[1:2] == ["run"]:
        length = _after_flags(words, 2, _CONDA_VALUES)
        # Without this flag, conda gives its command no stdin.
        return length, ["--no-capture-output"] if program == "conda" and words[length - 1] != "--" else [], known
    if program == "env":
        return 1 + len(list(takewhile(lambda word: re.match(r"\w+=", word), words[1:]))), [], known
    if PYTHON.fullmatch(program):
        return None
    script = _after_flags(words, 1, ("-o",)) if program in _SHELLS else 0
    inline = any(re.fullmatch(r"-[a-z]*c[a-z]*", flag) for flag in words[1:script])
    if script < len(words) and not inline and _passes_on(end_of(words[script])):
        return script + 1, [], f'{words[script]} ends in exec "$@"'
    return None


def _after_flags(words: list[str], index: int, with_values: tuple[str, ...]) -> int:
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in with_values else 1
        if words[index - 1 : index] == ["--"]:
            break
    return min(index, len(words))


def _passes_on(script: str) -> bool:
    lines = [line for line in map(str.strip, script.splitlines()) if line and not line.startswith("#")]
    return bool(lines and _PASSES_ON.fullmatch(re.split(r"(?:;|&&)\s*(?=exec\s)", lines[-1])[-1]))
