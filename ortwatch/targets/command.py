"""`exec:COMMAND`: any command that gives a Python."""

import re
import shlex

from ortwatch.records.progress import Progress
from ortwatch.targets import boot, words
from ortwatch.targets.agent import Agent
from ortwatch.targets.connection import Connection
from ortwatch.targets.search import agent_for
from ortwatch.targets.target import Target

_TAKES_A_SCRIPT = re.compile(r"-[a-z]*c|--command|--run")


class CommandTarget(Target):
    def __init__(self, text: str, command: str) -> None:
        super().__init__(text)
        self._command = _with_arguments(words.split(command))

    def start(self, progress: Progress) -> Agent:
        return agent_for(Connection(self.name, self._command), None)


def _with_arguments(command: list[str]) -> list[str]:
    """Words after `sh -c SCRIPT` don't reach the script's last command, so there they go inside the script."""
    if _ends_in_script(command) or _ends_in_script(_inner(command[-1])):
        return [*command[:-1], _script_with_arguments(command[-1])]
    return [*command, *boot.ARGUMENTS]


def _script_with_arguments(script: str) -> str:
    """Only the end is touched, so that the script's own quotes and variables keep their meaning."""
    script = script.rstrip("; \n")
    if _ends_in_script(inner := _inner(script)):
        # Quoted text that follows a word without a space is part of that word, and so of the inner script.
        return script + shlex.quote(_script_with_arguments(inner[-1]).removeprefix(inner[-1].rstrip("; \n")))
    return " ".join([script, *boot.ARGUMENTS])


def _ends_in_script(command: list[str]) -> bool:
    return len(command) > 2 and bool(_TAKES_A_SCRIPT.fullmatch(command[-2]))


def _inner(script: str) -> list[str]:
    try:
        return shlex.split(script)
    except ValueError:
        return []
