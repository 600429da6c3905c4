"""Each way in which a pod fails has its own finding, and no pod outlives its run."""

import os
import signal
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.records.case import Case
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.request import TargetOptions, silent
from ortwatch.targets.kinds import parse_target
from tests.support.builds import with_each_session
from tests.support.cluster import REGISTRY
from tests.support.command import ORTWATCH, run
from tests.support.images import patched_image
from tests.support.processes import eventually, running
from tests.support.records import a_result, a_run

pytestmark = pytest.mark.cluster


@contextmanager
def failing(code, evidence=""):
    with pytest.raises(OrtwatchError) as raised:
        yield
    finding = raised.value.finding
    assert (finding.code, evidence in (finding.evidence or "")) == (code, True), finding


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("ORTWATCH_POD_TIMEOUT", "0")


def test_a_suite_that_needs_a_gpu_exits_3_where_none_is_free(namespace, good, suite, impatient):
    outcome = run(suite, f"--target=k8s:{good}", namespace.flag, "--provider=cuda")
    assert (outcome.code, outcome.codes()) == (3, ["gpu-not-schedulable"])
    assert "Insufficient nvidia.com/gpu" in outcome.findings()[0]["evidence"]
    namespace.wait_until_empty()


def test_a_node_selector_that_no_node_has(namespace, start_pod, good, impatient):
    with failing("pod-not-schedulable", "node affinity/selector"):
        start_pod(good, pod_template=namespace.template({"nodeSelector": {"pool": "absent"}}))


def test_an_image_that_the_registry_lacks(start_pod):
    with failing("image-missing", "not found"):
        start_pod(f"{REGISTRY}/app:absent")


def test_a_nodes_old_copy_is_not_measured_when_the_pull_fails(cluster, start_pod, ort_image):
    image = cluster.push(patched_image(ort_image, "# withdrawn"), "withdrawn:1")
    start_pod(image)
    (cluster.folder / "registry/docker/registry/v2/repositories/withdrawn/_manifests/tags/1/current/link").unlink()
    with failing("image-missing", "not found"):
        start_pod(image)


def test_a_digest_from_the_history_is_pulled_only_from_the_targets_own_repository(
    cluster, namespace, start, start_pod, good
):
    first = start_pod(good)
    image = replace(first.target.image, digest=f"{REGISTRY}/elsewhere@{first.target.build_id}")
    assert start(first.target.earlier(replace(first.build, image=image))).target.build_id == first.target.build_id
    assert "/v2/elsewhere/" not in (cluster.folder / "docker-registry.log").read_text()
    assert "elsewhere" not in namespace.kubectl("get", "pods", "--output=json")
    by_id = replace(image, digest=None, id=f"sha256:{'1' * 64}")
    assert first.target.earlier(replace(first.build, image=by_id)) is None


def test_a_track_that_had_cuda_asks_for_a_gpu_where_no_node_offers_one(namespace, good, suite, impatient):
    save_run(Database(None), a_run(replace(a_result(), case=Case("double", "double", "cuda", 1)), track="app"))
    outcome = run(suite, f"--target=k8s:{good}", namespace.flag, "--track=app")
    assert (outcome.code, outcome.codes()) == (3, ["gpu-not-schedulable"])


def test_a_build_with_cuda_is_not_run_on_the_cpu_because_the_first_pod_lost_the_gpu(
    cluster, start_pod, good, ort_image, one_gpu
):
    with_cuda = "get_available_providers = lambda: ['CUDAExecutionProvider', 'CPUExecutionProvider']"  # A stand-in.
    start_pod(good)
    with failing("gpu-not-shared"):
        start_pod(cluster.push(patched_image(ort_image, with_cuda), "app:cuda"))


def test_a_secret_that_is_missing(namespace, start_pod, good):
    with failing("pod-not-started", 'secret "absent" not found'):
        start_pod(good, pod_template=namespace.template(envFrom=[{"secretRef": {"name": "absent"}}]))


def test_a_misspelt_field(namespace, start_pod, good):
    with failing("bad-pod-template", "nodeSelecter"):
        start_pod(good, pod_template=namespace.template({"nodeSelecter": {"pool": "gpu"}}))


def test_a_full_quota(cluster, namespace, start_pod, good):
    namespace.kubectl("create", "quota", "none", "--hard=pods=0")
    eventually(lambda: cluster.items("quota", namespace.flag)[0]["status"].get("used"))
    with failing("quota-exceeded", "exceeded quota: none"):
        start_pod(good)
    namespace.wait_until_empty()


def test_a_policy_that_refuses_the_pod(namespace, start_pod, good):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    with failing("pod-refused", "violates PodSecurity"):
        start_pod(good)


@pytest.mark.parametrize(("resources", "lacking"), [("pods", '"jobs"'), ("pods,jobs.batch", '"pods/exec"')])
def test_a_missing_right(cluster, namespace, start_pod, good, monkeypatch, resources, lacking):
    namespace.kubectl("create", "role", "some", "--verb=create,get,delete", f"--resource={resources}")
    namespace.kubectl("create", "rolebinding", "some", "--role=some", f"--serviceaccount={namespace.name}:default")
    config = namespace.folder / "kubeconfig"
    config.write_text((cluster.folder / "kubeconfig").read_text())
    token = namespace.kubectl("create", "token", "default").strip()
    cluster.kubectl(f"--kubeconfig={config}", "config", "set-credentials", "admin", f"--token={token}")
    with monkeypatch.context() as patch, failing("cluster-forbidden", lacking):
        patch.setenv("KUBECONFIG", str(config))
        start_pod(good)


def test_an_eviction(namespace, start_pod, good):
    started = start_pod(good)
    name = namespace.pods()[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    address = f"/api/v1/namespaces/{namespace.name}/pods/{name}/eviction"
    namespace.kubectl("create", f"--raw={address}", "--filename=-", stdin=eviction)
    with failing("pod-evicted"):
        eventually(lambda: started.agent.end_child())


def test_a_kill_for_memory(namespace, good):
    template = namespace.template(resources={"limits": {"memory": "40Mi"}})
    target = parse_target(f"k8s:{good}", TargetOptions(namespace=namespace.name, pod_template=template))
    with closing(target.start(silent)) as agent, failing("pod-out-of-memory"):
        agent.write("/dev/shm/large", [bytes(32 << 10)] * 2000)


@pytest.fixture
def hanging_run(cluster, namespace, ort_image, suite):
    """Starts a command whose model never loads, and waits until it has a pod that runs."""
    image = cluster.push(patched_image(ort_image, with_each_session("__import__('time').sleep(900)")), "app:hanging")

    @contextmanager
    def hanging_run(*command):
        flags = "run", suite, "--direct", f"--target=k8s:{image}", namespace.flag
        with running(*command, *flags, log=namespace.folder / "hanging.log") as controller:
            phases = lambda: [pod["status"]["phase"] for pod in namespace.pods()]  # noqa: E731
            eventually(lambda: phases() == ["Running"], controller.log.read_text)
            yield controller.process

    return hanging_run


def test_a_run_waits_for_its_node_and_not_for_its_host_and_sigkill_frees_the_node(
    cluster, namespace, hanging_run, good, suite
):
    elsewhere = f"--namespace={cluster.new_namespace()}"
    with hanging_run(*ORTWATCH) as first:
        assert not Path(os.environ["ORTWATCH_LOCK"]).exists()
        waiting = run(suite, f"--target=k8s:{good}", elsewhere, ORTWATCH_LOCK_TIMEOUT=0, ORTWATCH_POD_TIMEOUT=0)
        assert (waiting.code, waiting.codes()) == (3, ["lock-timed-out"])
        first.kill()
        namespace.wait_until_empty()


def test_the_cluster_removes_the_pods_of_a_controller_whose_whole_host_has_died(namespace, hanging_run):
    # The lease is shortened, and no watcher is left to clean up.
    controller = (
        "from ortwatch.targets.kubernetes import reservation as r; from ortwatch.cli import main; "
        "r.LEASE_SECONDS, r.RENEWAL_SECONDS = 15, 1; "
        "Watcher = r.Watcher; r.Watcher = lambda _: Watcher(['true']); main()"
    )
    with hanging_run(sys.executable, "-c", controller) as process:
        jobs = lambda: namespace.cluster.items("jobs", namespace.flag)  # noqa: E731
        eventually(lambda: jobs()[0]["spec"]["activeDeadlineSeconds"] > 15)
        os.killpg(process.pid, signal.SIGKILL)
        namespace.wait_until_empty()
