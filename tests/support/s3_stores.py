"""Stand-ins for S3-compatible stores: a proxy on loopback that changes what moto would do."""

import base64
import hashlib
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import httpx
import pytest

from ad_ray import s3 as our_s3

CONDITIONS = "if-match", "if-none-match"


@dataclass
class Request:
    method: str
    key: str
    query: dict
    headers: dict
    body: bytes


def error(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>".encode()


@contextmanager
def store(behave):
    """`behave(request, forward)` gives the status, headers and body; `forward()` gives moto's."""
    moto = httpx.Client(base_url=os.environ["AWS_ENDPOINT_URL"], trust_env=False)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            url, headers = urlsplit(self.path), {k.lower(): v for k, v in self.headers.items()}
            body = self.rfile.read(int(headers.pop("content-length", 0)))
            headers.pop("expect", None)
            key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
            request = Request(self.command, key, parse_qs(url.query), headers, body)

            def forward():
                reply = moto.request(self.command, self.path, headers=headers, content=request.body)
                return reply.status_code, dict(reply.headers), reply.content

            status, sent, content = behave(request, forward)
            self.send_response_only(status)
            for name, value in {"content-length": len(content), **sent}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_DELETE = answer

    with (
        moto,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        our_s3._client.cache_clear()
        try:
            yield
        finally:
            server.shutdown()
            our_s3._client.cache_clear()


def as_aws(request, forward):
    return forward()


def ignores_conditions(request, forward):
    for name in CONDITIONS:
        request.headers.pop(name, None)
    return forward()


def refuses_conditions(request, forward):
    has_one = any(name in request.headers for name in CONDITIONS)
    return error(501, "NotImplemented") if has_one else forward()


def knows_only_md5(request, forward):
    if any("checksum" in name or name == "x-amz-trailer" for name in request.headers):
        return error(400, "InvalidArgument")
    md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
    return forward() if request.headers.get("content-md5", md5) == md5 else error(400, "BadDigest")


def allows_only(*prefixes, files=()):
    """A policy on `PREFIX*`, for objects and listings, which may also let some files be read."""

    def behave(request, forward):
        place = request.key or request.query.get("prefix", [""])[0]
        if place.startswith(prefixes) or request.key in files:
            reply = forward()
            if reply[0] != 404:
                return reply
        return error(403, "AccessDenied")

    return behave
