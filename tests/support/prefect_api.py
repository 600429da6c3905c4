"""A plain client of a Prefect server's API."""

import time

import httpx


class _Patient(httpx.HTTPTransport):
    """The server answers 503 while its SQLite is busy, and expects to be asked again, as Prefect's own client does."""

    def handle_request(self, request):
        for _ in range(100):
            if (response := super().handle_request(request)).status_code != 503:
                break
            response.close()
            time.sleep(0.3)
        return response


def prefect_api(url, auth):
    transport = _Patient(limits=httpx.Limits(max_keepalive_connections=0))  # The server closes idle connections.
    return httpx.Client(base_url=f"{url}/", auth=tuple(auth.split(":")), timeout=120, transport=transport)
