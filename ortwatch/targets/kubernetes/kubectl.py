"""Call the user's kubectl, and turn the cluster's refusals into findings.

Only the context and the namespace are passed: with `--request-timeout` or the like, kubectl ignores a pod's
service account.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from tenacity import wait_exponential

from ortwatch.records.finding import InputError, MeasureError, OrtwatchError
from ortwatch.secrets.hiding import hidden_output
from ortwatch.targets.container.engine import Answer, retrying_while
from ortwatch.targets.programs import run_program

Json = dict[str, Any]
_NO_RIGHT = re.compile(r'cannot (\w+) resource "([\w/]+)"')
_INVALID = re.compile(r"\(BadRequest\)|\(Invalid\)| is invalid:|error validating data")
_UNREACHABLE_FIX = "Check KUBECONFIG and its context, and that `kubectl get pods` works for this user."


@dataclass(frozen=True)
class Kubectl:
    namespace: str | None
    """None leaves it to the context, or to the service account in a pod."""

    def command(self, *arguments: str) -> list[str]:
        if not shutil.which("kubectl"):
            raise MeasureError("engine-missing", "kubectl isn't installed, or isn't on the PATH.", "Install it.")
        return ["kubectl", *self._context, *([f"--namespace={self.namespace}"] if self.namespace else []), *arguments]

    @cached_property
    def _context(self) -> list[str]:
        """Keep to the context that was current at first, so that switching it can't move a run to another cluster."""
        with suppress(OSError, subprocess.TimeoutExpired):
            if name := run_program(["kubectl", "config", "current-context"], None, 60).stdout.strip():
                return [f"--context={os.fsdecode(name)}"]
        return []

    def ask(self, *arguments: str, seconds: float = 60, stdin: IO[bytes] | None = None) -> Answer:
        try:
            done = run_program(self.command(*arguments), stdin, seconds)
        except subprocess.TimeoutExpired:
            return Answer(False, "", f"`kubectl {arguments[0]}` gave no answer in {seconds:.0f} s")
        except OSError as error:
            return Answer(False, "", str(error))
        complaint = hidden_output(done.stderr.decode(errors="replace").strip())[-1500:]
        return Answer(done.returncode == 0, done.stdout.decode(errors="replace"), complaint)

    def create(self, manifest: Json) -> Json:
        with tempfile.TemporaryFile() as file:
            file.write(json.dumps(manifest, default=str).encode())
            file.seek(0)
            return _document(self.ask("create", "--filename=-", "--output=json", stdin=file))

    def get(self, kind: str, name: str) -> Json | None:
        """Return an object, or None if it is gone."""
        retrying = retrying_while(lambda answer: not answer.ok, attempts=3, wait=wait_exponential())
        answer = retrying(self.ask, "get", kind, name, "--ignore-not-found", "--output=json")
        return None if answer.ok and not answer.text.strip() else _document(answer)

    def items(self, kind: str, *flags: str) -> list[Json] | None:
        """Return a list that the user may have no right to see, or None."""
        try:
            return list(_document(self.ask("get", kind, *flags, "--output=json")).get("items") or [])
        except OrtwatchError:
            return None


def missing_right(printed: str) -> MeasureError | None:
    if not (match := _NO_RIGHT.search(printed)):
        return None
    fix = "Ask for the rights in docs/kubernetes.md, or name a namespace in which you have them with --namespace."
    return MeasureError("cluster-forbidden", f"This user may not {match[1]} {match[2]} here.", fix, printed)


def _document(answer: Answer) -> Json:
    if not answer.ok:
        raise _refusal(answer.complaint)
    try:
        return dict(json.loads(answer.text))
    except (ValueError, TypeError):
        raise MeasureError("cluster-unreachable", "kubectl's answer isn't JSON.", _UNREACHABLE_FIX) from None


def _refusal(printed: str) -> OrtwatchError:
    if error := missing_right(printed):
        return error
    if re.search(r"(exceeded|failed) quota", printed):
        fix = "Free or raise the quota, or give --pod-template resources that fit it. A comparison needs two pods."
        return MeasureError("quota-exceeded", "The namespace's quota refuses the pod.", fix, printed)
    if match := re.search(r'namespaces "(.*?)" not found', printed):
        return InputError("bad-flag", f"The cluster has no namespace {match[1]}.", "Name another with --namespace.")
    if re.search(r"\(Forbidden\)|denied (the )?request", printed):
        fix = "Pass a --pod-template that the namespace admits, such as the application's own Deployment."
        return MeasureError("pod-refused", "A policy of the cluster refuses the pod.", fix, printed)
    if _INVALID.search(printed):
        message = "The cluster finds the pod invalid."
        return InputError("bad-pod-template", message, "Correct the field that it names in --pod-template.", printed)
    return MeasureError("cluster-unreachable", "The cluster can't be reached.", _UNREACHABLE_FIX, printed)
