"""Work out which Python an application runs in and with which variables, through launchers such as env and conda."""

from __future__ import annotations

import json
import os
import pwd
import re
import shlex
from pathlib import Path
from typing import Mapping, NamedTuple

from . import procfs, programs
from .libraries import expand
from .shell_state import UNKNOWN, Invocation, State

PACKAGES = ("onnxruntime", "numpy")
_PATH_LISTS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_PROCESS_MANAGERS = ("supervisord", "honcho", "circusd")
_IMPORT_FROM_WORKING_FOLDER = ("uvicorn", "gunicorn", "hypercorn", "daphne", "granian", "celery", "flask", "fastapi")
_FOLDER_OPTIONS = ("--app-dir", "--chdir", "--workdir", "--pythonpath")
USES_SYS_PATH = re.compile(r"(?m)^[^#\n]*(sys\.(meta_)?path\b|from sys import .*\bpath\b|addsitedir|PYTHONPATH)")

_TRANSPARENT = re.compile(
    r"tini(-static)?(-\w+)?|dumb-init|docker-init|catatonit|nvidia_entrypoint\.sh|nohup|setsid|nice|ionice|chrt|time"
    r"|timeout|stdbuf|taskset|numactl|setpriv|xvfb-run|dockerize|wait-for(-it)?(\.sh)?|ddtrace-run|newrelic-admin"
    r"|opentelemetry-instrument"
)
_RUN_OPTIONS = (
    *("--name", "-p", "--prefix", "-r", "--root-prefix", "--cwd", "-e", "--environment", "--manifest-path"),
    *("--python", "--project", "--directory", "-C", "--env-file", "--extra", "--group", "--package", "--no-group"),
    *("--only-group", "--no-extra", "--cache-dir", "--config-file", "--link-mode", "--index", "--with", "-w"),
)
_UV_INSTALLS = re.compile(r"--with.*|--isolated|--upgrade.*|-[qvn]*[wUP].*")
_NOT_FOR_UV_SYNC = re.compile(r"run|--|-[qnms]+|--(module|script|quiet|locked|no-env-file|env-file.*)")
_CONDA_ROOTS = ("/opt/*conda*", "/opt/*forge*", "/*conda*", "~/*conda*", "~/*forge*", "~/micromamba", "~/.conda")


class Application(NamedTuple):
    program: str
    python: str | None
    variables: dict[str, str]
    """The whole environment. Where the script's value is unknown, the container's value stands in."""
    unknown: tuple[str, ...]
    """The variables whose values are unknown, in whole or in part."""
    doubt: str
    """Why it may use another runtime than these variables lead to. Empty if there is no such reason."""
    code: list[str]
    """The files and folders that hold its own Python modules."""


def describe(invocation: Invocation, container: Mapping[str, str]) -> Application:
    """Return an application's Python, and the variables with which a measuring process imports what it would."""
    environment, program, doubt = dict(invocation.environment), invocation.program, invocation.doubt
    state = State(environment, frozenset(), invocation.folder)
    python, words = _python_command(invocation, state)
    code = []
    if python:
        flags, rest = _python_flags(words)
        folders = _import_folders(flags, rest, state)
        if set(flags) & set("IE"):
            environment = {name: value for name, value in environment.items() if not name.startswith("PYTHON")}
        if set(flags) & set("Is"):
            environment["PYTHONNOUSERSITE"] = "1"
        if UNKNOWN in folders:
            doubt = doubt or "the application's folder comes from a command"
        if flags.endswith("c") and USES_SYS_PATH.search("".join(rest[:1])):
            doubt = doubt or "the code after -c uses sys.path"
        code = _own_code(python, rest, folders, state)
        # A measuring process has no script, so a folder that Python would search first goes on PYTHONPATH.
        if shadowing := [folder for folder in folders if _has_package(folder)]:
            environment["PYTHONPATH"] = ":".join(filter(None, [*shadowing, environment.get("PYTHONPATH")]))
    if UNKNOWN in (program, python):
        program, python, doubt = "", None, doubt or "the program that it starts depends on a command"
    if invocation.folder != os.getcwd():
        environment.update(_absolute_paths(environment, state))
    unknown = tuple(name for name, value in sorted(environment.items()) if UNKNOWN in value)
    for name in unknown:
        entries = environment.pop(name).split(":") if name in (*_PATH_LISTS, "LD_PRELOAD") else [environment.pop(name)]
        if known := ":".join(entry for entry in entries if UNKNOWN not in entry) or container.get(name):
            environment[name] = known
    return Application(program, python, environment, unknown, doubt, code)


def _python_command(invocation: Invocation, state: State) -> tuple[str | None, list[str]]:
    """Return the Python that runs a program, directly or through its `#!` line, and that Python's arguments."""
    program, arguments = invocation.program, list(invocation.words[1:])
    if program in ("", UNKNOWN) or os.path.basename(program) in _PROCESS_MANAGERS:
        return None, []
    words = [*programs.shebang(program).split(), program]
    for index, word in enumerate(words):
        if programs.PYTHON.fullmatch(os.path.basename(word)):
            return state.which(word) or None, [*words[index + 1 :], *arguments]
    return None, []


def _python_flags(arguments: list[str]) -> tuple[str, list[str]]:
    """Split Python's arguments into its one-letter flags and the rest, which starts with the script or module."""
    flags, rest = "", list(arguments)
    while rest and not flags.endswith(("m", "c")) and (option := re.match(r"-([A-Za-z]*?)([mcWX]|$)(.*)", rest[0])):
        flags, rest = flags + option[1] + option[2], rest[2 if option[2] in ("W", "X") and not option[3] else 1 :]
    return flags, rest


def _own_code(python: str, rest: list[str], folders: list[str], state: State) -> list[str]:
    """Return the application's script and folders, and the installed packages that its command names."""
    script = state.path(rest[0]) if rest else ""
    # The command of an installed package is a script that ends by calling one of the package's functions.
    source = procfs.read(script) if programs.shebang(script) else ""
    names = {name for name, _ in re.findall(r"(?ms)^from (\w+)[\w.]* import (\w+)$.*exit\(\2[\w.]*\(\)\)\Z", source)}
    names = names.union(re.findall(r"(?m)^\w+", "\n".join(rest))).difference(_IMPORT_FROM_WORKING_FOLDER, PACKAGES)
    sites = expand(f"{Path(python).parent.parent}/{lib}/python3*/*-packages" for lib in ("lib", "local/lib"))
    installed = [f"{site}/{name}{end}" for site in sites for name in sorted(names) for end in ("", ".py")]
    around = {state.folder, *map(state.path, state.variables.get("PYTHONPATH", "").split(":"))} - {"/"}
    return [path for path in dict.fromkeys([script, *folders, *sorted(around), *installed]) if UNKNOWN not in path]


def _import_folders(flags: str, rest: list[str], state: State) -> list[str]:
    """Return the folders that come before PYTHONPATH when the application imports."""
    script = state.path(rest[0]) if rest and not flags.endswith(("m", "c")) else state.path(".")
    if script != UNKNOWN and not os.path.isdir(script):
        script = os.path.dirname(os.path.realpath(script))
    folders = [] if set(flags) & set("IP") or state.variables.get("PYTHONSAFEPATH") else [script]
    if rest and os.path.basename(rest[0]) in _IMPORT_FROM_WORKING_FOLDER:
        words = [half for word in rest for half in word.split("=", 1)]
        given = [value for name, value in zip(words, words[1:]) if name in _FOLDER_OPTIONS]
        folders = [*(state.path(name) for name in ",".join([*given, "."]).split(",")), *folders]
    return list(dict.fromkeys(folders))


def _has_package(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{name}{end}") for name in PACKAGES for end in ("/__init__.py", ".py"))


def _absolute_paths(environment: Mapping[str, str], state: State) -> dict[str, str]:
    """Return the variables that hold paths, with relative ones resolved in the application's folder."""
    # The measuring processes stay in the image's working folder, to which the paths of models are relative.
    paths = {name: environment[name].split(":") for name in _PATH_LISTS if environment.get(name)}
    paths.update({name: [environment[name]] for name in ("LD_PRELOAD", "ORT_DYLIB_PATH") if name in environment})
    return {
        name: ":".join(
            entry if entry.startswith("/") or (name not in _PATH_LISTS and "/" not in entry) else state.path(entry)
            for entry in entries
        )
        for name, entries in paths.items()
    }


def unwrap(words: list[str], state: State) -> tuple[list[str], State] | None:
    """Return the command that a launcher starts and the state that it gives it, or None for any other program."""
    name = os.path.basename(words[0])
    if name == "env":
        return _env(words[1:], state)
    if name in ("gosu", "su-exec", "s6-setuidgid") and words[2:]:
        return words[2:], _as_user(words[1], state)
    if name in ("su", "runuser", "sudo"):
        return _su(name, words[1:], state)
    if name in (*programs.CONDAS, *programs.PROJECT_MANAGERS) and "run" in words:
        options, command, state = _run_options(words, state)
        if name in programs.CONDAS:
            environment = _first(options, "-n", "--name", "-p", "--prefix") or state.variables.get("CONDA_PREFIX")
            script = shlex.join([words[0], "activate", environment or "base"]) + '; exec "$@"'
            return ["sh", "-c", script, "sh", *command], state
        return _in_project(name, options, command, state)
    if _TRANSPARENT.fullmatch(name):
        rest = words[words.index("--") + 1 :] if "--" in words[:6] else words[1:]
        found = [state.which(word) for word in rest]
        starts = [index for index, path in enumerate(found) if path not in ("", UNKNOWN)]
        return rest[starts[0] if starts else found.index(UNKNOWN) if UNKNOWN in found else len(rest) :], state
    return None


def implicit_install(words: list[str], state: State) -> str:
    """Describe a launcher that may install another ONNX Runtime or NumPy on its way, or return an empty string."""
    name = os.path.basename(words[0])
    if name not in ("uv", "pixi", "hatch", "pipx") or "run" not in words:
        return "`uvx`" if name == "uvx" else ""
    options, command, inside = _run_options(words, state)
    if name != "uv":
        as_built = {"--as-is", "--no-install"} & set(options) or (name == "pixi" and state.is_on("PIXI_NO_INSTALL"))
        return "" if as_built else f"`{name} run`" + " without --as-is" * (name == "pixi")
    target = "".join(command[:1])
    if any(map(_UV_INSTALLS.fullmatch, options)) or state.is_on("UV_ISOLATED") or target == "tool" or "://" in target:
        return "`uv run` with packages to add or upgrade, or in a new environment"
    if os.path.isfile(inside.path(target)) and "# /// script" in procfs.read(inside.path(target)):
        return "`uv run` on a script with inline metadata, which gets an environment of its own"
    if "--no-sync" in options or state.is_on("UV_NO_SYNC") or not _is_uv_project(options, inside):
        return ""
    pairs = zip(words, words[1 : len(words) - len(command)])
    flags = [word for before, word in pairs if before != "--env-file" and not _NOT_FOR_UV_SYNC.fullmatch(word)]
    change = programs.uv_sync_change(state.which(words[0]), flags, state)
    return change and f"`uv run` without --no-sync, and {change}"


def activate_conda(words: list[str], state: State) -> tuple[State, list[str]]:
    """Return the state after `conda activate`, and the environment's own scripts, which conda then sources."""
    name = next((word for word in words[2:] if not word.startswith("-")), "base")
    prefix = state.path(name) if "/" in name or UNKNOWN in name else _conda_prefix(words[0], name, state)
    state = _activated(prefix, state).assign({"CONDA_PREFIX": prefix, "CONDA_DEFAULT_ENV": name}, export=True)
    if prefix == UNKNOWN:
        return state, []
    try:
        configured = json.loads(procfs.read(f"{prefix}/conda-meta/state"))["env_vars"]
    except (ValueError, KeyError):
        configured = {}
    return state.assign(configured, export=True), sorted(map(str, Path(prefix).glob("etc/conda/activate.d/*.sh")))


def _conda_prefix(conda: str, name: str, state: State) -> str:
    programs = [state.variables.get("CONDA_EXE", ""), state.which(conda)]
    roots = [state.variables.get("MAMBA_ROOT_PREFIX", ""), *(re.sub("/[^/]*/[^/]*$", "", path) for path in programs)]
    for root in filter(None, [*roots, *expand(_CONDA_ROOTS)]):
        prefix = root if name == "base" else f"{root}/envs/{name}"
        if UNKNOWN not in prefix and os.path.isdir(f"{prefix}/conda-meta"):
            return prefix
    return UNKNOWN


def _activated(prefix: str, state: State) -> State:
    return state.assign({"PATH": f"{prefix}/bin:{state.variables.get('PATH', os.defpath)}"}, export=True)


def _run_options(words: list[str], state: State) -> tuple[dict[str, str], list[str], State]:
    """Split `uv run` or a similar command into its options, the command that it starts, and that command's state."""
    before, after = words[1 : words.index("run")], words[words.index("run") + 1 :]
    is_uv = os.path.basename(words[0]) == "uv"
    options, command = _options([*before, *after], _RUN_OPTIONS if is_uv else (*_RUN_OPTIONS, "-n"))
    folder = _first(options, "--directory", "-C", "--cwd") or (is_uv and state.environment.get("UV_WORKING_DIR"))
    return options, command, state.change_folder(folder or ".")


def _project_folders(options: dict[str, str], state: State) -> list[Path]:
    folder = Path(state.path(options.get("--project") or state.environment.get("UV_PROJECT", ".")))
    return [folder, *folder.parents]


def _is_uv_project(options: dict[str, str], state: State) -> bool:
    files = [str(folder / "pyproject.toml") for folder in _project_folders(options, state)]
    file = next((file for file in files if UNKNOWN in file or os.path.isfile(file)), "")
    is_off = "--no-project" in options or state.is_on("UV_NO_PROJECT")
    return bool(file) and not is_off and not re.search(r"(?m)^managed *= *false", procfs.read(file))


def _in_project(runner: str, options: dict[str, str], command: list[str], state: State) -> tuple[list[str], State]:
    """Follow `uv run` or a similar command into its project's environment."""
    name = state.variables.get("UV_PROJECT_ENVIRONMENT", ".venv") if runner == "uv" else ".venv"
    name = f".pixi/envs/{_first(options, '-e', '--environment') or 'default'}" if runner == "pixi" else name
    local = [str(folder / name) for folder in _project_folders(options, state)]
    active = [state.variables.get("VIRTUAL_ENV", "")]
    local_first = runner == "pixi" or (runner == "uv" and "--active" not in options and _is_uv_project(options, state))
    prefixes = [*local, *active] if local_first else [*active, *local]
    prefix = next((path for path in prefixes if path and (UNKNOWN in path or os.path.isdir(f"{path}/bin"))), UNKNOWN)
    if _first(options, "--env-file", "--python", "-p") or state.environment.get("UV_ENV_FILE"):
        state = state._replace(doubt=f"`{runner} run` is told to change its environment")
    if "-m" in options or "--module" in options:
        command = ["python", "-m", *command]
    elif "-s" in options or "--script" in options or "".join(command[:1]).endswith(".py"):
        command = ["python", *command]
    return command, _activated(prefix, state)


def _env(words: list[str], state: State) -> tuple[list[str], State]:
    while words and (words[0].startswith("-") or "=" in words[0]):
        word, words = words[0], words[1:]
        if word in ("-u", "--unset", "-C", "--chdir") and words:
            word, words = f"{word}={words[0]}", words[1:]
        name, _, value = word.partition("=")
        if name in ("-", "-i", "--ignore-environment"):
            state = state.unset(state.variables)
        elif name in ("-u", "--unset"):
            state = state.unset([value])
        elif name in ("-C", "--chdir"):
            state = state.change_folder(value)
        elif name == "-S":
            words = " ".join(words[:1]).split() + words[1:]
        elif not name.startswith("-"):
            state = state.assign({name: value}, export=True)
    return words, state


def _su(name: str, words: list[str], state: State) -> tuple[list[str], State]:
    with_values = ("-c", "--command", "-s", "--shell", "-u", "--user", "-g", "--group")
    options, command = _options(words, with_values)
    user = _first(options, "-u", "--user")
    if not user and name != "sudo" and command:
        user, (later, command) = command[0], _options(command[1:], with_values)
        options.update(later)
    if name == "sudo" or {"-", "-l", "--login"} & set(options):
        state = state._replace(doubt=f"{name} resets the environment")
    script = _first(options, "-c", "--command")
    return _env(["sh", "-c", script] if script else command, _as_user(user or "root", state))


def _as_user(user: str, state: State) -> State:
    """Change HOME as gosu does, because Python looks for the user's packages there."""
    name = user.partition(":")[0]
    for entry in pwd.getpwall():
        if name in (entry.pw_name, str(entry.pw_uid)):
            return state._replace(user_id=str(entry.pw_uid)).assign({"HOME": entry.pw_dir}, export=True)
    return state._replace(user_id=name if name.isdigit() else "65534")


def _options(words: list[str], with_values: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """Split a command line into its leading options and the rest."""
    options, rest = {}, list(words)
    while rest and rest[0].startswith("-"):
        name, equals, value = rest.pop(0).partition("=")
        if name == "--":
            break
        options[name] = rest.pop(0) if name in with_values and not equals and rest else value
    return options, rest


def _first(options: dict[str, str], *names: str) -> str:
    return next((options[name] for name in names if name in options), "")
