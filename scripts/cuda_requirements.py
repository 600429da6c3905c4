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
    machine = platform.machine()
    fit = best_fit(load_versions(), driver, capabilities, platform.python_version(), machine)
    if not fit or numbers(fit.release.release) < numbers(OLDEST):
        gpus = " and ".join(str(each / 10) for each in capabilities)
        facts = f"driver {driver}, compute capability {gpus} and this Python"
        raise ValueError(f"no onnxruntime-gpu for {machine} from {OLDEST} on fits {facts}")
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
        print("\n".join(requirements_for(*driver_and_capabilities())))
    except FileNotFoundError:
        pass
    except (ValueError, subprocess.TimeoutExpired) as error:
        print(f"No CUDA libraries were installed: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
