import json
import uuid

import pytest

from tests.flows.test_regressions import suite_in
from tests.support.builds import slower_by
from tests.support.cache import output_of
from tests.support.command import ortwatch, run
from tests.support.images import build_image


@pytest.mark.slow
def test_an_image_rebuilt_slower_under_its_tag_is_caught_after_a_prune(podman, ort_image, tmp_path):
    suite, name = suite_in(tmp_path), uuid.uuid4().hex
    tag, ours = f"localhost/ortwatch-tests/{name}:latest", f"--filter=label=test={name}"
    start = f"FROM {ort_image}\nLABEL test={name}\n"
    slower = "COPY slow.py /\nRUN cat /slow.py >> $(find /opt/venv -path '*/onnxruntime/__init__.py')\n"

    def tags():
        images = json.loads(output_of(podman, "images", "--format=json", ours))
        return {(name, image["Id"]) for image in images for name in image.get("Names") or [] if "baseline" in name}

    try:
        build_image(tag, f"{start}LABEL org.opencontainers.image.revision=good")
        first = run(suite, f"--target=podman:{tag}")
        build_image(tag, f"{start}{slower}LABEL org.opencontainers.image.revision=bad", {"slow.py": slower_by(3)})
        output_of(podman, "image", "prune", "--force", ours)

        second = run(suite, f"--target=podman:{tag}")
        assert (first.code, second.code, second.results[0]["compared_by"]) == (0, 1, "pairs")
        assert {"component": "revision", "before": "good", "after": "bad"} in second.json["changes"]

        assert ortwatch("accept", "last").code == 0
        assert run(suite, f"--target=podman:{tag}").code == 0
        assert [f"sha256:{image}" for _, image in tags()] == [second.json["build"]["image"]["id"]]
    finally:
        for each in [tag, *(name for name, _ in tags())]:
            output_of(podman, "rmi", "--ignore", each)
