"""A real Kubernetes cluster of one node, with a registry, in namespaces and a folder of its own. It needs root.

Its network has no route out, and the host has none in: `Cluster.entered` moves a thread, and what that starts, into it.
"""

import ctypes
import json
import os
import re
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest

from tests.support.cache import made_once, output_of, program
from tests.support.images import derived_image, podman
from tests.support.processes import eventually
from tests.support.runtimes import make_conda_prefix, require_linux_x86

NODE = "test-node"
# These are of the ranges for documentation, and exist only in the cluster's network namespace.
NODE_ADDRESS, API_ADDRESS, POD_ADDRESSES = "203.0.113.1", "198.51.100.1", "203.0.113.128/25"
REGISTRY = "127.0.0.1:5000"
VERSION = "1.34"
_CLONE_NEWNET = 0x40000000
_PAUSE = "#include <signal.h>\n#include <unistd.h>\nint main() { signal(SIGCHLD, SIG_IGN); for (;;) pause(); }"
_CONTAINERD = """
version = 2
disabled_plugins = [
    "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
    "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs",
]
[grpc]
address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{registry}/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{programs}/../lib/cni", conf_dir = "{folder}/cni" }}
"""


def programs() -> Path:
    """The folder of Kubernetes' programs and etcd."""
    parts = (f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client"))
    return make_conda_prefix(*parts, "etcd", "cni-plugins") / "bin"


def containerd() -> Path:
    """The folder of Debian's containerd. It is only unpacked, since installing it would start it on the host."""

    def make(folder: Path) -> None:
        folder.mkdir()
        output_of("sh", "-c", 'cd "$1" && "$2" download containerd', "sh", folder, program("apt-get"))
        (package,) = folder.glob("*.deb")
        output_of(program("dpkg"), "--extract", package, folder)
        package.unlink()

    return made_once("containerd", "debian", make) / "usr/bin"


def pause_image() -> str:
    def make(folder: Path) -> None:
        folder.mkdir()
        (folder / "pause.c").write_text(_PAUSE)
        output_of(program("gcc"), "-static", "-o", folder / "pause", folder / "pause.c")

    files = {"pause": made_once("pause", _PAUSE, make) / "pause"}
    return derived_image("pause", 'FROM scratch\nCOPY pause /\nENTRYPOINT ["/pause"]', files)


class Cluster:
    def __init__(self, folder: Path, pid: int) -> None:
        self.folder, self._pid = folder, pid
        self.variables = _variables(folder)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Join the cluster's network, and point kubectl at it."""
        with self._in_its_network(), mock.patch.dict(os.environ, self.variables):
            yield

    @contextmanager
    def _in_its_network(self) -> Iterator[None]:
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{self._pid}/ns/net") as theirs:
            _join(theirs.fileno())
            try:
                yield
            finally:
                _join(ours.fileno())

    def kubectl(self, *arguments: str, stdin: object = None) -> str:
        text = stdin if isinstance(stdin, str) else json.dumps(stdin)
        with self._in_its_network():
            command = ["kubectl", *arguments]
            done = subprocess.run(command, input=text, env=self.variables, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"kubectl {' '.join(arguments)}: {done.stderr}")
        return done.stdout

    def items(self, kinds: str, *flags: str) -> list[dict]:
        return json.loads(self.kubectl("get", kinds, *flags, "--output=json"))["items"]

    def new_namespace(self) -> str:
        name = f"test-{secrets.token_hex(3)}"
        self.kubectl("create", "namespace", name)
        eventually(lambda: self.items("serviceaccounts", f"--namespace={name}"))
        return name

    def push(self, image: str, name: str) -> str:
        """Put one of podman's images in the cluster's registry as NAME:TAG, and return its full name."""
        with self._in_its_network():
            output_of(podman(), "push", "--tls-verify=false", image, f"docker://{REGISTRY}/{name}")
        return f"{REGISTRY}/{name}"

    def load(self, image: str) -> None:
        """Put one of podman's images straight into the node, as kind and minikube do."""
        with tempfile.TemporaryDirectory() as scratch:
            output_of(podman(), "save", f"--output={scratch}/image.tar", image)
            ctr = containerd() / "ctr", f"--address={self.folder}/containerd.sock", "--namespace=k8s.io"
            output_of(*ctr, "images", "import", f"{scratch}/image.tar")

    def offer_gpus(self, count: int | None) -> None:
        """Have the node count GPUs, which makes scheduling real. No device comes with them."""
        amount = {"nvidia.com/gpu": count and str(count)}
        patch = json.dumps({"status": {"capacity": amount, "allocatable": amount}})
        self.kubectl("patch", "node", NODE, "--subresource=status", "--type=merge", f"--patch={patch}")

    def logs(self) -> str:
        return "\n".join(f"{log.name}:\n{log.read_text()[-1500:]}" for log in sorted(self.folder.glob("*.log")))

    def is_ready(self) -> bool:
        with suppress(RuntimeError):
            conditions = [each for node in self.items("nodes") for each in node["status"].get("conditions", [])]
            return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
        return False


@contextmanager
def running_cluster() -> Iterator[Cluster]:
    require_linux_x86()
    if os.geteuid():
        pytest.skip("a Kubernetes node needs root")
    for name in ("ip", "runc", "docker-registry", "openssl"):
        program(name)
    pause = pause_image()
    with ExitStack() as stack:
        # A socket's path holds about 100 bytes, so this isn't under pytest's own folder.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ortwatch-cluster-")))
        _write_settings(folder)
        stack.callback(_remove_cgroups, folder)
        apart = [program("unshare"), "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = ["bash", Path(__file__).with_suffix(".sh"), NODE_ADDRESS, API_ADDRESS, NODE]
        log = stack.enter_context((folder / "cluster.log").open("w"))
        how = {"cwd": folder, "env": _variables(folder) | {"HOME": str(folder)}, "start_new_session": True}
        # Leaving this block closes its stdin, and waits until the kernel has ended every process of its namespace.
        first = stack.enter_context(subprocess.Popen(apart + script, stdin=subprocess.PIPE, stderr=log, **how))
        cluster = Cluster(folder, first.pid)

        def is_ready() -> bool:
            assert first.poll() is None, cluster.logs()
            return (folder / "kubelet.log").exists() and cluster.is_ready()

        eventually(is_ready, cluster.logs)
        cluster.push(pause, "pause:1")
        yield cluster


def _variables(folder: Path) -> dict[str, str]:
    path = f"{programs()}:{containerd()}:{os.environ['PATH']}"
    return {"PATH": path, "KUBECONFIG": f"{folder}/kubeconfig", "KUBECACHEDIR": f"{folder}/cache", "no_proxy": "*"}


def _join(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


def _write_settings(folder: Path) -> None:
    token = secrets.token_hex()
    server = {"server": "https://127.0.0.1", "certificate-authority": f"{folder}/server.crt"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": f"{folder}/volume-plugins",
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "featureGates": {"KubeletInUserNamespace": True},
    }
    addresses = {"type": "host-local", "subnet": POD_ADDRESSES, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
    registry = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": f"{folder}/registry"}},
        "http": {"addr": REGISTRY},
    }
    (folder / "cni").mkdir()
    documents = {"kubeconfig": kubeconfig, "kubelet.json": kubelet, "cni/pods.conflist": network}
    for name, document in (documents | {"registry.yaml": registry}).items():
        (folder / name).write_text(json.dumps(document))
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "containerd.toml").write_text(_CONTAINERD.format(folder=folder, registry=REGISTRY, programs=programs()))
    names = f"subjectAltName=IP:127.0.0.1,IP:{NODE_ADDRESS},IP:{API_ADDRESS}"
    files = "-keyout", folder / "server.key", "-out", folder / "server.crt"
    output_of("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext", names, *files)


def _remove_cgroups(folder: Path) -> None:
    """Remove the empty cgroups of the containers that were running at the end, by their ids."""
    log = folder / "containerd.log"
    ids = set(re.findall(r"[0-9a-f]{64}", log.read_text())) if log.exists() else set()
    for parent in [*Path("/sys/fs/cgroup").glob("*/k8s.io"), *Path("/sys/fs/cgroup").glob("k8s.io")]:
        for group in [*(parent / name for name in ids), parent]:
            with suppress(OSError):  # Another cluster's containers keep the parent.
                group.rmdir()
