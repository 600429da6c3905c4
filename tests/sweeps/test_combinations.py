import pytest

from ortwatch.data.tables import load_versions
from ortwatch.sweeps.targets import ruled_out


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"ort": "1.18.0", "cuda": "12.4.1", "cudnn": "8"}, "onnxruntime-gpu 1.18.0 needs CUDA 11"),
        ({"ORT_VERSION": "1.22.0", "CUDA_VERSION": "12", "CUDNN": "8.9.7"}, "onnxruntime-gpu 1.22.0 needs cuDNN 9"),
        ({"onnxruntime": "1.27.0", "cuda": "12.8.1-cudnn"}, "onnxruntime-gpu 1.27.0 needs CUDA 13"),
        ({"ort": "1.22.0", "cuda": "12", "cudnn": "9"}, None),
        ({"ort": "1.22.0"}, None),
        ({"ort": "1.99.0", "cuda": "11"}, None),
        ({"ort": "1.18.0", "cuda": "118", "cudnn": "cudnn8"}, None),
        ({"cuda": "11", "cudnn": "9"}, None),
    ],
)
def test_only_what_the_tables_know_to_be_wrong_is_ruled_out(axes, reason):
    assert ruled_out(load_versions(), axes) == reason
