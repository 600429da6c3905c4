"""Follow an image's command through its shell scripts to the application, without starting any of them.

The scripts are interpreted here. Where a condition depends on a program's result, both branches are followed, so each
method takes a state and returns the states that may come after it.
"""

from __future__ import annotations

import os
import re
from itertools import dropwhile
from typing import Callable, Iterable, Mapping

from . import application, procfs, programs
from .shell_builtins import BUILTINS, DECLARATIONS, READ_ONLY, evaluate, matches, negated, read_only_output
from .shell_state import UNKNOWN, Expander, Invocation, State, distinct, merged
from .shell_syntax import BadSyntax, Node, Word, literal, parse

SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=")
_MAX_STEPS, _MAX_ITERATIONS, _MAX_DEPTH = 50_000, 40, 16


class _TooLong(Exception):
    pass


def applications(
    command: list[str], environment: Mapping[str, str], folder: str, heartbeat: Callable[[], None]
) -> tuple[list[Invocation], str]:
    """Return each program that may be the command's application, with its environment, and `Shell.install`."""
    start = State(dict(environment), frozenset(environment), folder)
    doubt = ""
    try:
        # A script may refuse to start without a deployment's settings. A second pass ignores its failing exits.
        for stops_on_failure in (True, False):
            shell = Shell(heartbeat, stops_on_failure)
            ends = shell.execute(command, start, replaces=True)
            ends = [end for end in ends if end.succeeded is not False or not stops_on_failure]
            if found := [invocation for end in ends for invocation in (*end.background, *end.foreground)]:
                return found, shell.install
    except (_TooLong, RecursionError):
        doubt = "it is too long to follow"
    return [Invocation((), "", environment, folder, doubt)], shell.install


class Shell:
    """Interprets scripts. `_run` calls the method that is named for a node's kind, such as `_if` or `_pipeline`."""

    def __init__(self, heartbeat: Callable[[], None], stops_on_failure: bool) -> None:
        self._heartbeat, self._stops_on_failure = heartbeat, stops_on_failure
        self._steps = self._depth = self._substitutions = 0
        self.install = ""
        """The first command, on any path so far, that may change ONNX Runtime or NumPy. Files outlive a subshell."""

    def execute(self, words: list[str], state: State, replaces: bool = False) -> list[State]:
        """Follow a program in a new process, or with `replaces` in this one."""
        if not words:
            return [state.ended()]
        name, program = os.path.basename(words[0]), state.which(words[0])
        if name in programs.CONDAS and "hook" in words:
            return [state.ended(True, "conda activate base" if name == "conda" else "")]
        if name in READ_ONLY and self._substitutions:
            return [read_only_output(words, state)]
        self.install = self.install or programs.runtime_install(words) or application.implicit_install(words, state)
        if launched := application.unwrap(words, state):
            ends = self.execute(*launched, replaces)
        elif name in SHELLS:
            ends = self._new_shell(words, state)
        elif not programs.PYTHON.fullmatch(name) and (interpreter := _interpreter_of(program)):
            ends = self.execute([*interpreter, program, *words[1:]], state, replaces)
        else:
            ends = [self._started(words, program, state, replaces)]
        return [state.after(end) for end in ends]

    def _started(self, words: list[str], program: str, state: State, replaces: bool) -> State:
        """Note a program as the application, unless it is a system tool that the script only calls on its way."""
        if not replaces and not program:
            return state.ended(False)
        if not replaces and program != UNKNOWN and programs.is_system_tool(program):
            return state.ended(None, UNKNOWN)
        invocation = Invocation(tuple(words), program, state.environment, state.folder, state.doubt)
        return state._replace(foreground=(invocation,)).ended(None, UNKNOWN)

    def _new_shell(self, words: list[str], parent: State) -> list[State]:
        flags, rest = "", words[1:]
        while rest and rest[0].startswith(("-", "+")):
            word = rest.pop(0)
            flags += {"--login": "l"}.get(word, "" if word.startswith("--") else word)
            rest = rest[1:] if re.fullmatch(r"[-+]\w*[oO]", word) else rest
        arguments = (rest[1:] if "c" in flags else rest) or words[:1]
        variables = {"PWD": parent.folder, **parent.environment, "OSTYPE": "linux-gnu"}
        variables.update(dict.fromkeys(("UID", "EUID"), parent.user_id or str(os.getuid())))
        variables.update(dict.fromkeys(("RANDOM", "SECONDS", "BASH_REMATCH", "PIPESTATUS"), UNKNOWN))
        variables.update({"BASH_VERSION": "5", "BASH": words[0]} if words[0].endswith("bash") else {})
        variables.update({"PS1": "$"} if "i" in flags else {})
        state = parent._replace(variables=variables, arguments=tuple(arguments), exports_all="a" in flags, arrays={})
        states = self._source_each(_startup_files(flags, state), state)
        if not rest:
            return [self._started(words, "", state, True) for state in states]
        if "c" in flags:
            return self._each(states, lambda state: self._script(rest[0], state))
        return self._each(states, lambda state: self._source(rest[0], state))

    def _source_each(self, files: list[str], state: State) -> list[State]:
        states = [state]
        for file in files:
            states = [end for state in states for end in self._source(file, state)]
        return states

    def _source(self, name: str, state: State) -> list[State]:
        path = state.path(name)
        path = path if path != UNKNOWN and os.path.isfile(path) else state.which(name, os.R_OK)
        if path in ("", UNKNOWN):
            what = "a file that a command names" if UNKNOWN in name + path else f"{name}, which is not in the image"
            return [state._replace(doubt=f"it reads {what}").ended(None)]
        outer = {"BASH_SOURCE": state.variables.get("BASH_SOURCE")}
        ends = self._script(procfs.read(path), state.assign({"BASH_SOURCE": name if "/" in name else path}))
        return [_end_jump(end.restore(outer), "return") for end in ends]

    def _script(self, text: str, state: State) -> list[State]:
        states = [state]
        try:
            for command in parse(text):
                states = self._nested(command, states)
                if all(state.jump for state in states):
                    break
        except BadSyntax:
            self.install = self.install or max(programs.runtime_install(line.split()) for line in text.splitlines())
            doubt = "it uses shell syntax that ortwatch can't read"
            return self._each(states, lambda state: [self._started([], UNKNOWN, state._replace(doubt=doubt), True)])
        return states

    def _nested(self, node: Node, states: list[State]) -> list[State]:
        """Follow a script's command or a function's body, either of which may call itself without end."""
        if self._depth >= _MAX_DEPTH:
            return [state._replace(doubt="it calls itself").ended(None) for state in states]
        self._depth += 1
        ends = self._run(node, states)
        self._depth -= 1
        return ends

    def _run(self, node: Node, states: list[State]) -> list[State]:
        self._steps += len(states)
        if self._steps > _MAX_STEPS:
            raise _TooLong
        self._heartbeat()
        return self._each(states, lambda state: getattr(self, f"_{node.kind}")(node, state))

    def _each(self, states: list[State], step: Callable[[State], Iterable[State]]) -> list[State]:
        """Apply a step to each state, except to those that are skipping commands because of a jump."""
        return merged(end for state in states for end in ([state] if state.jump else step(state)))

    def _branches(self, condition: Node, states: list[State]) -> tuple[list[State], list[State]]:
        """Return the states in which the condition holds, and those in which it doesn't."""
        ends = self._run(condition, states)
        holds = [end if end.jump else end.ended(True) for end in ends if end.jump or end.succeeded is not False]
        return holds, [end.ended(False) for end in ends if not end.jump and not end.succeeded]

    def _block(self, node: Node, state: State) -> list[State]:
        states = [state if node.children else state.ended()]
        for child in node.children:
            states = self._run(child, states)
        return states

    def _not(self, node: Node, state: State) -> list[State]:
        return [end if end.jump else end.ended(negated(end.succeeded)) for end in self._block(node, state)]

    def _if(self, node: Node, state: State) -> list[State]:
        holds, fails = self._branches(node.children[0], [state])
        return [*self._run(node.children[1], holds), *self._run(node.children[2], fails)]

    def _while(self, node: Node, state: State) -> list[State]:
        states, ends, seen = [state], [], [state]
        for _ in range(_MAX_ITERATIONS):
            holds, fails = self._branches(node.children[0], states)
            after_body = [_end_jump(end, "continue") for end in self._run(node.children[1], holds)]
            ends += [*(end.ended() for end in fails), *(_end_jump(end, "break") for end in after_body if end.jump)]
            states = [end for end in after_body if not end.jump and end not in seen]
            seen += states
            if not states:
                break
        # A loop that never ends here either restarts the application, or waits for something that a deployment has.
        return [*ends, *states] or [end.ended() for end in seen[1:] or seen]

    def _for(self, node: Node, state: State) -> list[State]:
        expander = Expander(state, self._substitute)
        items = [item for word in node.words for item in expander.fields(word)]
        states = [expander.state.ended()]
        for item in items:
            entered = [state if state.jump else state.assign({node.name: item}) for state in states]
            after_body = [_end_jump(end, "continue") for end in self._run(node.children[0], entered)]
            states = [*after_body, *states] if item == UNKNOWN else after_body
        return [_end_jump(end, "break") for end in states]

    def _case(self, node: Node, state: State) -> list[State]:
        expander, ends = Expander(state, self._substitute), []
        subject = expander.text(node.words[0])
        for branch in node.children:
            results = {matches(subject, expander.pattern(word)) for word in branch.words}
            if results != {False}:
                ends += self._run(branch, [expander.state])
            if True in results:
                return ends
        return [*ends, expander.state.ended()]

    def _test(self, node: Node, state: State) -> list[State]:
        expander = Expander(state, self._substitute)
        words = [
            expander.pattern(word) if literal(before) in ("=", "==", "!=") else expander.text(word)
            for before, word in zip(((), *node.words), node.words)
        ]
        return [expander.state.ended(evaluate(words, state, patterns=True))]

    def _arithmetic(self, node: Node, state: State) -> list[State]:
        counters = (name for name in re.findall(r"[A-Za-z_]\w*", node.name) if re.search(r"\+\+|--|=", node.name))
        return [state.assign(dict.fromkeys(counters, UNKNOWN)).ended(None)]

    def _function(self, node: Node, state: State) -> list[State]:
        return [state._replace(functions={**state.functions, node.name: node.children[0]}).ended()]

    def _subshell(self, node: Node, state: State) -> list[State]:
        return [state.after(end) for end in self._block(node, state)]

    def _silent(self, node: Node, state: State) -> list[State]:
        return [end._replace(stdout=state.stdout) for end in self._block(node, state)]

    def _background(self, node: Node, state: State) -> list[State]:
        ends = self._block(node, state._replace(foreground=()))
        return [state._replace(background=distinct([*end.background, *end.foreground])).ended() for end in ends]

    def _pipeline(self, node: Node, state: State) -> list[State]:
        states = [state._replace(stdout=state.stdin)]
        for child in node.children:
            piped = [state.after(last)._replace(stdin=last.stdout, stdout="") for last in states]
            states = self._run(child, piped)
        return [state.after(end._replace(stdout=state.stdout + end.stdout)) for end in states]

    def _simple(self, node: Node, state: State) -> list[State]:
        expander = Expander(state, self._substitute)
        assigned: dict[str, str | None] = {}
        words: list[str] = []
        for word in node.words:
            assignment = ASSIGNMENT.match(word[0].text) if word[0].kind == "text" and not word[0].quoted else None
            if not assignment or (words and words[0] not in DECLARATIONS):
                # The assignments before a command don't apply to its own words.
                before = expander.state
                expander.state = before.restore(assigned) if assigned else before
                words += expander.fields(word)
                expander.state = before if assigned else expander.state
            elif (value := _assigned_value(assignment, word, expander)) is None:
                continue
            elif words:
                words.append(f"{assignment[1]}={value}")
            else:
                assigned.setdefault(assignment[1], state.variables.get(assignment[1]))
                expander.state = expander.state.assign({assignment[1]: value})
        if not words:
            ends = [expander.state.ended(expander.succeeded)]
        else:
            temporary = frozenset(assigned) - state.exported
            ends = self._command(words, expander.state._replace(exported=expander.state.exported | temporary))
            ends = [end.restore(assigned)._replace(exported=end.exported - temporary) for end in ends]
        return ends if self._substitutions else [end._replace(stdout="") for end in ends]

    def _command(self, words: list[str], state: State) -> list[State]:
        name, rest = words[0], words[1:]
        if os.path.basename(name) in programs.CONDAS and rest[:1] == ["activate"]:
            state, scripts = application.activate_conda(words, state)
            return [end.ended() for end in self._source_each(scripts, state)]
        if name in state.functions and name not in programs.CONDAS:
            return self._call(state.functions[name], rest, state)
        if name in BUILTINS:
            return [BUILTINS[name](words, state)]
        if name in ("command", "builtin") and rest:
            if rest[0] in ("-v", "-V"):
                return [BUILTINS["which"](words, state)]
            return self._command(rest, state) if rest[0] in BUILTINS else self.execute(rest, state)
        if name in (".", "source") and rest:
            if not rest[1:]:
                return self._source(rest[0], state)
            ends = self._source(rest[0], state._replace(arguments=(state.arguments[0], *rest[1:])))
            return [end._replace(arguments=state.arguments) for end in ends]
        if name == "eval":
            return self._eval(" ".join(rest), state)
        if name == "exec":
            while rest and rest[0].startswith("-"):
                rest = rest[2 if rest[0] == "-a" else 1 :]
            return [end._replace(jump="exit" if rest else "") for end in self.execute(rest, state, replaces=True)]
        if name in ("exit", "return", "break", "continue"):
            return [self._jump(name, rest, state)]
        return self.execute(words, state)

    def _jump(self, name: str, rest: list[str], state: State) -> State:
        if rest and name in ("exit", "return"):
            state = state.ended(None if UNKNOWN in rest[0] else rest[0] == "0")
        if name == "exit" and state.succeeded is False and not self._stops_on_failure:
            return state
        return state._replace(jump=name)

    def _eval(self, text: str, state: State) -> list[State]:
        if re.search(rf"(^|[;&|\n]|\bexport)\s*{UNKNOWN}", text):
            return [state._replace(doubt="it evaluates the output of a command").ended(None)]
        return self._script(text, state)

    def _call(self, body: Node, arguments: list[str], state: State) -> list[State]:
        ends = self._nested(body, [state._replace(arguments=(state.arguments[0], *arguments), shadowed={})])
        ends = [_end_jump(end, "return").restore(end.shadowed) for end in ends]
        return [end._replace(arguments=state.arguments, shadowed=state.shadowed) for end in ends]

    def _substitute(self, body: Node, state: State) -> tuple[str, bool | None]:
        self._substitutions += 1
        ends = self._run(body, [state._replace(stdout="")])
        self._substitutions -= 1
        outputs, results = {end.stdout for end in ends}, {end.succeeded for end in ends}
        return outputs.pop() if len(outputs) == 1 else UNKNOWN, results.pop() if len(results) == 1 else None


def _assigned_value(assignment: re.Match[str], word: Word, expander: Expander) -> str | None:
    """Return the value that a word assigns. An array is assigned here, and gives None."""
    name, appends = assignment[1], assignment[2]
    if word[-1].kind == "array":
        items = tuple(item for element in word[-1].words for item in expander.fields(element))
        arrays = expander.state.arrays
        expander.state = expander.state._replace(arrays={**arrays, name: arrays.get(name, ()) * len(appends) + items})
        return None
    return expander.state.variables.get(name, "") * len(appends) + expander.text(word)[assignment.end() :]


def _end_jump(state: State, jump: str) -> State:
    """Stop skipping commands if they were skipped because of this `break`, `continue` or `return`."""
    return state._replace(jump="") if state.jump == jump else state


def _interpreter_of(program: str) -> list[str]:
    """Return the shell or uv that runs a script, with its arguments, or nothing for any other program."""
    words = programs.shebang(program).split() or ["sh"] * program.endswith(".sh")
    return list(dropwhile(lambda word: os.path.basename(word) not in (*SHELLS, "uv"), words))


def _startup_files(flags: str, state: State) -> list[str]:
    def existing(*names: str) -> list[str]:
        return [name for name in names if UNKNOWN not in name and os.path.isfile(name)]

    home, is_bash = state.variables.get("HOME", ""), "BASH" in state.variables
    profiles = [f"{home}/.bash_profile", f"{home}/.bash_login"] * is_bash + [f"{home}/.profile"]
    files = [*existing("/etc/profile"), *existing(*profiles)[:1]] if "l" in flags else []
    if is_bash and "i" in flags:
        return files or existing(f"{home}/.bashrc")
    return files + existing(state.variables.get("BASH_ENV", "")) * is_bash
