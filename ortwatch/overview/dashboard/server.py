"""Answer the dashboard's HTTP requests, for those who may read the history."""

import errno
import hashlib
import hmac
import json
import os
import re
import secrets
import socket
import sys
import traceback
from base64 import b64decode
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from socketserver import ThreadingTCPServer
from typing import Any

from jinja2 import Environment, StrictUndefined

from ortwatch.overview.dashboard.pages import Pages
from ortwatch.overview.dashboard.peers import user_of
from ortwatch.overview.dashboard.render import asset
from ortwatch.records.finding import Finding, InputError, MeasureError, OrtwatchError
from ortwatch.secrets.hiding import hidden_error, hidden_output

PASSWORD_VARIABLE = "ORTWATCH_DASHBOARD_PASSWORD"
_LOOPBACK_NAME = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)
"""With any port, since a tunnel may have another."""
_HTML, _JSON, _TEXT = "text/html; charset=utf-8", "application/json", "text/plain; charset=utf-8"
_PIECE_BYTES = 1 << 16
"""The time-out holds for each write, and a slow line needs longer than that for a whole page."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Basic realm="ortwatch", charset="UTF-8"'},
    HTTPStatus.METHOD_NOT_ALLOWED: {"Allow": "GET, HEAD"},
}


class Dashboard(ThreadingTCPServer):
    """The dashboard's server. It listens as soon as it is made, and answers once `serve_forever` is called."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, location: str | None, host: str, port: int, port_flag: str = "--port") -> None:
        self.pages = Pages(location)
        self.password = os.fsencode(os.environ.get(PASSWORD_VARIABLE, ""))
        try:
            address = ip_address("127.0.0.1" if host == "localhost" else host)
        except ValueError:
            fix = "Give an address of this machine, or 0.0.0.0 for all of them."
            raise InputError("bad-flag", f"--host {host!r} is not an IP address.", fix) from None
        if not (address.is_loopback or self.password):
            message = f"On {address}, other machines could read the history, so the dashboard needs a password."
            raise InputError("bad-flag", message, f"Set {PASSWORD_VARIABLE}, or leave out --host.")
        self.address_family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        name = f"[{address}]" if address.version == 6 else str(address)
        try:
            super().__init__((str(address), port), _Handler)
        except OSError as error:
            message = f"The dashboard can't listen on {name}:{port}: {error.strerror}."
            fix = f"Choose another port with {port_flag}, or stop the program that has this one."
            if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                fix = "Give --host an address that this machine has."
            raise MeasureError("dashboard-failed", message, fix) from None
        self.url = f"http://{name}:{self.socket.getsockname()[1]}/"

    def server_close(self) -> None:
        self.pages.close()
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print a bug's traceback without its secrets. A reader who leaves in the middle of a page is no error."""
        if not isinstance(sys.exception(), ConnectionError):
            print(hidden_output(traceback.format_exc()), file=sys.stderr)


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 60

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if self.server.password and not self._has_password():
            self._send(HTTPStatus.UNAUTHORIZED, _TEXT, b"Give the dashboard's password, with any user name.\n")
        elif not self.server.password and not _LOOPBACK_NAME.fullmatch(self.headers.get("Host", "")):
            # Another site can point its own name at 127.0.0.1, and its scripts could then read this page.
            advice = f"Open the dashboard as localhost or 127.0.0.1. Under another name it needs {PASSWORD_VARIABLE}.\n"
            self._send(HTTPStatus.FORBIDDEN, _TEXT, advice.encode())
        elif not self.server.password and not self._is_from_owner():
            # Every user of the machine can reach loopback, also those who may not read the history.
            advice = f"Only the user who started the dashboard can open it. To share it, set {PASSWORD_VARIABLE}.\n"
            self._send(HTTPStatus.FORBIDDEN, _TEXT, advice.encode())
        elif self.command not in ("GET", "HEAD"):
            self._send(HTTPStatus.METHOD_NOT_ALLOWED, _TEXT, b"The dashboard is read-only.\n")
        elif path in ("/", "/status"):
            self._send_from_history(is_page=path == "/")
        else:
            self._send(HTTPStatus.NOT_FOUND, _TEXT, b"There is no such page. The dashboard is at /.\n")

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _is_from_owner(self) -> bool:
        return user_of(self.client_address[:2], self.connection.getsockname()[:2]) in (os.geteuid(), 0)

    def _has_password(self) -> bool:
        scheme, _, encoded = self.headers.get("Authorization", "").partition(" ")
        try:
            given = b64decode(encoded).partition(b":")[2]
        except ValueError:
            return False
        # Hashes have one length, so the time taken doesn't show the password's either.
        digests = hashlib.sha256(given).digest(), hashlib.sha256(self.server.password).digest()
        return hmac.compare_digest(*digests) and scheme.lower() == "basic"

    def _send_from_history(self, is_page: bool) -> None:
        status, pages = HTTPStatus.OK, self.server.pages
        try:
            body = pages.html() if is_page else json.dumps(pages.status()).encode()
        except Exception as error:
            status, finding = HTTPStatus.SERVICE_UNAVAILABLE, self._finding_of(error)
            body = (_problem_page(finding) if is_page else json.dumps({"problem": finding.message})).encode()
        self._send(status, _HTML if is_page else _JSON, body)

    def _finding_of(self, error: Exception) -> Finding:
        if isinstance(error, OrtwatchError):
            return hidden_error(error)
        self.server.handle_error(self.request, self.client_address)
        fix = "Please report it, with the lines that the dashboard has printed."
        return Finding("internal-error", "error", "ortwatch has a bug.", fix)

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        headers = {"Content-Type": kind, "Content-Length": str(len(body)), **_HEADERS_BY_STATUS.get(status, {})}
        for name, value in (_HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            for start in range(0, len(body), _PIECE_BYTES):
                self.wfile.write(body[start : start + _PIECE_BYTES])

    def version_string(self) -> str:
        return "ortwatch"

    def log_message(self, format: str, *args: Any) -> None:
        """Log no request. Open pages ask every few seconds, and a mistyped address may hold the password."""


def _problem_page(finding: Finding) -> str:
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(asset("problem.html.jinja"))
    return template.render(finding=finding, nonce=secrets.token_hex(16))
