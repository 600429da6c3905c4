"""Ranges are listed by the real uv, from a folder of empty wheels."""

import sys
import zipfile

import pytest

from ortwatch.data.tables import load_versions
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.targets.pip import expand_range, with_numpy_1

OLDER = f"3{sys.version_info.minor - 1}"


@pytest.fixture
def releases(tmp_path):
    tags = dict.fromkeys(["1.9.0", "1.10.0", "1.10.1", "1.11.0rc1", "1.11.0", "1.12.0"], "py3-none-any")
    for version, tag in (tags | {"1.8.0": f"cp{OLDER}-cp{OLDER}-any"}).items():
        with zipfile.ZipFile(tmp_path / f"my_ort-{version}-{tag}.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: my-ort\nVersion: {version}\n"
            wheel.writestr(f"my_ort-{version}.dist-info/METADATA", metadata)

    def releases(ends):
        flags = f" --no-index --find-links {tmp_path}"
        targets = expand_range(f"pip:My_Ort[extra]=={ends}{flags}")
        return [target.removeprefix("pip:My_Ort[extra]==").removesuffix(flags) for target in targets]

    return releases


def test_a_range_is_each_release_from_one_end_to_the_other(releases):
    assert releases("1.9..1.10") == ["1.9.0", "1.10.0", "1.10.1"]
    assert releases("latest..1.10.1") == ["1.12.0", "1.11.0", "1.10.1"]


def test_an_end_with_no_wheel_for_this_python_names_a_python_that_has_one(releases):
    with pytest.raises(MeasureError) as raised:
        releases("1.8..1.10")
    assert f"Add --python=3.{OLDER[1:]} to" in raised.value.finding.fix


def test_an_end_that_does_not_exist_is_not_passed_over(releases):
    with pytest.raises(MeasureError, match="couldn't list"):
        releases("1.9..1.21")


@pytest.mark.parametrize("text", ["pip:a==1.9..", "pip:a==..1.9", "pip:a==1..2 b==1..2", "pip:a==1.9...1.10"])
def test_a_misspelt_range_is_refused(text):
    with pytest.raises(InputError, match="not a range"):
        expand_range(text)


@pytest.mark.parametrize("text", ["pip:a==1.9 -r ../r.txt", "python:../a==1..2", "local"])
def test_any_other_target_is_itself(text):
    assert expand_range(text) == [text]


@pytest.mark.parametrize(
    ("text", "added"),
    [
        ("pip:onnxruntime==1.16.3", True),
        ("pip:onnxruntime-gpu[cuda]==1.18.* --python=3.11", True),
        ("pip:onnxruntime==1.19.0", False),
        ("pip:onnxruntime==1.16.3 numpy==2.0.0", False),
        ("pip:onnxruntime onnxruntime-extensions==0.9.0", False),
        ("exec:uv run --with onnxruntime==1.16.3 python", False),
    ],
)
def test_an_old_release_gets_numpy_1_unless_the_target_names_numpy(text, added):
    assert with_numpy_1(text, load_versions()) == text + " numpy<2" * added
