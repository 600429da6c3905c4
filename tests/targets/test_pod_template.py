"""A pod template is read as people save it, and nothing of it that isn't the container's reaches the pod."""

import json

import pytest
import yaml

from ortwatch.records.finding import InputError
from ortwatch.records.request import Request, TargetOptions
from ortwatch.secrets.hiding import hidden_output
from ortwatch.targets.container.stored_image import reference
from ortwatch.targets.kinds import parse_target, targets_of
from ortwatch.targets.kubernetes.template import read_template

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: app, namespace: serving}
spec:
  template:
    metadata:
      creationTimestamp: null
      labels: {app: app}
      annotations: {prometheus.io/scrape: "true", vault.hashicorp.com/agent-inject: "true", gke-gcsfuse/volumes: "true"}
    spec:
      runtimeClassName: nvidia
      priorityClassName: critical
      tolerations:
      volumes: [{name: models, emptyDir: {}}, {name: certificates, secret: {secretName: tls}}]
      containers:
        - {name: proxy, image: "envoy:1"}
        - name: server  # é
          image: r.example/team/app:1
          args: [--threads, 4, $(MODE), $$(MODE)]
          ports: [{containerPort: 80, hostPort: 80}]
          env: [{name: MODE, value: fast}, {name: UPSTREAM, value: figs-in-the-pantry}]
          resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts: [{name: models, mountPath: /models}]
"""
SERVICE = "kind: Service\nspec: {selector: {app: app}}\n"
POD = yaml.safe_load(DEPLOYMENT)["spec"]["template"] | {"kind": "Pod"}
POD["metadata"]["namespace"] = "serving"


@pytest.fixture
def read(tmp_path):
    def read(data, image="r.example/team/app:2"):
        (tmp_path / "pod.yaml").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_template(str(tmp_path / "pod.yaml"), reference(image))

    return read


def test_only_what_decides_how_the_container_runs_is_kept(read):
    template = read(DEPLOYMENT)
    assert (template.namespace, template.annotations) == ("serving", {"gke-gcsfuse/volumes": "true"})
    volumes = [{"name": "models", "emptyDir": {}}]
    assert template.spec == {"runtimeClassName": "nvidia", "tolerations": [], "volumes": volumes}
    assert template.container.keys() == {"name", "image", "env", "resources", "volumeMounts"}
    assert (template.command, template.args, template.has_gpu) == (None, ["--threads", "4", "fast", "$(MODE)"], True)
    assert hidden_output("no route to figs-in-the-pantry") == "no route to ***"


@pytest.mark.parametrize(
    "saved",
    [
        DEPLOYMENT.replace("\n", "\r\n").encode("utf-8-sig"),
        DEPLOYMENT.replace("\n", "\r\n").encode("utf-16"),
        DEPLOYMENT.encode("cp1252"),
        f"---\n# Source: chart/empty.yaml\n---\n{SERVICE}---\n{DEPLOYMENT}---\n",
        yaml.safe_dump({"kind": "List", "items": [yaml.safe_load(SERVICE), yaml.safe_load(DEPLOYMENT)]}),
        json.dumps(POD, indent=4),
        json.dumps({"kind": "CronJob", "spec": {"jobTemplate": yaml.safe_load(DEPLOYMENT)}}),
    ],
    ids=["bom-crlf", "utf-16", "cp1252", "helm", "list", "json-pod", "cron-job"],
)
def test_it_is_the_same_however_it_was_saved(read, saved):
    assert read(saved) == read(DEPLOYMENT)


@pytest.mark.parametrize("image", ["mirror.example/app:2", "other:2"])
def test_under_another_name_the_container_is_known_by_the_last_part_or_by_its_gpu(read, image):
    assert read(DEPLOYMENT, image).container["name"] == "server"


def test_a_running_pods_node_and_token_are_left_out_and_a_chosen_node_is_kept(read):
    container = {"name": "app", "volumeMounts": [{"name": "kube-api-access-x7", "mountPath": "/var/run/secrets"}]}
    pod = {"spec": {"nodeName": "gpu-7", "containers": [container]}}
    assert "gpu-7" in json.dumps(read(json.dumps(pod)).spec["affinity"])
    assert read(json.dumps(pod | {"status": {"phase": "Running"}})).spec == {"tolerations": [], "volumes": []}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "holds no pod"),
        (SERVICE, "holds no pod"),
        ("password: hunter2-of-the-file\n\tspec: {}", r"isn't valid YAML, at line 2\. Give it"),
        ("spec:\n  replicas: {{ .Values.replicas }}", "helm template"),
        ("spec: {containers: {name: app}}", "wrong shape"),
        ("spec: {containers: [{name: app, command: python app.py}]}", "wrong shape"),
        (f"{DEPLOYMENT}---\n{DEPLOYMENT.replace('server', 'canary')}", "several containers .*: server, canary"),
    ],
)
def test_a_file_that_cant_be_used_says_why(read, text, said):
    with pytest.raises(InputError, match=said) as raised:
        read(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("k8s:--all", TargetOptions(), "not the name of an image"),
        ("k8s:app", TargetOptions(namespace="--all-namespaces"), "not the name of a namespace"),
        ("k8s:app", TargetOptions(pod_template="absent.yaml"), "Can't read the pod template"),
        ("k8s:app", TargetOptions(gpus="0,1"), "chooses a pod's GPUs itself"),
        ("k8s:app", TargetOptions(engine_args=("--cpus=1",)), "with --pod-template"),
        ("docker:app", TargetOptions(namespace="serving"), "--namespace is for k8s:"),
        ("local", TargetOptions(pod_template="pod.yaml"), "--pod-template is for k8s:"),
    ],
)
def test_a_flag_that_doesnt_fit_is_refused_before_kubectl_is_called(text, options, said):
    with pytest.raises(InputError, match=said):
        parse_target(text, options)


def test_a_pod_is_never_compared_with_a_target_on_another_machine():
    with pytest.raises(InputError, match="another machine"):
        targets_of(Request(target="k8s:app", against="docker:app"))
