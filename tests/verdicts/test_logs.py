import io
import json
import re
import string
import textwrap
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.data.tables import load_signatures
from ortwatch.data.text_files import BLOCK_BYTES, read_log
from ortwatch.verdicts.logs import explain

NO_GPU = "CUDA failure 100: no CUDA-capable device is detected ; GPU=-1"
NO_CUDNN = (
    "[E:onnxruntime:Default] Failed to load library libonnxruntime_providers_cuda.so with error: "
    "libcudnn.so.9: cannot open shared object file: No such file or directory\n"
    "[W:onnxruntime:Default] Failed to create CUDAExecutionProvider. Require cuDNN 9.* and CUDA 12.*."
)
HEALTHY = "2025-03-01T10:00:00Z INFO served a request in 100 ms\n"


def findings(log: str | bytes):
    return explain([log] if isinstance(log, str) else read_log(io.BytesIO(log)), load_signatures())


def codes(log: str | bytes) -> list[str]:
    return [finding.code for finding in findings(log)]


@pytest.fixture(scope="module")
def reports(test_data):
    files = (test_data / "failures" / name for name in ("reports.jsonl", "more_reports.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def each_line(form):
    return lambda log: "\n".join(form(line) for line in log.splitlines())


def wrapped(width):
    return each_line(lambda line: "\n".join(line[at : at + width] for at in range(0, len(line), width)))


def boxed(log):
    return each_line("ml-1  | \u2502 {:<48} \u2502".format)(wrapped(48)(log))


DRESSES = {
    "as reported": str,
    "wrapped at spaces": each_line(lambda line: textwrap.fill(line, 60, subsequent_indent="  ")),
    "wrapped within words": wrapped(37),
    "boxed by Rich under compose": boxed,
    "coloured": lambda log: re.sub(r"\w+", "\x1b[1;31m\\g<0>\x1b[m", log),
    "kubectl": lambda log: each_line("[pod/ml-0/app] 2025-03-01T10:00:00.123456789Z {}".format)(wrapped(80)(log)),
    "CRI": lambda log: each_line("2025-03-01T10:00:00.1+01:00 stderr P {}".format)(wrapped(80)(log)),
    "journald": lambda log: each_line("Mar  1 10:00:00 node python3[35]: {}".format)(wrapped(80)(log)),
    "GitHub Actions": lambda log: each_line("test\tRun it\t2025-03-01T10:00:00.1Z {}".format)(wrapped(80)(log)),
    "Docker's JSON": each_line(lambda line: json.dumps({"log": f"\x1b[31m{line}\n", "stream": "stderr"})),
    "one JSON record": lambda log: json.dumps({"level": "info", "exception": {"text": log}}),
    "a quoted string": lambda log: f"time=10 msg={json.dumps(log)}",
    "CRLF": lambda log: log.replace("\n", "\r\n").encode(),
    "UTF-16": lambda log: log.encode("utf-16"),
    "unmarked UTF-16": lambda log: log.encode("utf-16-be"),
    "captured wide text": lambda log: "\0".join(log),
    "amid invalid bytes": lambda log: b"\x80\xff\n" + log.encode() + b"\xc3",
}


@pytest.mark.parametrize("dress", DRESSES)
def test_real_reports_are_named_however_they_are_dressed(reports, dress):
    wrong = []
    for report in reports:
        found = findings(DRESSES[dress](report["log"]))
        if report["codes"]:
            right = bool(found) and found[0].code in report["codes"]
        else:
            right = all(finding.severity != "error" for finding in found)
        if not right:
            wrong.append((report["source"], [finding.code for finding in found]))
    assert len(reports) >= 58
    assert wrong == []


@pytest.mark.parametrize(
    ("code", "number", "name"),
    [
        ("gpu-out-of-memory", 2, "cudaErrorMemoryAllocation"),
        ("cuda-init-failed", 3, "cudaErrorInitializationError"),
        ("driver-absent", 34, "CUDA_ERROR_STUB_LIBRARY"),
        ("driver-too-old", 35, "cudaErrorInsufficientDriver"),
        ("device-busy", 46, "cudaErrorDevicesUnavailable"),
        ("no-device-visible", 100, "CUDA_ERROR_NO_DEVICE"),
        ("invalid-device-ordinal", 101, "cudaErrorInvalidDevice"),
        ("no-kernel-image", 98, "cudaErrorInvalidDeviceFunction"),
        ("no-kernel-image", 209, "CUDA_ERROR_NO_BINARY_FOR_GPU"),
        ("gpu-hardware-fault", 214, "cudaErrorECCUncorrectable"),
        ("unsupported-ptx", 222, "cudaErrorUnsupportedPtxVersion"),
        ("cuda-kernel-failed", 700, "cudaErrorIllegalAddress"),
        ("gpu-operation-unsupported", 801, "cudaErrorNotSupported"),
        ("fabric-not-ready", 802, "CUDA_ERROR_SYSTEM_NOT_READY"),
        ("driver-library-mismatch", 803, "cudaErrorSystemDriverMismatch"),
        ("forward-compat-unsupported", 804, "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE"),
        ("cuda-graph-refused", 900, "cudaErrorStreamCaptureUnsupported"),
        ("cuda-unknown-error", 999, "cudaErrorUnknown"),
    ],
)
def test_a_cuda_error_is_known_by_its_number_or_its_name_alone(code, number, name):
    for log in (f"CUDA failure {number}: ?", f"cuda runtime error ({number})", f"cuInit(0) returned {number}:", name):
        assert codes(log) == [code], log


@pytest.mark.parametrize(
    ("log", "code", "words"),
    [
        ("libonnxruntime.so.1: cannot open shared object file", "ort-library-missing", "can't load"),
        ("DllNotFoundException: Unable to load shared library 'onnxruntime'", "ort-library-missing", "can't load"),
        (
            "The requested API version [22] is not available, only API versions [1, 17] are supported",
            "binding-version-mismatch",
            "1.22 and loaded the library of 1.17",
        ),
        (
            "The engine plan file is generated on an incompatible device, expecting compute 8.9 got compute 7.0",
            "tensorrt-engine-incompatible",
            "compute 8.9, got 7.0",
        ),
        ("This session cannot use the graph capture feature as requested", "cuda-graph-refused", "CUDA graph"),
        ("\tlibcublasLt.so.12 => not found", "cuda-library-missing", "libcublasLt.so.12, a library of CUDA 12"),
        ('x.dll" which depends on "cublasLt64_12.dll" which is missing.', "cuda-library-missing", "cublasLt64_12.dll"),
        (
            "OrtSessionOptionsAppendExecutionProvider_Cuda: Failed to load shared library",
            "cuda-library-missing",
            "CUDA",
        ),
        ("libcuda.so.1: cannot open shared object file", "driver-absent", "libcuda.so.1"),
        ("nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8", "driver-too-old", "12.8"),
        ("nvidia-container-cli: mount error: file exists", "container-toolkit-failed", "mount"),
        ("0/2 nodes are available: 2 Insufficient nvidia.com/gpu.", "gpu-not-schedulable", "Kubernetes"),
        ("Failed to initialize NVML: Insufficient Permissions", "gpu-permission-denied", "device files"),
        ("Fatal error: a.b:Foo(-1) is not a registered function/op", "operator-not-implemented", "a.b:Foo"),
        (
            "Load model from a.onnx failed:Load model a.onnx failed. File doesn't exist",
            "model-file-missing",
            "at a.onnx.",
        ),
        ("Required inputs (['x']) are missing from input feed (['z']).", "input-name-mismatch", "['x']"),
        ("Invalid rank for input: x Got: 1 Expected: 2", "input-shape-mismatch", "x was fed with rank 1"),
        (
            "while running MaxPool node. CUDNN error executing cudnnPoolingForward(h)",
            "cudnn-execution-failed",
            "MaxPool",
        ),
        ("ValueError: failed to create the TensorRT engine for a.onnx", "tensorrt-build-failed", "build an engine"),
        ("[detector] could not build a TRT engine", "tensorrt-build-failed", "build an engine"),
        ("TensorRT engine build failed after 12 s", "tensorrt-build-failed", "build an engine"),
        ("While parsing node number 2 [If]\nIn function checkDet:\n[8] false", "operator-not-implemented", "Det."),
        ("Segmentation fault (core dumped)", "crashed", "SIGSEGV"),
        ("ml-1 exited with code 132", "crashed", "SIGILL"),
        ("Main process exited, code=dumped, status=6/ABRT", "crashed", "aborted"),
        ("Command 'app' died with <Signals.SIGKILL: 9>.", "host-out-of-memory", "SIGKILL"),
        ("Reason: OOMKilled\nExit Code: 137", "host-out-of-memory", "its container or its host"),
        ("while running Expand node. Status Message: std::bad_alloc", "host-out-of-memory", "Expand"),
        ("FAIL : /src/onnxruntime/core/optimizer/reshape_fusion.cc:31 x was false.", "optimiser-bug", "optimised"),
        ("INVALID_GRAPH : This is an invalid model. Type Error: input (InsertedCast_x)", "optimiser-bug", "optimised"),
        ("/src/onnxruntime/core/framework/allocation_planner.cc:5 f() entry was false.", "runtime-bug", "own state"),
        ("while running Gather node. Status Message: Missing Input: token_type_ids", "input-name-mismatch", "token_"),
        ("while running Add node. Status Message: Missing Input: norm.bias", "runtime-bug", "norm.bias"),
        (
            "while running Gather node. indices element out of data bounds, idx=9 must be within the inclusive range "
            "[-2,1]",
            "input-out-of-range",
            "index 9, and its table ends at 1",
        ),
        ("Error response from daemon: AMD CDI spec not found", "container-toolkit-missing", "no NVIDIA hook"),
        ("Allocate failed due to requested number of devices unavailable for a/b", "gpu-not-schedulable", "plugin"),
        (" ".join("[E:onnxruntime:] Invalid rank for input: x Got: 1 Expected: 2"), "input-shape-mismatch", "x was"),
        (f"Failed to allocate memory for requested buffer of size {2**62}", "runtime-bug", "no machine has"),
        ("app-0  0/1  ImagePullBackOff  0  2m", "image-missing", "pulled"),
    ],
)
def test_the_message_uses_what_the_line_says(log, code, words):
    [finding] = findings(log)
    assert (finding.code, finding.severity) == (code, "error")
    assert words in finding.message


def test_a_missing_library_is_one_finding_with_a_fix_for_its_versions():
    [finding] = findings("\x1b[1;31m2025-03-01 10:00:00.1 " + NO_CUDNN)
    assert finding.code == "cudnn-missing"
    assert 'pip install "nvidia-cudnn-cu12~=9.0"' in finding.fix
    assert finding.evidence == NO_CUDNN.splitlines()[0]


def test_a_message_with_several_causes_says_how_to_tell_them_apart():
    [finding] = findings("CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version")
    assert "\n- The driver is too old: `nvidia-smi`" in finding.message
    assert "\n- There is no driver" in finding.message


@pytest.mark.parametrize(
    ("cause", "consequence", "code"),
    [
        ("WARNING: The NVIDIA Driver was not detected.", "CUDA failure 35: ?", "driver-absent"),
        ("Failed to initialize NVML: Unknown Error", NO_GPU, "gpu-access-lost"),
        ("CUDA failure 2: out of memory", "CUDNN_STATUS_INTERNAL_ERROR", "gpu-out-of-memory"),
        ("CUDNN_STATUS_ALLOC_FAILED", "CUDNN error executing cudnnCreate(&h)", "gpu-out-of-memory"),
        ("cuDNN is unavailable for CUDA Execution Provider: x", "9 : NOT_IMPLEMENTED : Conv", "cudnn-missing"),
        ("models stamped with opset version 7 or above", "9 : NOT_IMPLEMENTED : Add(6)", "unsupported-opset"),
    ],
)
def test_a_consequence_is_not_a_finding_of_its_own(cause, consequence, code):
    assert codes(consequence) != [code]
    assert codes(f"{cause}\n{consequence}") == codes(f"{consequence}\n{cause}") == [code]


def test_separate_problems_are_each_reported_once_and_errors_first():
    log = f"3 Memcpy nodes are added to the graph\nUnexpected input data type\n{NO_GPU}\n" * 3
    assert codes(log) == ["no-device-visible", "input-dtype-mismatch", "cpu-node-fallback"]


@pytest.mark.parametrize(
    "log",
    [
        "",
        HEALTHY,
        '{"level": "info", "msg": "done", "error": null}',
        "max abs error: 1.2e-07\n0 errors, 0 failed\nerror_rate=0.0",
        "loaded libcudnn.so.9\nlibcublas.so.12 => /usr/lib/libcublas.so.12 (0x7f00)",
        "CUDA Version: 12.4\n100 requests\ncudaMalloc took 35 ms",
        "About to build the TensorRT engine\nTensorRT engine build took 12 s",
        "NOTE: CUDA Forward Compatibility mode ENABLED.",
        '[W:onnxruntime:Default] GPU device discovery failed: Failed to open file: "/sys/class/drm/card0"',
        "[E:onnxruntime:Default, env.cc:374] pthread_setaffinity_np failed for thread: 6, error code: 22 error msg: x",
        "W tensorflow/dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: "
        "cannot open shared object file",
        "UserWarning: Plan failed with a cudnnException: cudnn_status: CUDNN_STATUS_NOT_SUPPORTED",
        "app exited with code 0\nExited (143) 2 hours ago\nExit Code: 0\nreceived signal 15",
        '"OOMKilled": false,',
        "Installed a handler for SIGSEGV",
        "[06/13/24 02:09:48] ERROR    Worker (pid:8) was sent SIGINT!",
        "Log level: ERROR\nthe mean error is small",
        "Error in cpuinfo: prctl(PR_SVE_GET_VL) failed",
        "Error in cpuinfo: failed to parse the list of possible processors in /sys/devices/system/cpu/possible",
        "[W:onnxruntime:, graph.cc:1] /src/core/optimizer/constant_folding.cc:2 Could not find a CPU kernel",
        "[I] [TRT] No importer registered for op: NMS_TRT. Attempting to import as plugin.",
        '{"msg": "failed to load the cache, so it starts empty", "level": "warning"}',
        "Warning  Unhealthy  3s  kubelet  Readiness probe failed: connection refused",
    ],
)
def test_a_healthy_log_or_a_harmless_warning_is_no_error(log):
    assert [finding for finding in findings(log) if finding.severity == "error"] == []


@pytest.mark.parametrize(
    "line",
    [
        "ValueError: the moon is full",
        "[E:onnxruntime:, session.cc:1 Run] the moon is full",
        "CUDA failure 1001: the moon is full",
        "ERROR the moon is full",
        "ERROR failed to get info on the moon",
        "target/debug/app: error: the moon is full",
        "Warning FailedMount 3m kubelet the moon is full",
        "Reason: CrashLoopBackOff",
        "[app] 7 - 2:12:41 PM ERROR [jobs] the moon is full",
        "E0322 10:24:45.307722 163830 main.go:278] the moon is full",
        "exec /app/serve: exec format error",
        "kubelet Warning Failed Error response from daemon: the moon is full",
        "INFO app exited with code 3",
        "thread 'main' panicked at src/main.rs:1:1",
        "terminating with uncaught exception of type Moon",
        r"OSError: C:\new\runtimes\native\moon.dll is full",
    ],
)
def test_an_error_that_matches_nothing_is_reported_as_unknown_with_its_line(line):
    [finding] = findings(f"{HEALTHY}{line}\n{HEALTHY}")
    assert (finding.code, finding.severity, finding.evidence) == ("unknown-error", "error", line)


def test_an_unknown_error_of_onnx_runtime_says_what_the_log_shows_and_what_to_try():
    [finding] = findings(
        "[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Non-zero status code returned while running Resize node. "
        "Name:'/up/Resize' Status Message: /src/core/providers/cuda/tensor/upsample.cc:7 the moon is full\n"
        "Aborted (core dumped)"
    )
    assert finding.code == "unknown-error"
    assert "status RUNTIME_EXCEPTION, operator Resize, node /up/Resize, provider cuda." in finding.message
    assert "the moon is full" in finding.evidence
    assert "on the CPU provider" in finding.fix


def test_an_error_is_seen_wherever_a_json_record_has_its_level():
    assert codes('{"msg": "the moon is full", "level": "error"}') == ["unknown-error"]


def test_a_failed_arena_is_the_gpus_unless_the_log_points_to_the_host():
    failure = "Failed to allocate memory for requested buffer of size {}".format
    assert codes(failure(10**9)) == codes(f"CUDAExecutionProvider\n{failure(10**11)}") == ["gpu-out-of-memory"]
    assert codes(failure(10**11)) == codes(f"CPUExecutionProvider\n{failure(10**9)}") == ["host-out-of-memory"]


def test_the_fixes_of_public_reports_fit_an_amd_gpu_and_a_wrapped_path(reports):
    fixes = {report["source"].split("/")[4]: findings(report["log"])[0].fix for report in reports[47:]}
    assert "HSA_OVERRIDE_GFX_VERSION" in fixes["frigate"]
    assert "'onnxruntime_pybind11_state.cpython-310-x86_64-linux-gnu.so'" in fixes["docker-immich"]


def test_a_known_warning_does_not_hide_an_unknown_error():
    assert codes("3 Memcpy nodes are added to the graph\nKeyError: 'x'") == ["unknown-error", "cpu-node-fallback"]


def test_evidence_keeps_no_secret():
    [finding] = findings("OSError: can't reach https://me:hunter2@models.test/a.onnx")
    assert "hunter2" not in finding.evidence


@given(st.integers(-300, 300))
def test_a_failure_is_found_whole_wherever_an_endless_line_is_cut(offset):
    log = b"x" * (BLOCK_BYTES + offset) + b" " + NO_CUDNN.replace("\n", " ").encode() + b"y" * BLOCK_BYTES
    [finding] = findings(log)
    assert finding.code == "cudnn-missing"
    assert "CUDA 12" in finding.fix
    assert "libcudnn.so.9" in finding.evidence.replace(" ", "")
    assert len(finding.evidence) <= 500


@given(st.text(), st.text())
def test_no_text_around_a_failure_hides_it(before, after):
    found = findings(f"{before}\n{NO_GPU}\n{after}")
    assert "no-device-visible" in [finding.code for finding in found]
    assert all(finding.evidence.isprintable() for finding in found)


@pytest.mark.parametrize("filler", [HEALTHY, "x", "\\", "\n", "1"], ids=["lines", "x", "backslash", "blank", "digit"])
def test_memory_does_not_grow_with_the_log(filler):
    log = (filler * (6_000_000 // len(filler)) + f"\n{NO_GPU}").encode()
    codes(NO_GPU)
    tracemalloc.start()
    try:
        assert codes(log) == ["no-device-visible"]
        assert tracemalloc.get_traced_memory()[1] < len(log)
    finally:
        tracemalloc.stop()


def test_every_signature_can_be_worded_from_what_it_captures():
    known = {signature.code for signature in load_signatures()}
    for signature in load_signatures():
        groups = {name for pattern in signature.patterns + signature.details for name in re.compile(pattern).groupindex}
        for templates in (signature.messages, signature.fixes):
            fields = [{name for _, name, _, _ in string.Formatter().parse(text) if name} for text in templates]
            assert set().union(*fields) <= groups, signature.code
            assert not fields[-1], signature.code
        assert signature.source
        assert set(signature.explains) <= known - {signature.code}


def test_a_cause_ranks_above_its_consequences_so_two_never_cancel_out():
    signatures = load_signatures()
    last = {signature.code: rank for rank, signature in enumerate(signatures) if signature.explains}
    for rank, signature in enumerate(signatures):
        first = {code: next(at for at, each in enumerate(signatures) if each.code == code) for code in last}
        assert all(first[code] > rank for code in signature.explains if code in last), signature.code
