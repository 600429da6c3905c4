"""Each test runs in the network of one real cluster, and in a namespace of its own."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, running_cluster
from tests.support.images import patched_image
from tests.support.processes import eventually
from tests.targets.conftest import portable, start, suite  # noqa: F401


@pytest.fixture(scope="session")
def cluster(ort_image, library_image, portable_python):
    """It asks for all that is downloaded, since there is no route out of its network."""
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def good(cluster, ort_image):
    return cluster.push(patched_image(ort_image, ""), "app:good")


@dataclass(frozen=True)
class Namespace:
    cluster: Cluster
    name: str
    folder: Path

    @property
    def flag(self):
        return f"--namespace={self.name}"

    def kubectl(self, *arguments, stdin=None):
        return self.cluster.kubectl(self.flag, *arguments, stdin=stdin)

    def pods(self):
        return self.cluster.items("pods", self.flag, "--selector=ortwatch.agent")

    def wait_until_empty(self):
        eventually(lambda: not self.cluster.items("pods,jobs", self.flag), lambda: self.kubectl("get", "pods,jobs"))

    def template(self, spec=None, **container):
        """The path of a Pod with these fields."""
        pod = {"kind": "Pod", "spec": {"containers": [{"name": "app", **container}], **(spec or {})}}
        (self.folder / "pod.json").write_text(json.dumps(pod))
        return str(self.folder / "pod.json")


@pytest.fixture(autouse=True)
def namespace(cluster, tmp_path):
    with cluster.entered():
        made = Namespace(cluster, cluster.new_namespace(), tmp_path)
        yield made
        made.kubectl("delete", "deployments,jobs,pods", "--all", "--wait=false")


@pytest.fixture
def start_pod(start, namespace):  # noqa: F811
    return lambda image, **options: start(f"k8s:{image}", namespace=namespace.name, **options)


@pytest.fixture
def one_gpu(cluster):
    cluster.offer_gpus(1)
    yield
    cluster.offer_gpus(None)
