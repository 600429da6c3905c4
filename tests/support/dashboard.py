"""The real `ortwatch dashboard` on a free port of loopback, and a Chromium that can reach nothing else."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import Browser, sync_playwright

from tests.support.command import ORTWATCH
from tests.support.processes import Running, running


@dataclass(frozen=True)
class Served:
    command: Running
    url: str

    def get(self, path="", method="GET", **keywords) -> httpx.Response:
        return httpx.request(method, self.url + path, trust_env=False, timeout=400, **keywords)


def dashboard_of(command: Running) -> Served:
    """The dashboard of `dashboard` or `serve`, once the command is ready."""
    return Served(command, re.search(r"Dashboard: +(http\S+)", command.wait_until_it_says("Ready"))[1])


@contextmanager
def dashboard(folder: Path, *flags: str, **variables: object) -> Iterator[Served]:
    with running(*ORTWATCH, "dashboard", "--port=0", *flags, log=folder / "dashboard.log", **variables) as command:
        yield dashboard_of(command)


@contextmanager
def chromium_on_loopback() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium isn't on PATH")
    names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags = ["--disable-background-networking", "--no-proxy-server", names]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        browser.new_context().set_default_timeout(120_000)  # A window costs over a second, so pages share this one.
        yield browser
