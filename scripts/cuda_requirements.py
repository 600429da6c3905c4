"""Prints the onnxruntime-gpu and CUDA libraries that this machine's driver and GPUs can use, as pip requirements.

It prints none where there is no NVIDIA driver. The choice is the one that `ortwatch doctor` advises.
"""

import platform
import subprocess
import sys

from ortwatch.data.tables import load_versions, numbers
from ortwatch.doctor.subject import best_fit, capability_number

OLDEST = "1.22"  # as in pyproject.toml


def requirements_for(driver: str, capabilities: list[int]) -> tuple[str, ...]:
    fit = best_fit(load_versions(), driver, capabilities, platform.python_version())
    if not fit or numbers(fit.release.release) < numbers(OLDEST):
        gpus = " and ".join(str(each / 10) for each in capabilities)
        raise ValueError(
            f"no onnxruntime-gpu from {OLDEST} on fits driver {driver}, compute capability {gpus} and this Python"
        )
    return fit.requirements


def driver_and_capabilities() -> tuple[str, list[int]]:
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    rows = [line.partition(", ") for line in answer.stdout.splitlines()]
    capabilities = [number for _, _, capability in rows if (number := capability_number(capability))]
    if not rows or len(capabilities) < len(rows):
        raise ValueError(f"nvidia-smi said: {(answer.stdout + answer.stderr).strip()}")
    return rows[0][0], sorted(set(capabilities))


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
