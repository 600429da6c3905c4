import pytest

from ortwatch.records.finding import InputError
from ortwatch.records.request import Recipe
from ortwatch.sweeps.matrix_file import fill, read_matrix_file

TARGET = 'target = "pip:onnxruntime=={ort}"\n'
AXES = '[axes]\nort = ["1.22.0"]\n'
BUILD = 'dockerfile = "docker/Dockerfile"\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "docker").mkdir()
    (tmp_path / "docker/Dockerfile").write_text("ARG ORT_VERSION=1\nFROM scratch\narg A \\\r\n  ort=2\n# ARG gone\n")

    def read(text):
        (tmp_path / "matrix.toml").write_text(text)
        return read_matrix_file(str(tmp_path / "matrix.toml"))

    return read


def test_every_combination_is_made_in_order_with_numbers_as_they_were_typed(read):
    file = read('target = "docker:app:{ort}-cu{ cuda }"\n[axes]\nort = [1.20, "1.22.0", 1.20]\ncuda = [11, 12]')
    assert [fill(file.source, each) for each in file.combinations] == [
        "docker:app:1.20-cu11",
        "docker:app:1.20-cu12",
        "docker:app:1.22.0-cu11",
        "docker:app:1.22.0-cu12",
    ]


def test_a_dockerfiles_paths_are_relative_to_the_matrix_file(read, tmp_path):
    dockerfile = str(tmp_path / "docker/Dockerfile")
    assert read(BUILD + AXES).source == Recipe(dockerfile, str(tmp_path / "docker"))
    settings = 'context = "."\nengine = "Podman"\nbuild_flags = "--network=none"\n'
    assert read(BUILD + settings + AXES).source == Recipe(dockerfile, str(tmp_path), "podman", ("--network=none",))


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        (TARGET + "[axis]\nort = [1]", "line 2: unknown key 'axis'", "Did you mean 'axes'?"),
        (TARGET + "ort = [1]", "line 2: unknown key 'ort'", "Write [axes]"),
        (TARGET, "no table of axes", "Write [axes]"),
        (AXES + TARGET, "line 3: 'target' is among the axes", "above [axes]"),
        (AXES, "either 'target' or 'dockerfile'", "at the top"),
        (TARGET + BUILD + AXES, "line 2: it needs either", "one of them"),
        (TARGET + "[axes]\nort = [1.16.3]", "not valid TOML", "quotes"),
        (TARGET + "[axes]\nort = []", "line 3: 'ort' can't be []", "Give it a value"),
        (TARGET + "[axes]\nort = [true]", "line 3: 'ort' can't be True", "quotes"),
        (TARGET + "[axes]\nrot = [1]", "line 1: there is no axis 'ort'", "'rot'"),
        (TARGET + AXES + "cuda = [12]", "line 4: the target doesn't use 'cuda'", "{cuda}"),
        (TARGET + AXES + '"a b" = [12]', "line 4: an axis can't be called", "letters"),
        (TARGET + 'engine = "podman"\n' + AXES, "line 2: 'engine' is only for", "Remove"),
        ('target = ["local"]\n' + AXES, "line 1: 'target' can't be", "one plain text"),
        (TARGET + f"[axes]\nort = {list(range(300))}", "300 combinations", "fewer"),
        (BUILD + "[axes]\nort_version = [1]", "has no ARG ort_version", "Did you mean 'ORT_VERSION'?"),
        (BUILD + "[axes]\ngone = [1]", "line 3", "ORT_VERSION, A, ort"),
        (BUILD + 'engine = "dokcer"\n' + AXES, "line 2: 'engine' can't be", "docker or podman"),
        (BUILD + 'context = "src"\n' + AXES, "line 2: there is no folder", "relative"),
        ('dockerfile = "Dockerfile"\n' + AXES, "can't be read", "relative"),
        ('batches = [1]\n[[models]]\npath = "m.onnx"', "this is a suite", "before the flags"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_its_fix(read, text, message, fix):
    with pytest.raises(InputError) as raised:
        read(text)
    assert message in raised.value.finding.message
    assert fix in raised.value.finding.fix
