import importlib.metadata
import json
import os
import platform
from pathlib import Path

import pytest

from ortwatch.agent import machine, variables
from ortwatch.records.environment import Environment

XEON = "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel name\t: Intel(R) Xeon(R)  Gold 6148\n"
V2 = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = "31 25 0:27 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"


def arm(*parts: str) -> str:
    return "".join(f"model name\t: ARMv8 Processor\nCPU implementer\t: 0x41\nCPU part\t: {part}\n\n" for part in parts)


def tree(folder: Path, files: dict[str, str]) -> str:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return str(folder)


def test_this_machine_is_described_in_the_fields_of_an_environment():
    seen = Environment(**json.loads(json.dumps(machine.describe())))
    assert (seen.python, seen.machine, seen.kernel) == (
        platform.python_version(),
        platform.machine(),
        platform.release(),
    )
    assert seen.libc == " ".join(platform.libc_ver())
    assert set(seen.cpus) == os.sched_getaffinity(0)
    assert seen.packages["pytest"] == importlib.metadata.version("pytest")
    assert seen.cpu


@pytest.mark.parametrize("content", [None, b"", b"\xff\x00 - cgroup2\n:\n=\nmodel name:\n0::/\x00\n"])
def test_missing_or_garbled_files_leave_things_unknown(tmp_path, content):
    for name in (
        [] if content is None else ["etc/os-release", "proc/cpuinfo", "proc/self/cgroup", "proc/self/mountinfo"]
    ):
        tree(tmp_path, {name: ""})
        (tmp_path / name).write_bytes(content)
    seen = machine.describe(str(tmp_path))
    assert (seen["os"], seen["cpu"], seen["cpu_quota"], seen["emulated"]) == ("Linux", None, None, False)


def test_the_os_is_the_distribution(tmp_path):
    root = tree(tmp_path, {"usr/lib/os-release": 'NAME="Ubuntu"\nPRETTY_NAME="Ubuntu 24.04.1 LTS"\n'})
    assert machine.describe(root)["os"] == "Ubuntu 24.04.1 LTS"


@pytest.mark.parametrize(
    ("info", "name"),
    [
        (XEON, "Intel(R) Xeon(R) Gold 6148"),
        (arm("0xd4f", "0xd4f"), "Neoverse-V2"),
        (arm("0xd87", "0xd85", "0xd87"), "Cortex-A725 + Cortex-X925"),
        (arm("0xfff"), "Arm implementer 0x41 part 0xfff"),
    ],
)
def test_the_cpu_has_a_name_on_x86_and_arm(tmp_path, info, name):
    assert machine.cpu_model(tree(tmp_path, {"proc/cpuinfo": info})) == name


@pytest.mark.parametrize(
    ("architecture", "info", "program", "emulated"),
    [
        ("x86_64", XEON, "python3", False),
        ("x86_64", "vendor_id: GenuineIntel\nmodel name: QEMU Virtual CPU version 2.5+", "python3", False),
        ("aarch64", arm("0xd0c"), "python3", False),
        ("aarch64", arm("0xd0c"), "qemu-aarch64-static", True),
        ("aarch64", XEON, "python3", True),
        ("x86_64", arm("0x000"), "python3", True),
        ("x86_64", "vendor_id\t: VirtualApple", "python3", True),
    ],
)
def test_qemu_user_and_rosetta_are_emulation_and_a_vm_is_not(tmp_path, architecture, info, program, emulated):
    root = tree(tmp_path, {"proc/cpuinfo": info})
    (tmp_path / "proc/thread-self").mkdir()
    (tmp_path / "proc/thread-self/exe").symlink_to(f"/usr/bin/{program}")
    assert machine.emulated(architecture, root) is emulated


@pytest.mark.parametrize(
    ("group", "limits", "quota"),
    [
        ("/", {"": "150000 100000"}, 1.5),
        ("/", {"": "max 100000"}, None),
        ("/pod/box", {"pod": "50000 100000", "pod/box": "200000 100000", "other": "1000 100000"}, 0.5),
        ("/pod/box", {"pod": "max 100000", "pod/box": "200000 100000"}, 2),
        ("/", {"": "100000 0"}, None),
    ],
)
def test_the_quota_is_the_tightest_limit_above_the_process_in_cgroup_v2(tmp_path, group, limits, quota):
    files = {f"sys/fs/cgroup/{folder}/cpu.max": limit for folder, limit in limits.items()}
    root = tree(tmp_path, {"proc/self/mountinfo": V2, "proc/self/cgroup": f"0::{group}", **files})
    assert machine.cpu_quota(root) == quota


@pytest.mark.parametrize(
    ("top", "folder", "limit", "quota"),
    [
        ("/", "docker/abc", 250000, 2.5),
        ("/", "docker", 50000, 0.5),
        ("/docker/abc", "", 50000, 0.5),
        ("/", "", -1, None),
    ],
)
def test_the_quota_is_found_in_cgroup_v1_from_the_host_or_a_container(tmp_path, top, folder, limit, quota):
    files = {
        "proc/self/mountinfo": V2 + V1.format(top=top),
        "proc/self/cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/",
        f"sys/fs/cgroup/cpu,cpuacct/{folder}/cpu.cfs_quota_us": str(limit),
        f"sys/fs/cgroup/cpu,cpuacct/{folder}/cpu.cfs_period_us": "100000",
    }
    assert machine.cpu_quota(tree(tmp_path, files)) == quota


def test_packages_have_normal_names_and_the_versions_that_would_be_imported(tmp_path):
    files = {
        "first/onnxruntime_gpu-1.22.0.dist-info/METADATA": "",
        "first/torch-2.1.0+cu118.dist-info/direct_url.json": '{"url": "https://me:secret@example.org/torch.whl"}',
        "first/~umpy-1.26.4.dist-info/METADATA": "",
        "first/module.py": "",
        "second/onnxruntime_gpu-1.18.0.dist-info/METADATA": "",
        "second/Ruamel.YAML-0.17.21-py3.8.egg-info": "",
        "second/my-project.egg-info/PKG-INFO": "Metadata-Version: 2.1\nVersion: 0.3.dev1\n",
        "second/empty.egg-info/top_level.txt": "",
        "old-1.0-py3.8.egg": "",
    }
    root = tree(tmp_path, files)
    assert machine.installed_packages(
        f"{root}/{name}" for name in ("missing", "first", "second", "old-1.0-py3.8.egg")
    ) == {
        "my-project": "0.3.dev1",
        "old": "1.0",
        "onnxruntime-gpu": "1.22.0",
        "ruamel-yaml": "0.17.21",
        "torch": "2.1.0+cu118",
    }


def test_only_variables_that_bear_on_inference_are_kept():
    kept = ["ORT_DYLIB_PATH", "CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "OMP_NUM_THREADS", "LD_PRELOAD"]
    kept += ["VK_ICD_FILENAMES", "MALLOC_ARENA_MAX", "PYTHONPATH", "CUDA_DEVICE_MAX_CONNECTIONS"]
    others = ["HOME", "DATABASE_URL", "ORTWATCH_DB", "ORT_DISABLE_TELEMETRY"]
    secrets = ["NVIDIA_API_KEY", "ORT_API_TOKEN", "CUDA_REPO_PASSWORD", "TRT_license_key"]
    assert variables.relevant(dict.fromkeys(kept + others + secrets, "1")) == dict.fromkeys(kept, "1")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("https://me:p@ss/w?rd@example.org/cache", "https://example.org/cache"),
        ("s3://bucket/engine?signature=abc other", "s3://bucket/engine other"),
        ("/opt/a@1:/opt/b", "/opt/a@1:/opt/b"),
        ("/opt/caf\udce9", "/opt/caf?"),
    ],
)
def test_values_are_safe_to_store_and_show(value, shown):
    assert variables.relevant({"ORT_CACHE": value}) == {"ORT_CACHE": shown}


def test_throttling_is_read_from_the_group_with_the_tightest_limit(tmp_path):
    files = {"proc/self/mountinfo": V2, "proc/self/cgroup": "0::/pod/app\n"}
    for group, quota, throttled in (("pod", 50_000, 7), ("pod/app", 200_000, 0)):
        files[f"sys/fs/cgroup/{group}/cpu.max"] = f"{quota} 100000\n"
        files[f"sys/fs/cgroup/{group}/cpu.stat"] = f"nr_periods 9\nnr_throttled {throttled}\nthrottled_usec 5\n"
    assert machine.throttling(str(tmp_path)) == (0, 0)
    assert machine.throttling(tree(tmp_path, files)) == (9, 7)
