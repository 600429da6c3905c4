"""States that need hardware, judged from written-out evidence. Each test changes a target that is in good order."""

import re
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ortwatch.data.tables import load_signatures, load_versions
from ortwatch.doctor.diagnosis import diagnose_target, when_not_asked_for, with_causes
from ortwatch.doctor.records import Evidence, Library, ProviderLibrary
from ortwatch.doctor.subject import Subject
from ortwatch.records.case import PROVIDERS, Case
from ortwatch.records.environment import Environment, Gpu
from ortwatch.records.measurement import Check, Failure, Measurement
from ortwatch.records.run import Result

SITE, SYSTEM, COMPAT = "/opt/venv/lib/python3.12/site-packages", "/usr/lib/x86_64-linux-gnu", "/usr/local/cuda/compat"
CUDA_12 = ("libcublas.so.12", "libcudart.so.12", "libcufft.so.11", "libnvrtc.so.12", "libcudnn.so.9")
CUDA_13 = ("libcublas.so.13", "libcudart.so.13", "libcufft.so.12", "libnvrtc.so.13", "libcudnn.so.9")
FELL_BACK = Failure("fell-back", "load", "The session has only the CPU.")
CPU = (PROVIDERS["cpu"],)


def found(folder, name, version=None, needs=()):
    real = f"{name.partition('.so')[0]}.so.{version}" if version else name
    return {name: Library(f"{folder}/{name}", f"{folder}/{real}", needs)}


def target(release="1.22.0", driver="580.65.06", capability="8.6", provider="cuda"):
    row = load_versions().of_onnxruntime(release) or load_versions().onnxruntime[-1]
    names = CUDA_12 if row.cuda == 12 else CUDA_13
    environment = Environment(
        release,
        driver=driver,
        providers=(PROVIDERS["tensorrt"], PROVIDERS["cuda"], *CPU),
        python="3.12.3",
        machine="x86_64",
        gpus=(Gpu("Some GPU", capability=capability),),
        packages={"onnxruntime-gpu": release, "numpy": "2.2.0"},
    )
    libraries = {name: each for name in names for each in found(SYSTEM, name).values()}
    evidence = Evidence(
        "docker",
        ("/dev/nvidia0",),
        cards=1,
        kernel_module=driver,
        nvml_error=0,
        nvml_gpus=1,
        runtime_folder=f"{SITE}/onnxruntime/capi",
        providers={
            "shared": ProviderLibrary(),
            "cuda": ProviderLibrary(names if row.cuda == 12 else names[:2], row.native, row.ptx),
            "tensorrt": ProviderLibrary(("libnvinfer.so.10", "libnvonnxparser.so.10", *names[:2])),
        },
        libraries=libraries | found(SYSTEM, "libcuda.so.1", driver),
    )
    return Subject(provider, environment, evidence, None, load_versions(), load_signatures())


def changed(subject, **changes):
    """Each change is to a field of the evidence, or else of the environment. Dictionaries are merged."""
    for name, value in changes.items():
        part = "evidence" if hasattr(subject.evidence, name) and name != "providers" else "environment"
        old = getattr(getattr(subject, part), name)
        value = {key: each for key, each in (old | value).items() if each is not None} if type(old) is dict else value
        subject = replace(subject, **{part: replace(getattr(subject, part), **{name: value})})
    return subject


def refusing(subject, error, **changes):
    return changed(subject, cuda_error=error, cuda_failure=f"cuInit gave error {error}", **changes)


def with_no_gpu(subject, **changes):
    return changed(refusing(subject, 100, gpus=(), devices=(), nvml_gpus=0, nvml_error=9), **changes)


def with_no_driver(subject, **changes):
    nothing = {"cuda_error": None, "nvml_error": None, "driver": None, "libraries": {"libcuda.so.1": None}}
    return changed(with_no_gpu(subject, **nothing), **changes)


def without(subject, *names):
    return changed(subject, libraries=dict.fromkeys(names))


def trial(subject, failure):
    case = Case("doctor", "convolution", subject.provider, 1)
    return Measurement(Result(case, "failed" if failure else "ok"), failure)


def diagnosed(subject, failure=FELL_BACK):
    return diagnose_target(subject, trial(subject, failure))


def errors(subject, failure=FELL_BACK):
    return [finding for finding in diagnosed(subject, failure).findings if finding.severity == "error"]


def only(subject, code):
    (finding,) = errors(subject)
    assert finding.code == code
    return finding


def codes(findings):
    return [finding.code for finding in findings]


IN_ORDER = {
    "CUDA 12": target(),
    "CUDA 13": target("1.32.0"),
    "the oldest driver": target(driver="525.60.13"),
    "a later GPU of the same generation": target(capability="8.9"),
    "CDI": changed(target(), variables={"NVIDIA_VISIBLE_DEVICES": "void"}),
    "MIG": changed(target(), nvml_error=4, nvml_gpus=0, variables={"CUDA_VISIBLE_DEVICES": "MIG-1f0e"}),
    "WSL": changed(target(), devices=("/dev/dxg",), libraries=found("/usr/lib/wsl/lib", "libcuda.so.1", "1.1")),
    "Jetson": changed(target(driver="36.4.0"), tegra=True, nvml_error=None, nvml_gpus=0, machine="aarch64"),
    "another job's GPU": changed(target(), devices=("/dev/nvidia0", "/dev/nvidia1"), denied=("/dev/nvidia0",)),
    "a loader that isn't glibc's": without(target(), "libcuda.so.1"),
    "forward compatibility": changed(target("1.32.0", "535.54.03"), libraries=found(COMPAT, "libcuda.so.1", "580.95")),
}


@pytest.mark.parametrize("subject", IN_ORDER.values(), ids=IN_ORDER)
def test_a_target_in_good_order_has_six_good_links_and_no_finding(subject):
    diagnosis = diagnosed(subject, None)
    assert [check.state for check in diagnosis.checks] == ["good"] * 6
    assert (diagnosis.findings, diagnosis.works) == ((), True)


def test_an_old_driver_gets_versions_that_fit_it():
    finding = only(target("1.32.0", "550.54.14"), "driver-too-old")
    assert "needs driver 580.65.06; this is 550.54.14" in finding.message
    assert '"onnxruntime-gpu==1.26.0"' in finding.fix and '"nvidia-cudnn-cu12>=9,<10"' in finding.fix


def test_the_versions_fit_the_targets_python_and_numpy_too():
    assert "==1.22.0" in only(changed(target("1.32.0", "550.54.14"), python="3.10.12"), "driver-too-old").fix
    assert '"onnxruntime-gpu==1.18.0" "numpy<2"' in only(target(driver="470.82.01"), "driver-too-old").fix


def test_a_driver_that_nothing_fits_is_to_be_upgraded():
    assert only(target(driver="440.33.01"), "driver-too-old").fix == "Upgrade the host's driver to 525.60.13 or newer."


def test_another_cudas_cudnn_is_uninstalled_since_they_share_a_folder():
    subject = changed(target("1.32.0", "550.54.14"), packages={"nvidia-cudnn-cu13": "9.20.0.48"})
    assert "pip uninstall -y onnxruntime-gpu nvidia-cudnn-cu13 &&" in only(subject, "driver-too-old").fix


@pytest.mark.parametrize(
    ("capability", "words"),
    [("7.0", ["==1.26.0", "cudnn-cu12>=9,<9.11"]), ("10.0", ["==1.28.0"]), ("3.0", ["Build ONNX Runtime"])],
)
def test_an_unsupported_gpu_gets_a_release_that_has_code_for_it(capability, words):
    finding = only(target("1.32.0", capability=capability), "no-kernel-image")
    assert f"compute capability {capability}" in finding.message
    assert [word for word in words if word not in finding.fix] == []


def test_a_gpu_with_only_ptx_is_a_warning():
    (finding,) = diagnosed(target(capability="12.0"), None).findings
    assert (finding.code, finding.severity) == ("ptx-only", "warning")
    assert "1.32.0" in finding.fix


@pytest.mark.parametrize(("version", "code"), [("9.10.2", "cpu-fallback"), ("9.11.0", "cudnn-unsupported-gpu")])
def test_cudnns_range_is_read_from_its_files_name_or_its_wheel(version, code):
    by_name = changed(target(capability="7.0"), libraries=found(SYSTEM, "libcudnn.so.9", version))
    wheel = {"nvidia-cudnn-cu12": f"{version}.1", "nvidia-cudnn-frontend": "1.9.0"}
    by_wheel = changed(by_name, libraries=found(f"{SITE}/nvidia/cudnn/lib", "libcudnn.so.9"), packages=wheel)
    for subject in (by_name, by_wheel):
        assert ('pip install "nvidia-cudnn-cu12>=9,<9.11"' in only(subject, code).fix) == (version == "9.11.0")


def test_error_803_names_both_versions():
    finding = only(refusing(target(), 803, kernel_module="575.57.08", nvml_error=18), "driver-library-mismatch")
    assert "580.65.06" in finding.message and "575.57.08" in finding.message


@pytest.mark.parametrize(("error", "code"), [(803, "driver-library-mismatch"), (804, "forward-compat-unsupported")])
def test_a_refused_compat_copy_is_taken_out_of_the_loaders_way(error, code):
    subject = refusing(target(driver="535.54.03"), error, libraries=found(COMPAT, "libcuda.so.1", "570.86.10"))
    assert only(subject, code).fix.startswith(f"rm {COMPAT}/libcuda.so* && ldconfig")
    on_path = changed(subject, variables={"LD_LIBRARY_PATH": f"/a:{COMPAT}/:/b"})
    assert only(on_path, code).fix == "export LD_LIBRARY_PATH=/a:/b"


def test_the_driver_behind_a_refused_compat_copy_must_be_new_enough_itself():
    subject = refusing(target("1.32.0", "535.54.03"), 804, libraries=found(COMPAT, "libcuda.so.1", "580.95.05"))
    refused, old = errors(subject)
    assert codes([refused, old]) == ["forward-compat-unsupported", "driver-too-old"]
    assert "==1.26.0" in old.fix


def test_a_stub_is_no_driver_and_the_gpu_must_still_be_granted():
    stubs = "/usr/local/cuda/lib64/stubs"
    subject = with_no_driver(target(), cuda_error=34, variables={"LD_LIBRARY_PATH": f"{stubs}:/a"})
    finding = only(changed(subject, libraries=found(stubs, "libcuda.so.1")), "driver-absent")
    assert "stub" in finding.message
    assert finding.fix.startswith("export LD_LIBRARY_PATH=/a\n") and "--gpus all" in finding.fix


@pytest.mark.parametrize(
    ("error", "code"),
    [(802, "fabric-not-ready"), (999, "cuda-unknown-error"), (46, "device-busy"), (12345, "cuda-init-failed")],
)
def test_other_errors_of_the_driver_are_named_by_their_number(error, code):
    assert codes(errors(refusing(target(), error))) == [code]


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({}, "docker run --gpus all"),
        ({"place": "podman"}, "podman run --device nvidia.com/gpu=all"),
        ({"place": "pod"}, "resources: {limits: {nvidia.com/gpu: 1}}"),
        ({"tegra": True}, "docker run --runtime=nvidia"),
        ({"place": "host", "cards": 0}, "Measure on a machine that has one"),
    ],
)
def test_a_gpu_that_was_not_granted_gets_the_advice_of_its_place(changes, advice):
    assert only(with_no_gpu(target(), **changes), "no-device-visible").fix.startswith(advice)
    assert only(with_no_driver(target(), **changes), "driver-absent").fix.startswith(advice)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"place": "host"}, "Install NVIDIA's driver, 525.60.13 or newer"),
        ({"place": "host", "devices": ("/dev/dxg",)}, "in Windows"),
        ({"place": "host", "devices": ("/dev/nvhost-gpu",), "tegra": True}, "nvidia-jetpack"),
        ({"devices": ("/dev/nvidia0",), "variables": {"NVIDIA_DRIVER_CAPABILITIES": "video"}}, "=video,compute"),
        ({"devices": ("/dev/nvidia0",), "variables": {"NVIDIA_DRIVER_CAPABILITIES": ""}}, "not as device files"),
        (
            {"devices": ("/dev/nvidia0",), "libraries": {"libcuda.so.1": Library(elsewhere=("/usr/local/nvidia",))}},
            "export LD_LIBRARY_PATH=/usr/local/nvidia",
        ),
    ],
)
def test_a_gpu_without_its_driver_gets_the_advice_of_its_kind(changes, advice):
    assert advice in only(with_no_driver(target(), **changes), "driver-absent").fix


def test_void_is_blamed_only_where_the_device_files_are_missing():
    void = changed(target(), variables={"NVIDIA_VISIBLE_DEVICES": "void"})
    assert "is void" in only(with_no_gpu(void), "no-device-visible").message
    assert "void" not in only(refusing(void, 100, gpus=()), "no-device-visible").message


@pytest.mark.parametrize("chosen", ["", "-1", "none", "all", "1", "GPU-2f68f999", "²"])
def test_a_variable_that_hides_the_gpu_is_named(chosen):
    finding = only(refusing(target(), 100, gpus=(), variables={"CUDA_VISIBLE_DEVICES": chosen}), "no-device-visible")
    assert f"CUDA_VISIBLE_DEVICES is {chosen or 'empty'}" in finding.message
    assert finding.fix.startswith("unset CUDA_VISIBLE_DEVICES")


def test_mig_with_no_instance_is_not_blamed_on_a_variable_that_is_right():
    finding = only(refusing(target(), 100, gpus=(), variables={"CUDA_VISIBLE_DEVICES": "0"}), "no-device-visible")
    assert "MIG" in finding.message and "CUDA_VISIBLE_DEVICES" not in finding.message


def test_a_hiding_variable_is_told_together_with_what_else_is_wrong():
    hidden = changed(target(), variables={"CUDA_VISIBLE_DEVICES": ""})
    fix = only(with_no_gpu(hidden), "no-device-visible").fix
    assert "unset CUDA_VISIBLE_DEVICES" in fix and "--gpus all" in fix
    assert codes(diagnosed(with_no_driver(hidden)).findings) == ["driver-absent", "no-device-visible"]


@pytest.mark.parametrize(("place", "advice"), [("host", "usermod"), ("docker", "--group-add"), ("pod", "Groups")])
def test_closed_device_files_get_the_advice_of_their_place(place, advice):
    subject = refusing(target(), 100, gpus=(), denied=("/dev/nvidia0",), place=place)
    assert advice in only(subject, "gpu-permission-denied").fix


@pytest.mark.parametrize("error", [100, 999])
def test_a_container_that_lost_its_gpu_is_not_told_to_join_a_group(error):
    subject = refusing(target(), error, gpus=(), denied=("/dev/nvidia0",), nvml_error=999, nvml_gpus=0)
    assert codes(errors(subject)) == ["gpu-access-lost"]


def test_a_gpu_that_was_granted_has_to_work_unless_it_is_hidden():
    closed = refusing(target(), 100, gpus=(), denied=("/dev/nvidia0",), nvml_gpus=0)
    hidden = refusing(target(), 100, gpus=(), variables={"CUDA_VISIBLE_DEVICES": "-1"})
    assert [diagnosed(each).has_gpu for each in (closed, hidden, with_no_gpu(target()))] == [True, False, False]


def test_absent_is_told_from_another_major_and_from_off_the_path():
    folder = f"{SITE}/nvidia/cufft/lib"
    libraries = {"libcufft.so.11": Library(elsewhere=(folder,)), **found(SYSTEM, "libcudart.so.11.0", "11.8.89")}
    subject = changed(without(target(), "libcublas.so.12", "libcudart.so.12"), libraries=libraries)
    finding = only(subject, "cuda-library-missing")
    assert finding.message.splitlines()[1:] == [
        "- libcublas.so.12: not installed.",
        f"- libcudart.so.12: here only in another major version, 11.8.89 in {SYSTEM}.",
        f"- libcufft.so.11: installed in {folder}, which is off the loader's path.",
    ]
    install, export = finding.fix.splitlines()
    assert install == 'pip install "nvidia-cublas-cu12" "nvidia-cuda-runtime-cu12"'
    assert export.startswith(f"export LD_LIBRARY_PATH={folder}:")


def test_what_a_release_opens_later_is_checked_too():
    assert codes(errors(without(target("1.32.0"), "libcudnn.so.9"))) == ["cudnn-missing"]
    (finding,) = diagnosed(without(target("1.32.0"), "libcufft.so.12"), None).findings
    assert (finding.code, finding.severity) == ("cuda-library-missing", "warning")
    (finding,) = diagnosed(without(target("1.32.0"), "libcufft.so.12", "libcublas.so.13")).findings
    assert "nvidia-cufft" in finding.fix and "nvidia-cublas" in finding.fix


def test_a_part_of_cudnn_that_was_deleted_from_its_wheel_is_installed_by_force():
    cudnn = found(f"{SITE}/nvidia/cudnn/lib", "libcudnn.so.9", needs=("libcudnn_graph.so.9",))
    subject = changed(target(), libraries=cudnn, packages={"nvidia-cudnn-cu12": "9.20.0.48"})
    assert only(subject, "cudnn-sublibrary-load-failed").fix.startswith("pip install --force-reinstall --no-deps")


def test_cudnns_parts_go_unsaid_when_all_of_it_is_missing():
    subject = without(target(), "libcudnn.so.9")
    linked = {"cuda": replace(subject.cuda_provider, needs=("libcudnn_ops.so.9", *CUDA_12))}
    evidence = replace(subject.evidence, providers=subject.evidence.providers | linked)
    assert codes(errors(replace(subject, evidence=evidence))) == ["cudnn-missing"]


def test_tensorrt_is_needed_only_by_its_provider_and_in_the_major_that_it_was_linked_to():
    subject = changed(target(provider="tensorrt"), libraries=found(SYSTEM, "libnvinfer.so.11", "11.4.0"))
    finding = only(subject, "tensorrt-missing")
    assert "another major version, 11.4.0" in finding.message
    assert finding.fix.startswith('pip install "tensorrt-cu12-libs~=10.0"')


@pytest.mark.parametrize("changes", [{"packages": {"onnxruntime-gpu": None}}, {"tegra": True, "machine": "aarch64"}])
def test_a_bare_library_and_a_jetson_get_no_pip_line(changes):
    for subject in (without(target(), *CUDA_12), target("1.32.0", "550.54.14", "7.0")):
        fixes = [finding.fix for finding in errors(changed(subject, **changes))]
        assert fixes and all(fix and "pip" not in fix for fix in fixes)


def test_the_cpu_wheel_on_an_arm_server_is_told_of_the_wheel_for_arm():
    wheels = {"onnxruntime-gpu": None, "onnxruntime": "1.22.0"}
    subject = changed(target(capability="9.0"), machine="aarch64", packages=wheels, providers=CPU)
    fix = only(subject, "provider-not-in-build").fix
    assert fix.startswith('pip uninstall -y onnxruntime && pip install "onnxruntime-gpu==1.32.0" ')


def test_each_broken_link_is_reported_in_order_and_the_convolution_adds_nothing():
    subject = changed(without(with_no_driver(target()), *CUDA_12), providers=CPU, packages={"onnxruntime": "1.22.0"})
    diagnosis = diagnosed(subject, Failure("crashed", "load", "was killed by SIGSEGV"))
    assert codes(diagnosis.findings) == ["driver-absent", "ort-wheel-conflict", "cuda-library-missing", "cudnn-missing"]
    assert [check.state for check in diagnosis.checks] == [*["broken"] * 4, "not checked", "broken"]
    assert "SIGSEGV" in diagnosis.checks[-1].detail


def test_an_import_that_fails_for_a_library_is_told_once_with_all_that_are_missing():
    failure = Failure("raised", "import", "ImportError: libcudart.so.13: cannot open shared object file")
    subject = changed(without(target("1.27.0"), *CUDA_13[:2]), onnxruntime=None, providers=())
    (finding,) = errors(replace(subject, import_failure=failure), failure)
    assert "libcublas.so.13 and libcudart.so.13" in finding.message


def test_numpy_2_is_not_hidden_by_an_earlier_link():
    subject = changed(with_no_driver(target()), onnxruntime="1.17.1", packages={"onnxruntime-gpu": "1.17.1"})
    assert codes(errors(subject)) == ["driver-absent", "numpy-abi-mismatch"]


def test_a_convolution_that_fails_behind_good_links_is_explained_by_its_own_words():
    assert codes(errors(target(), Failure("raised", "load", "CUDA failure 2: out of memory"))) == ["gpu-out-of-memory"]


def test_a_convolution_with_other_numbers_than_the_cpus_fails():
    diagnosis = diagnose_target(target(), replace(trial(target(), None), checks=(Check("cpu", 1.0, "y is off"),)))
    assert (codes(diagnosis.findings), diagnosis.works) == (["outputs-differ"], False)


def test_a_release_newer_than_the_tables_is_judged_from_its_binary_and_says_so():
    subject = without(target("2.5.0", capability="7.0"), "libcublas.so.13")
    assert codes(diagnosed(subject).findings) == ["cuda-library-missing", "no-kernel-image", "ort-newer-than-tables"]


def test_the_cpu_needs_none_of_nvidias_links():
    diagnosis = diagnosed(without(with_no_driver(target(provider="cpu")), *CUDA_12), None)
    assert [check.name for check in diagnosis.checks if check.state != "not checked"] == ["ONNX Runtime", "convolution"]
    assert diagnosis.findings == ()


def test_a_gpu_that_nobody_asked_for_fails_nothing():
    cuda, cpu = (with_no_driver(target(provider=name)) for name in ("cuda", "cpu"))
    diagnosis = when_not_asked_for(diagnosed(cuda), diagnosed(cpu, None))
    assert ([each.severity for each in diagnosis.findings], diagnosis.works) == (["warning"], True)


def test_a_cpu_image_that_passes_shows_nothing_as_broken():
    cuda, cpu = (
        changed(with_no_driver(target(provider=name)), providers=CPU, packages={"onnxruntime-gpu": None})
        for name in ("cuda", "cpu")
    )
    assert [check.state for check in diagnosed(cuda).checks].count("broken") >= 4
    states = {check.name: check.state for check in when_not_asked_for(diagnosed(cuda), diagnosed(cpu, None)).checks}
    assert "broken" not in states.values()
    assert (states["driver"], states["ONNX Runtime"], states["convolution, CPU"]) == ("not checked", "good", "good")


@pytest.mark.parametrize(
    ("quota", "cores", "advised"),
    [(2.5, 8, 2), (0.5, 8, 1), (2, None, 2), (8, 8, None), (0.5, 1, None), (None, 8, None)],
)
def test_more_threads_than_the_quota_is_a_warning_with_the_number_to_set(quota, cores, advised):
    diagnosis = diagnosed(changed(target(provider="cpu"), cpus=tuple(range(16)), cpu_quota=quota, cores=cores), None)
    assert diagnosis.works
    assert [(each.code, each.severity) for each in diagnosis.findings] == [("cpu-throttled", "warning")] * bool(advised)
    assert all(f"intra_op_num_threads = {advised}`" in finding.fix for finding in diagnosis.findings)


def test_a_failed_case_takes_the_diagnosis_only_if_its_provider_is_broken():
    failed = trial(target(), Failure("crashed", "load", "was killed by SIGSEGV"))
    assert with_causes(failed, diagnosed(target(), None), load_signatures()) == failed
    (cause,) = with_causes(failed, diagnosed(with_no_driver(target())), load_signatures()).causes
    assert cause.code == "driver-absent" and "SIGSEGV" in cause.message


def test_a_broken_provider_does_not_hide_a_fault_of_the_model():
    failed = trial(target(), Failure("raised", "run", "Got invalid dimensions for input: x"))
    causes = with_causes(failed, diagnosed(without(target("1.32.0"), "libcudnn.so.9")), load_signatures()).causes
    assert codes(causes) == ["input-shape-mismatch", "cudnn-missing"]


@st.composite
def targets(draw):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    subject = target(
        one_of("1.22.0", "1.28.0", "1.32.0", "2.5.0"),
        one_of("440.33.01", "470.82.01", "550.54.14", "580.65.06"),
        one_of("3.0", "5.2", "7.0", "8.6", "10.0", "12.0"),
        one_of("cuda", "tensorrt"),
    )
    subject = one_of(changed, changed, with_no_gpu, with_no_driver, lambda each: refusing(each, 804))(subject)
    subject = changed(subject, libraries=found(SYSTEM, "libcudnn.so.9", one_of("9.1.0", "9.20.0")))
    return changed(
        without(subject, *draw(st.sets(st.sampled_from([*CUDA_12, *CUDA_13])))),
        place=one_of("host", "docker", "pod"),
        python=one_of("3.8.20", "3.10.12", "3.14.0"),
        runtime_folder="/home/o'neil/my $env/onnxruntime/capi",
        **one_of(
            {}, {"packages": {"onnxruntime": "1.20.1"}}, {"packages": {"onnxruntime": "1.20.1"}, "providers": CPU}
        ),
    )


@settings(max_examples=200)
@given(targets())
def test_the_fixes_of_one_diagnosis_are_valid_scripts_that_agree_on_versions(subject):
    findings = diagnosed(subject).findings
    assert findings[0].severity == "error" and all(finding.fix for finding in findings)
    scripts = [finding.fix for finding in findings if re.match("pip |export ", finding.fix)]
    commands = [line for script in scripts for line in script.splitlines() if not line.startswith("#")]
    assert all(re.match("pip |export ", line) for line in commands)
    assert subprocess.run(["sh", "-n"], input="\n".join(scripts), text=True).returncode == 0
    installs = " ".join(line.partition("pip install")[2] for line in commands)
    for choice in (r"onnxruntime-gpu==[\d.]+", r"-cu\d\d", r'nvidia-cudnn[^"]*'):
        assert len(set(re.findall(choice, installs))) <= 1, installs


@given(targets())
def test_where_the_convolution_runs_nothing_earlier_is_an_error(subject):
    diagnosis = diagnosed(subject, None)
    assert (errors(subject, None), diagnosis.works) == ([], True)
    assert "broken" not in [check.state for check in diagnosis.checks]
