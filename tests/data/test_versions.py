"""The version tables, against the wheels that they describe."""

from dataclasses import replace

import pytest
from uv import find_uv_bin

from ortwatch.agent import elf
from ortwatch.data.tables import load_versions
from ortwatch.doctor.subject import best_fit
from tests.support.cache import output_of
from tests.support.runtimes import make_environment, require_linux_x86

VERSIONS = load_versions()
QUICK = "1.22.0"  # Other tests download it anyway.


def rows(*quick):
    return [
        pytest.param(row, id=row.release, marks=[] if row.release in quick else [pytest.mark.full])
        for row in VERSIONS.onnxruntime
    ]


@pytest.mark.parametrize("row", rows(QUICK))
def test_a_row_says_what_its_wheel_holds(row):
    require_linux_x86()
    environment = make_environment(f"onnxruntime-gpu=={row.release}").parents[1]
    (provider,) = environment.glob("lib/*/site-packages/onnxruntime/capi/libonnxruntime_providers_cuda.so")
    with elf.mapped(str(provider)) as data:
        needs, code = elf.dynamic(data).needed, elf.gpu_code(data, elf.section(data, ".nv_fatbin"))
    assert code == {"native": list(row.native), "ptx": list(row.ptx)}
    assert f"libcublas.so.{row.cuda}" in needs
    with elf.mapped(str(provider.with_name("libonnxruntime_providers_tensorrt.so"))) as data:
        assert f"libcudnn.so.{row.cudnn}" in [*needs, *elf.dynamic(data).needed]
    nvidias = {name.partition(".so")[0] for name in needs if name.startswith(("libcu", "libnv"))}
    assert {name for name in nvidias - {"libcuda"} if "cudnn" not in name} <= set(VERSIONS.of_cuda(row.cuda).packages)


@pytest.mark.full
@pytest.mark.parametrize("row", rows())
def test_the_advice_for_a_row_resolves_on_its_oldest_and_newest_python(row, tmp_path):
    only = replace(VERSIONS, onnxruntime=(row,))
    for python in row.pythons:
        (tmp_path / "in.txt").write_text("\n".join(best_fit(only, None, [], python).requirements))
        flags = [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_28", "--only-binary=:all:"]
        pins = output_of(find_uv_bin(), "--no-config", "pip", "compile", *flags, tmp_path / "in.txt")
        assert f"onnxruntime-gpu=={row.release}" in pins


@pytest.mark.full
@pytest.mark.parametrize("row", VERSIONS.onnxruntime_aarch64, ids=lambda row: row.release)
def test_a_row_for_arm_says_what_its_wheel_holds_and_its_advice_resolves(row, tmp_path):
    pip, flags = (
        (find_uv_bin(), "--no-config", "pip"),
        ["--python-platform=aarch64-manylinux_2_34", "--only-binary=:all:"],
    )
    for python in row.pythons:
        fit = best_fit(replace(VERSIONS, onnxruntime_aarch64=(row,)), None, [], python, "aarch64")
        (tmp_path / "in.txt").write_text("\n".join(fit.requirements))
        output_of(*pip, "compile", *flags, f"--python-version={python}", tmp_path / "in.txt")
    output_of(*pip, "install", *flags, "--no-deps", f"--target={tmp_path}", f"onnxruntime-gpu=={row.release}")
    with elf.mapped(str(tmp_path / "onnxruntime/capi/libonnxruntime_providers_cuda.so")) as data:
        assert elf.gpu_code(data, elf.section(data, ".nv_fatbin")) == {"native": list(row.native), "ptx": list(row.ptx)}
        assert f"libcublas.so.{row.cuda}" in elf.dynamic(data).needed
