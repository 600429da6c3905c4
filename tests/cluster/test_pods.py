"""What is started in a pod, and what isn't."""

import json
import os
import shutil
from pathlib import Path

import pytest

from ortwatch.records.finding import MeasureError
from ortwatch.secrets.hiding import hidden_output
from tests.support.cache import output_of, program
from tests.support.driver import StandInGpu, build_driver
from tests.support.images import build_image, derived_image, podman
from tests.support.runtimes import NEWEST

pytestmark = pytest.mark.cluster

DEPLOYMENT = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  replicas: 0
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, runAsUser: 1234, seccompProfile: {type: RuntimeDefault}}
      initContainers: [{name: migrate, image: absent}]
      containers:
        - {name: proxy, image: absent}
        - name: server
          image: IMAGE
          args: [env, "MKL_NUM_THREADS=$(OMP_NUM_THREADS)", python3, app.py]
          env:
            - {name: OMP_NUM_THREADS, value: "3"}
            - {name: UPSTREAM, valueFrom: {secretKeyRef: {name: app, key: upstream}}}
          livenessProbe: {exec: {command: ["false"]}, periodSeconds: 1, failureThreshold: 1}
          resources: {limits: {cpu: 500m, memory: 1Gi}}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
"""


def test_a_deployment_lends_its_settings_but_neither_its_labels_nor_its_other_containers(namespace, start_pod, good):
    namespace.kubectl("create", "secret", "generic", "app", "--from-literal=upstream=plums-in-the-icebox")
    namespace.kubectl("apply", "--filename=-", stdin=DEPLOYMENT.replace("IMAGE", good))
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    path = namespace.folder / "exported.yaml"
    path.write_text(namespace.kubectl("get", "all", "--output=yaml"))
    started = start_pod(good, pod_template=str(path))
    (pod,) = namespace.pods()
    assert started.environment.variables.items() >= {"OMP_NUM_THREADS": "3", "MKL_NUM_THREADS": "3"}.items()
    assert (started.environment.cpu_quota, pod["status"]["qosClass"]) == (0.5, "Guaranteed")
    assert "\nUid:\t1234\t" in started.read("/proc/self/status")
    assert "app" not in pod["metadata"]["labels"] and pod["spec"]["nodeSelector"]
    assert not started.agent.list_files("/var/run/secrets/")
    assert hidden_output("cannot reach plums-in-the-icebox") == "cannot reach ***"
    assert namespace.kubectl("logs", pod["metadata"]["name"], "--all-containers") == ""


@pytest.fixture(scope="module")
def wrapped(cluster, ort_image):
    dockerfile = f"""
        FROM {ort_image}
        COPY --chmod=755 tini setup.sh serve.sh /usr/local/bin/
        ENTRYPOINT ["tini", "--", "setup.sh", "serve.sh"]
        CMD ["python3", "app.py"]
    """
    scripts = {
        "setup.sh": '#!/bin/sh\nexport OMP_NUM_THREADS=7\nexec "$@"',
        "serve.sh": '#!/bin/sh\ntouch /dev/shm/ran\nexport MKL_NUM_THREADS=5\n"$@"',
    }
    return cluster.push(derived_image("scripted", dockerfile, scripts | {"tini": Path(program("tini"))}), "wrapped:1")


@pytest.mark.parametrize("keep", [False, True])
def test_wrappers_are_run_and_a_start_script_is_only_read(start_pod, wrapped, keep):
    started = start_pod(wrapped, keep_entry_point=keep)
    assert started.environment.variables.items() >= {"OMP_NUM_THREADS": "7", "MKL_NUM_THREADS": "5"}.items()
    assert bool(started.agent.list_files("/dev/shm/ran")) == keep  # All the pod's containers share that folder.
    decision = 'tini is a known wrapper, setup.sh ends in exec "$@"; overridden: serve.sh may be the application'
    assert started.target.image.entry_point == f"kept: {'--keep-entry-point' if keep else decision}"


def test_an_image_with_no_shell_runs_its_own_python(cluster, start_pod, ort_image):
    image = cluster.push(derived_image("shell-less", f"FROM {ort_image}\nRUN rm /bin/sh"), "shell-less:1")
    started = start_pod(image)
    assert (started.environment.onnxruntime, started.agent.notes) == (NEWEST, [])


def test_an_image_with_neither_gets_a_python_from_a_helper(
    cluster, start_pod, library_image, good, portable, monkeypatch
):
    monkeypatch.setenv("ORTWATCH_HELPER_IMAGE", good)
    image = cluster.push(derived_image("distroless", f"FROM {library_image}\nRUN rm /bin/sh"), "distroless:1")
    environment = start_pod(image).environment
    assert (environment.onnxruntime, environment.python) == (NEWEST, None)


def test_an_image_that_was_loaded_into_the_node_is_used_and_started_again_by_its_id(
    cluster, start, start_pod, ort_image
):
    name = build_image(f"127.0.0.1:5000/loaded:{cluster.folder.name}", f"FROM {ort_image}\nLABEL loaded=1")
    try:
        cluster.load(name)
        image_id = output_of(podman(), "image", "inspect", "--format=sha256:{{.Id}}", name)
    finally:
        output_of(podman(), "untag", name, name)
    first = start_pod(name)
    assert ([note.code for note in first.agent.notes], first.target.build_id) == (["image-not-pulled"], image_id)
    assert start(first.target.earlier(first.build)).target.build_id == image_id


def test_a_second_pod_is_lent_the_first_ones_gpu_and_refused_if_it_sees_another(
    cluster, namespace, start_pod, good, one_gpu, tmp_path
):
    def start_with(gpu):
        mount = {"name": "driver", "mountPath": "/driver"}
        volume = {"name": "driver", "hostPath": {"path": str(build_driver(tmp_path / gpu.name, [gpu]))}}
        settings = {"env": [{"name": "LD_LIBRARY_PATH", "value": "/driver"}], "volumeMounts": [mount]}
        return start_pod(good, pod_template=namespace.template({"volumes": [volume]}, **settings), gpus="all")

    ours = StandInGpu("ours")
    assert [gpu.uuid for gpu in start_with(ours).environment.gpus] == [ours.uuid]
    assert start_with(ours).environment.variables["NVIDIA_VISIBLE_DEVICES"] == ours.uuid
    assert sorted("nvidia.com/gpu" in json.dumps(pod["spec"]["containers"]) for pod in namespace.pods()) == [
        False,
        True,
    ]
    with pytest.raises(MeasureError, match="Two GPUs are never compared as one"):
        start_with(StandInGpu("another"))


def test_a_run_keeps_to_its_cluster_when_the_context_is_switched(namespace, start_pod, good, tmp_path, monkeypatch):
    config = Path(shutil.copy(os.environ["KUBECONFIG"], tmp_path))
    with monkeypatch.context() as patch:
        patch.setenv("KUBECONFIG", str(config))
        start_pod(good)
        config.write_text(json.dumps(json.loads(config.read_text()) | {"current-context": "another"}))
        start_pod(good)
    assert [pod["status"]["phase"] for pod in namespace.pods()] == ["Running"] * 2
