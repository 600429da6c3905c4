"""`exec:` takes any command that gives a Python."""

import shlex

import pytest

from ortwatch.records.finding import MeasureError
from tests.support.runtimes import NEWEST, make_environment

# As ssh does, it joins its arguments and hands them to a shell.
SSH = """sh -c 'exec sh -c "$*"' ssh"""


@pytest.mark.parametrize(
    "command",
    [
        "PYTHON",
        "env A=1 PYTHON",
        f"{SSH} PYTHON",
        f"{SSH} 'cd / && PYTHON'",
        f"""{SSH} "bash -c 'cd / && PYTHON'" """,
        "sh -c 'echo Welcome; PYTHON;'",
        """bash -ec 'P=PYTHON; exec "$P"'""",
        """sh -c 'exec PYTHON "$@"' sh""",
        "sh -c " + shlex.quote("sh -c " + shlex.quote("sh -c PYTHON")),
    ],
)
def test_any_number_of_shells_may_lie_between(start, cpu_python, command):
    assert start("exec:" + command.replace("PYTHON", str(cpu_python))).environment.onnxruntime == NEWEST


def test_a_python_without_the_package_drives_the_library(start, portable_python, new_library):
    command = f"env PYTHONHOME=/nowhere ORT_DYLIB_PATH={new_library} {portable_python}/bin/python3 -I"
    environment = start(f"exec:{command}").environment
    assert (environment.onnxruntime, environment.python) == (NEWEST, None)


def test_the_package_of_the_python_given_outranks_a_library(start, python38, new_library):
    assert start(f"exec:env ORT_DYLIB_PATH={new_library} {python38}").environment.onnxruntime == "1.19.2"


def test_no_other_python_stands_in_for_the_one_given(start, cpu_python):
    with pytest.raises(MeasureError, match="No ONNX Runtime was found"):
        start(f"exec:env PATH={cpu_python.parent} {make_environment()}")


@pytest.mark.parametrize("command", ["API_KEY=hunter2 python3", "sh -c 'echo --password hunter2 >&2; false'"])
def test_a_command_that_fails_is_shown_without_its_secrets(start, command):
    with pytest.raises(MeasureError) as raised:
        start(f"exec:{command}")
    assert "***" in repr(raised.value.finding)
    assert "hunter2" not in repr(raised.value.finding)
