"""The routes on a real HTTP server, without Ray."""

import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from ad_ray.endpoint.app import create_app
from ad_ray.endpoint.limits import Limits
from ad_ray.endpoint.metrics import Totals

FOREIGN = [
    {"Host": "rebound.example:8000"},
    {"Host": "rebound.example", "Origin": "http://rebound.example"},
    {"Host": "localhost.example"},
    {"Host": "127.0.0.1.example"},
    {"Host": "0.0.0.0:8000"},
    {"Host": "rebound.example", "X-Forwarded-Host": "localhost"},
    {"Origin": "https://other.example"},
    {"Origin": "null"},
    {"Host": "localhost:8000", "Origin": "http://localhost:3000"},
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
]
LOCAL = [
    {},
    {"Host": "LOCALHOST"},
    {"Host": "localhost:9000", "Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-origin"},
    {"Host": "[::1]:9000", "Origin": "http://[::1]:9000"},
    {"Host": "127.0.0.2:9000"},
]
POSTS = "/v1/predict", "/v1/explain", "/v1/slices"
GETS = "/", "/page/script.js", "/docs", "/openapi.json", "/v1/model", "/metrics", "/healthz"


def status_of_oversized(port, route="/v1/predict"):
    """The reply to the start of a body that is declared to be over the limit."""
    size = Limits().body_bytes + 1
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        connection.sendall(head.encode() + bytes(2**16))
        return int(connection.recv(99).split()[1])


def assert_only_local_requests_are_answered(client, scan):
    for headers in FOREIGN:
        replies = [client.post(route, content=scan, headers=headers) for route in POSTS]
        replies += [client.get(route, headers=headers) for route in GETS]
        assert {reply.status_code for reply in replies} == {403}, headers
        assert "AD_RAY_API_KEY" in replies[0].json()["error"]
    for headers in LOCAL:
        assert client.post("/v1/predict", content=scan, headers=headers).is_success, headers
        assert client.get("/healthz", headers=headers).is_success, headers
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert client.get("/", headers=link).is_success


@contextmanager
def endpoint(predictor, key=None, batched=None, **limits):
    app = create_app(predictor, Totals(), Limits(**limits), key, batched)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()
