"""Which combinations of a matrix's axes the version tables rule out."""

from collections.abc import Mapping

from ortwatch.records.versions import Versions, numbers


def ruled_out(versions: Versions, axes: Mapping[str, str]) -> str | None:
    """The reason. An axis is known by its name, and what is unknown rules out nothing."""
    values = _by_component(axes)
    version = values.get("ort") or values.get("onnxruntime")
    if not (release := versions.of_onnxruntime(version)):
        return None
    for library, needed in (("CUDA", release.cuda), ("cuDNN", release.cudnn)):
        given = numbers(values.get(library.lower()))[:1]
        if given and given[0] != needed and given[0] < 100:  # 118 is how some indexes write 11.8.
            return f"onnxruntime-gpu {version} needs {library} {needed}"
    return None


def names_cuda(axes: Mapping[str, str]) -> bool:
    return not _by_component(axes).keys().isdisjoint(["cuda", "cudnn"])


def _by_component(axes: Mapping[str, str]) -> dict[str, str]:
    return {name.lower().removesuffix("_version"): value for name, value in axes.items()}
