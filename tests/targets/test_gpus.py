"""GPUs are asked for in each engine's way. The refusals of Docker and NVIDIA's toolkit are from public reports."""

import shlex

import pytest

from ortwatch.records.finding import MeasureError, TargetError
from ortwatch.targets.container.engine import Grant

NO_TOOLKIT = 'docker: Error response from daemon: could not select device driver "" with capabilities: [[gpu]].'
NO_VENDOR = "docker: Error response from daemon: failed to discover GPU vendor from CDI: no known GPU vendor found"
NO_DRIVER = "nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown."
MISMATCH = "nvidia-container-cli: initialization error: nvml error: driver/library version mismatch: unknown."
OLD_DRIVER = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8, please update your driver"
NO_HOOK = "docker: Error response from daemon: AMD CDI spec not found"
NO_NVML = (
    "failed to create the automatic CDI modifier: failed to generate CDI spec for mode auto: "
    "failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND"
)
STALE_SPEC = "failed to fulfil mount request: open /usr/lib/libnvidia-cfg.so.570.86.15: no such file or directory"
ROOTLESS = "nvidia-container-cli: mount error: failed to add device rules: bpf_prog_query(BPF_CGROUP_DEVICE) failed"
JETSON = (
    "invoking the NVIDIA Container Runtime Hook directly (e.g. specifying the docker --gpus flag) is not supported. "
    "Please use the NVIDIA Container Runtime (e.g. specify the --runtime=nvidia flag) instead."
)


@pytest.mark.parametrize(
    ("engine", "choice", "flags"),
    [
        ("docker", None, "--gpus=all"),
        ("docker", "1", """--gpus='"device=1"'"""),
        ("docker", "0,GPU-2f68f999", """--gpus='"device=0,GPU-2f68f999"'"""),
        ("podman", "0,1", "--device=nvidia.com/gpu=0 --device=nvidia.com/gpu=1 --security-opt=label=disable"),
        ("docker", "none", "--env=NVIDIA_VISIBLE_DEVICES=void"),
    ],
)
def test_each_engine_gets_its_own_flags(engine, choice, flags):
    assert Grant(engine, choice, []).flags == shlex.split(flags)


def test_a_users_own_gpu_flag_replaces_the_default():
    assert Grant("docker", None, ["--device", "nvidia.com/gpu=1"]).flags == []


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [(NO_TOOLKIT, "Toolkit"), (NO_VENDOR, "Toolkit"), (NO_DRIVER, "its driver"), (NO_NVML, "its driver")],
)
def test_an_engine_with_no_gpu_is_used_without_one_unless_one_was_asked_for(refusal, advice):
    grant = Grant("docker", None, [])
    assert grant.retreat(refusal)
    assert grant.flags == []
    assert advice in grant.no_gpu_reason
    with pytest.raises(MeasureError, match="couldn't grant a GPU"):
        Grant("docker", "all", []).retreat(refusal)


@pytest.mark.parametrize(
    ("refusal", "error", "advice"),
    [
        (MISMATCH, MeasureError, "Reboot the host"),
        (STALE_SPEC, MeasureError, "write the specification again"),
        (ROOTLESS, MeasureError, "no-cgroups = true"),
        (OLD_DRIVER, TargetError, "Upgrade the host's driver"),
    ],
)
def test_a_gpu_that_is_there_and_cannot_be_granted_stops_the_run_with_its_own_cure(refusal, error, advice):
    with pytest.raises(error) as raised:
        Grant("docker", None, []).retreat(refusal)
    fix = raised.value.finding.fix
    assert advice in fix and "--gpus none" in fix and "install" not in fix.lower()


def test_a_docker_with_no_nvidia_hook_is_asked_by_cdi_and_then_for_nothing():
    grant = Grant("docker", None, [])
    assert (grant.retreat(NO_HOOK), grant.flags) == (True, ["--device=nvidia.com/gpu=all"])
    assert grant.retreat("CDI device injection failed: unresolvable CDI devices nvidia.com/gpu=all")
    assert grant.flags == []


def test_a_mount_of_the_users_own_is_no_refusal_of_a_gpu():
    assert not Grant("docker", None, []).retreat("failed to fulfil mount request: open /srv/models: no such file")


def test_a_jetson_gets_nvidias_runtime():
    grant = Grant("docker", None, [])
    assert grant.retreat(JETSON)
    assert grant.flags == ["--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all"]


def test_a_run_says_why_podman_granted_no_gpu(start, ort_image):
    environment = start(f"podman:{ort_image}").environment
    assert environment.gpus or "nvidia-ctk cdi generate" in environment.no_gpu_reason


def test_a_gpu_that_podman_lacks_is_an_error_when_it_was_asked_for(start, ort_image):
    with pytest.raises(MeasureError, match="podman couldn't grant a GPU") as raised:
        start(f"podman:{ort_image}", gpus="99")
    assert "nvidia.com/gpu=99" in raised.value.finding.evidence
