"""Prints the onnxruntime-gpu and CUDA libraries that this machine's driver and GPUs can use, as pip requirements.

It prints none where there is no NVIDIA driver. The limits come from NVIDIA's CUDA compatibility guide and cuDNN
support matrix, and from the GPU code that each wheel holds.
"""

import platform
import subprocess
import sys

WHEEL = "onnxruntime-gpu[cuda,cudnn]"
# From 1.29 the wheels have code for these compute capabilities, and no PTX to compile for others.
NEWEST_CAPABILITIES = {7.5, 8.0, 8.6, 8.9, 9.0, 12.0}


def requirements_for(driver: int, capabilities: set[float]) -> list[str]:
    if driver < 525:
        raise ValueError(f"driver {driver} is older than the 525 that CUDA 12 needs. Fix: upgrade the driver")
    if min(capabilities) < 6.0:
        raise ValueError(f"onnxruntime-gpu has no code for compute capability {min(capabilities)}; it starts at 6.0")
    if driver >= 580 and capabilities <= NEWEST_CAPABILITIES:
        return [f"{WHEEL}>=1.29"]
    if driver >= 580 and capabilities <= NEWEST_CAPABILITIES | {10.0}:
        return [f"{WHEEL}==1.28.*"]
    cuda_12 = f"{WHEEL}>=1.22,<1.27"
    return [cuda_12, "nvidia-cudnn-cu12<9.11"] if min(capabilities) < 7.5 else [cuda_12]


def driver_and_capabilities() -> tuple[int, set[float]]:
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    try:
        drivers, capabilities = zip(*(line.split(",") for line in answer.stdout.splitlines()), strict=True)
        return int(drivers[0].split(".")[0]), set(map(float, capabilities))
    except ValueError:
        raise ValueError(f"nvidia-smi said: {(answer.stdout + answer.stderr).strip()}") from None


def main() -> None:
    try:
        gpus = driver_and_capabilities()
        if platform.machine() != "x86_64":
            raise ValueError(f"ortwatch installs onnxruntime-gpu only on x86-64, and this is {platform.machine()}")
        print("\n".join(requirements_for(*gpus)))
    except FileNotFoundError:
        pass
    except (ValueError, subprocess.TimeoutExpired) as error:
        print(f"No CUDA libraries were installed: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
