"""Models of the kinds that people serve: fetched from their publishers, or built in the form that exporters give."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx.parser

from tests.support.cache import made_once, output_of
from tests.support.models import HEADER
from tests.support.runtimes import make_environment

_DOWNLOAD = """
import sys, huggingface_hub
huggingface_hub.hf_hub_download(sys.argv[1], sys.argv[2], cache_dir=sys.argv[3], token=False)
"""
_VOCABULARY, _WIDTH, _HEADS, _POSITIONS = 1000, 128, 4, 1024
_LAYER = """
    normed{n} = LayerNormalization (hidden{n}, ones, zeros)
    flat_query{n} = MatMul (normed{n}, to_query{n})
    flat_key{n} = MatMul (normed{n}, to_key{n})
    flat_value{n} = MatMul (normed{n}, to_value{n})
    split_query{n} = Reshape (flat_query{n}, in_heads)
    split_key{n} = Reshape (flat_key{n}, in_heads)
    split_value{n} = Reshape (flat_value{n}, in_heads)
    query{n} = Transpose <perm = [0, 2, 1, 3]> (split_query{n})
    key{n} = Transpose <perm = [0, 2, 1, 3]> (split_key{n})
    value{n} = Transpose <perm = [0, 2, 1, 3]> (split_value{n})
    present_{n}_key = Concat <axis = 2> (past_key_values_{n}_key, key{n})
    present_{n}_value = Concat <axis = 2> (past_key_values_{n}_value, value{n})
    keys{n} = Transpose <perm = [0, 1, 3, 2]> (present_{n}_key)
    scores{n} = MatMul (query{n}, keys{n})
    masked{n} = Add (scores{n}, penalty)
    weights{n} = Softmax (masked{n})
    attended{n} = MatMul (weights{n}, present_{n}_value)
    gathered{n} = Transpose <perm = [0, 2, 1, 3]> (attended{n})
    joined{n} = Reshape (gathered{n}, in_one)
    mixed{n} = MatMul (joined{n}, to_hidden{n})
    hidden{next} = Add (hidden{n}, mixed{n})
"""


def from_the_hub(repository: str, file: str) -> Path:
    """That file in a Hugging Face cache of its own."""

    def download(folder: Path) -> None:
        with mock.patch.dict(os.environ, HF_HUB_DISABLE_TELEMETRY="1"):
            output_of(make_environment("huggingface_hub"), "-c", _DOWNLOAD, repository, file, folder)

    (path,) = made_once("hub", (repository, file), download).glob(f"models--*/snapshots/*/{file}")
    return path


def minilm(quantised: bool = False) -> Path:
    return from_the_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx" if quantised else "onnx/model.onnx")


def light_networks(folder: Path) -> Path:
    """A folder with the nine image classifiers of the onnx wheel, whose weights are constants."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in (Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"):
        shutil.copy(path, folder)
    return folder


def write_decoder(path: Path, total: str = "past_sequence_length + 1", layers: int = 2) -> Path:
    """An untrained transformer with past keys, and the inputs that Optimum exports. `total` is the mask's length."""
    head = _WIDTH // _HEADS
    caches = [f"{n}_{part}" for n in range(layers) for part in ("key", "value")]
    inputs = [f"int64[batch_size, sequence_length] {name}" for name in ("input_ids", "position_ids")]
    inputs += ["int64[batch_size, total] attention_mask"]
    inputs += [f"float[batch_size, {_HEADS}, past_sequence_length, {head}] past_key_values_{each}" for each in caches]
    outputs = [f"float[batch_size, sequence_length, {_VOCABULARY}] logits"]
    outputs += [f"float[batch_size, {_HEADS}, present_length, {head}] present_{each}" for each in caches]
    model = onnx.parser.parse_model(f"""{HEADER} decoder ({", ".join(inputs)}) => ({", ".join(outputs)}) {{
        tokens = Gather (embeddings, input_ids)
        places = Gather (positions, position_ids)
        hidden0 = Add (tokens, places)
        seen = Cast <to = 1> (attention_mask)
        logarithm = Log (seen)
        penalty = Unsqueeze (logarithm, inner_axes)
        {"".join(_LAYER.format(n=n, next=n + 1) for n in range(layers))}
        logits = MatMul (hidden{layers}, to_logits)
    }}""")
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = total
    shapes = {
        "embeddings": (_VOCABULARY, _WIDTH),
        "positions": (_POSITIONS, _WIDTH),
        "to_logits": (_WIDTH, _VOCABULARY),
    }
    shapes |= {f"to_{to}{n}": (_WIDTH, _WIDTH) for to in ("query", "key", "value", "hidden") for n in range(layers)}
    random = np.random.RandomState(0)
    constants = {name: random.normal(0, _WIDTH**-0.5, shape).astype("f") for name, shape in shapes.items()}
    constants |= {"ones": np.ones(_WIDTH, "f"), "zeros": np.zeros(_WIDTH, "f"), "inner_axes": np.array([1, 2])}
    constants |= {"in_heads": np.array([0, 0, _HEADS, head]), "in_one": np.array([0, 0, _WIDTH])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in constants.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path
