"""Find the arguments of an `exec:` command that aren't known to be harmless. Any of them may be a password."""

import re
from collections.abc import Iterator

HARMLESS_VALUE = (
    r"(?i:-?\d{1,3}|v?\d{1,4}(?:\.\d{1,4}){1,3}(?:[+.-]?[a-z]{1,4}\d{0,4})?|true|false|yes|no|on|off|none|all"
    r"|\$\w+|\$\{\w+\}|[\w./-]+\.onnx)"
)
_HARMLESS_WORD = re.compile(
    rf"""
    {HARMLESS_VALUE} | .*\*\*\*.* | [A-Za-z_]\w*=[^=].*  # A variable's value has been judged by its name.
    | -[A-Za-z]{{1,3}} | [\d&|<>]{{0,3}}[&|<>]\d? | \$@ | [.:]
    | (?:\d?>|~|\.\.?|\$\w+)?/[\w./-]* | [\w./-]+\.(?:sh|py|sif|simg) | [\w./-]*\bpython[\d.]*
    | env | exec | source | cd | export | set | echo | exit | nice | nohup | timeout | sshpass | (?:ba|da|z)?sh
    """,
    re.VERBOSE,
)
_ENGINE = 2, "-e -u -v -w --env --user --volume --workdir --gpus --device --network --name --platform --entrypoint"
_LAUNCHERS = {
    "ssh": (1, "-F -i -J -l -o -p"),
    "srun": (0, "-A -C -p -t -w --account --constraint --gres --jobid --nodelist --partition --time"),
    "sudo": (0, "-u"),
    "taskset": (1, ""),
    **dict.fromkeys(["docker", "podman", "nerdctl"], _ENGINE),
    **dict.fromkeys(["kubectl", "oc"], (2, "-c -n --container --context --namespace")),
    **dict.fromkeys(["apptainer", "singularity"], (2, "-B --bind --env")),
    **dict.fromkeys(["conda", "mamba", "micromamba"], (1, "-n -p --name --prefix")),
    **dict.fromkeys(["uv", "poetry", "pixi"], (1, "--extra --group --project --python --with")),
}
"""How many names each program takes before the command that it starts, and its flags whose values are harmless."""
# Quotes only part words, so that the script of `sh -c` is read like the rest.
_WORD = re.compile(r"""(?:='[^']*+'|="[^"]*+"|[^\s'";]|;(?=[^\s'"]))++""")


def unknown_arguments(target: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each such argument, in a target whose variables and credentials are hidden."""
    names, flags, previous = 0, list[str](), ""
    for match in _WORD.finditer(target, len("exec:")) if target.startswith("exec:") else ():
        word, start = match.group(), match.start()
        if previous in flags:
            is_known = True
        elif flag := re.match(r"--[\w-]*+=?|-\w?", word):
            value, start = word[flag.end() :], start + flag.end()
            is_known = flag[0].rstrip("=") in flags or not value or bool(_HARMLESS_WORD.fullmatch(value))
        elif names:
            is_known, names = True, names - 1
        else:
            names, listed = _LAUNCHERS.get(word.rpartition("/")[2], (0, ""))
            is_known, flags = not previous or word in _LAUNCHERS, listed.split()
        if not is_known and not _HARMLESS_WORD.fullmatch(word):
            yield start, match.end()
        previous = word
