import pytest

from ortwatch.records.environment import Environment
from ortwatch.records.request import Request
from ortwatch.sweeps.matrix_report import dockerfile_lines
from ortwatch.sweeps.records import Entry
from tests.support.records import a_run


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        ("onnxruntime numpy<2 --python=3.11", "pip install onnxruntime==1.18.1 'numpy<2'"),
        ("onnxruntime==1.18.1 --no-deps", "pip install onnxruntime==1.18.1 --no-deps"),
        (
            "onnxruntime --prerelease=allow",
            "pip install uv && uv pip install --system onnxruntime==1.18.1 --prerelease=allow",
        ),
    ],
)
def test_an_environment_is_pinned_and_installed_by_a_tool_that_knows_its_flags(typed, line):
    run = a_run(environment=Environment("1.18.1", packages={"onnxruntime": "1.18.1"}))
    assert dockerfile_lines(Entry(f"pip:{typed}", Request(target=f"pip:{typed}")), run)[-1] == f"RUN {line}"
