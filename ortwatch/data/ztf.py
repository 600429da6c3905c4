"""List the six classifiers that the boom broker runs on Zwicky Transient Facility alerts, and their sources.

ACAI is by Dmitry Duev and BTSbot by Nabeel Rehemtulla, both under the MIT licence.
"""

import hashlib
import os
import re
from dataclasses import dataclass

from ortwatch.agent.graph import LFS_POINTER
from ortwatch.records.finding import MeasureError

COMMIT = "8ebd463d63b56ba841061c5b9f81e142941227a8"
ADDRESS = f"https://media.githubusercontent.com/media/boom-astro/boom/{COMMIT}/data/models"
MIRROR = "ORTWATCH_ZTF_URL"
BOOM_SETTINGS = (
    "batches = 750",  # It pads every batch to this size.
    "samples = 3",  # On a CPU, such a batch can take seconds.
    'session.config."session.disable_cpu_ep_fallback" = "1"',
)


@dataclass(frozen=True)
class TensorNames:
    features: str
    """Names the input of shape (batch, 25)."""
    images: str
    """Names the input of shape (batch, 63, 63, 3)."""
    score: str


@dataclass(frozen=True)
class Classifier:
    file: str
    signature: TensorNames
    score: float
    """As published, for features of 0.5 and pixels of 0.1."""
    size: int
    sha256: str


ACAI = TensorNames("features", "triplets", "score")
BTSBOT = TensorNames("metadata", "triplet", "fc_out")


def _acai(letter: str, score: float, size: int, sha256: str) -> Classifier:
    return Classifier(f"acai_{letter}.d1_dnn_20201130.onnx", ACAI, score, size, sha256)


# Sizes and hashes are from the Git LFS pointers at that commit.
MODELS = (
    _acai("h", 0.0, 35206, "627893ad62a654f4a72f9fa84fd414e0a8042c479ef50cc08236b7ed962c411b"),
    _acai("n", 0.000002, 35206, "f380616f6fca1ce1034a9b72f3509558c0083d846ea80b8d85236cfbc78248ad"),
    _acai("v", 1.0, 35184, "4dac7ce1b1f8f4db05a0ec36527f84c5745afd6e83afec225dddc8df37efbe5e"),
    _acai("o", 0.0, 35203, "d58eac9f98a3c1df0e00c5391d5bbc70f337196833b94c9f799dcb1f70797d1c"),
    _acai("b", 0.802032, 35206, "8e19725bf2778c175d55f9810008648067ef6ceb11d9521c9bdc786faa74bd8b"),
    Classifier(
        "btsbot-v1.0.1.onnx", BTSBOT, 0.0, 916071, "ad16e6be9719fca9613187e3bc80095a9852af3c6e1d1fd24edfc1f023348da4"
    ),
)


def suite_entry(model: Classifier) -> list[str]:
    names = model.signature
    return [
        f'path = "{model.file}"',
        f"inputs = {{ {names.features} = 0.5, {names.images} = 0.1 }}",
        f"expected = {{ {names.score} = {model.score:.6f} }}",
    ]


def download(model: Classifier) -> bytes:
    address = f"{(os.environ.get(MIRROR) or ADDRESS).rstrip('/')}/{model.file}"
    content = _fetch(address, model.size)
    sha256 = hashlib.sha256(content).hexdigest()
    if sha256 == model.sha256:
        return content
    if content.startswith(LFS_POINTER):
        cause = "it is a Git LFS pointer, not the model"
    elif len(content) > model.size:
        cause = f"it is longer than the pinned {model.size} bytes"
    elif len(content) < model.size:
        cause = f"it has {len(content)} bytes, not the pinned {model.size}"
    else:
        cause = f"its SHA-256 is {sha256}, not the pinned {model.sha256}"
    raise _failure(address, cause)


def _fetch(address: str, size: int) -> bytes:
    import httpx

    content = bytearray()
    try:
        with httpx.stream("GET", address, follow_redirects=True, timeout=30) as response:
            if not response.is_success:
                raise _failure(address, f"the server answered {response.status_code} {response.reason_phrase}")
            for piece in response.iter_bytes():
                content += piece
                if len(content) > size:
                    break
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise _failure(address, str(error) or type(error).__name__) from None
    return bytes(content)


def _failure(address: str, cause: str) -> MeasureError:
    shown = re.sub(r"^(\w+://)?.*@", r"\1", address)  # a mirror's address may hold a password
    return MeasureError(
        "download-failed",
        f"Couldn't download {shown}: {cause.rstrip('. ')}.",
        f"Check the network and try again, or set {MIRROR} to the address of a folder with boom's models at commit "
        f"{COMMIT[:7]}. `ortwatch run demo` needs no network.",
    )
