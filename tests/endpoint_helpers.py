"""The routes on a real HTTP server, without Ray."""

import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from ad_ray.endpoint.app import create_app
from ad_ray.endpoint.gate import Limits
from ad_ray.endpoint.metrics import Totals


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
