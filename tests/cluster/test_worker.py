"""The files from `init` run a worker in the cluster, with no rights but their own."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.support.builds import wrong_by
from tests.support.cache import output_of
from tests.support.cluster import NODE, NODE_ADDRESS, programs
from tests.support.command import ortwatch
from tests.support.images import derived_image, is_listening, patched_image, podman, python_base_image
from tests.support.models import write_model, write_suite
from tests.support.postgres import Postgres
from tests.support.processes import eventually, running

pytestmark = pytest.mark.cluster

PREFECT = (sys.executable, "-m", "prefect", "--no-prompt")
AUTH = "admin:hunter2-of-prefect"
# The worker runs this checkout, which is mounted: building and pushing ortwatch's own image would take minutes.
MOUNTED = [str(path) for path in {Path(__file__).parents[2], Path(sys.prefix), Path(sys.base_prefix)} - {Path("/usr")}]


@pytest.fixture(scope="module")
def history(cluster):
    with tempfile.TemporaryDirectory(prefix="ortwatch-postgres-") as folder, ExitStack() as stack:
        server = Postgres(Path(folder), NODE_ADDRESS)
        with cluster.entered():
            server.start()
            stack.callback(server.stop)
            url = server.new_database()
        yield url


@pytest.fixture
def server(namespace, monkeypatch):
    command = *PREFECT, "server", "start", "--host=0.0.0.0", "--port=4200", "--no-ui"
    with running(*command, log=namespace.folder / "server.log", PREFECT_SERVER_API_AUTH_STRING=AUTH) as started:
        monkeypatch.setenv("PREFECT_API_URL", url := f"http://{NODE_ADDRESS}:4200/api")
        monkeypatch.setenv("PREFECT_API_AUTH_STRING", AUTH)
        yield url, started


def worker_image(cluster, project):
    ours = f"FROM {python_base_image()}\nRUN chmod 755 /root\nENV PATH={sys.prefix}/bin:$PATH HOME=/var/lib/ortwatch"
    bases = {
        "ORTWATCH_IMAGE": derived_image("mounted", ours),
        "KUBECTL_IMAGE": derived_image(
            "kubectl", "FROM scratch\nCOPY kubectl /bin/", {"kubectl": programs() / "kubectl"}
        ),
    }
    flags = [f"--build-arg={name}={image}" for name, image in bases.items()]
    flags += ["--network=none", "--pull=never", "--layers=false", f"--file={project}/ortwatch-worker.Dockerfile"]
    built = output_of(podman(), "build", "--quiet", *flags, project).split()[-1]
    try:
        return cluster.push(built, "worker:1")
    finally:
        output_of(podman(), "rmi", "--no-prune", built)


def manifests(project, image):
    *rights, deployment = yaml.safe_load_all((project / "ortwatch-worker.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    container["image"] = image
    for number, path in enumerate(MOUNTED):
        pod["volumes"].append({"name": f"mounted-{number}", "hostPath": {"path": path}})
        container["volumeMounts"].append({"name": f"mounted-{number}", "mountPath": path, "readOnly": True})
    return yaml.safe_dump_all([*rights, deployment])


def test_trigger_gates_an_image_through_a_worker_in_the_cluster(
    cluster, namespace, server, history, good, ort_image, tmp_path, monkeypatch
):
    (url, prefect), project = server, tmp_path / "project"
    write_model(project / "models" / "m.onnx")
    write_suite(project / "ortwatch.toml", 'batches = [1]\ncauses = { budget = 0 }\n[[models]]\npath = "models/m.onnx"')
    Path(namespace.template(env=[{"name": "OMP_NUM_THREADS", "value": "3"}])).rename(project / "pod.json")
    monkeypatch.chdir(project)
    assert ortwatch("init", f"--target=k8s:{good}", namespace.flag, "--pod-template=pod.json").code == 0
    image, wrong = worker_image(cluster, project), cluster.push(patched_image(ort_image, wrong_by(0.1)), "app:wrong")

    secret = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": AUTH, "ORTWATCH_DB": history}
    secret["PREFECT_WORKER_QUERY_SECONDS"] = "1"
    namespace.kubectl(
        "create", "secret", "generic", "ortwatch", *(f"--from-literal={k}={v}" for k, v in secret.items())
    )
    eventually(lambda: is_listening(4200), prefect.log.read_text)
    namespace.kubectl("apply", "--filename=-", stdin=manifests(project, image))
    namespace.kubectl("rollout", "status", "deployment/ortwatch-worker", "--timeout=400s")
    log = lambda: namespace.kubectl("logs", "deployment/ortwatch-worker")  # noqa: E731
    eventually(lambda: "started!" in log(), log)
    deployments = project / "prefect.yaml"
    deployments.write_text(deployments.read_text().replace("0 3 * * *", "0 0 29 2 *"))
    output_of(*PREFECT, "deploy", "--all")

    first = ortwatch("trigger", good, "--wait", "--json", "--timeout=400")
    assert first.code == 0, first.stdout + log()
    assert (first.json["host"], first.json["environment"]["variables"]["OMP_NUM_THREADS"]) == (NODE, "3")
    second = ortwatch("trigger", wrong, "--wait", "--json", "--timeout=400")
    assert second.code == 1 and "outputs-differ" in second.codes("error"), second.stdout + log()
    assert "baseline-unavailable" not in second.codes()
    assert [run["verdict"] for run in ortwatch("history", "--json", ORTWATCH_DB=history).json["runs"]] == [
        "fail",
        "pass",
    ]
    eventually(lambda: not namespace.pods())
