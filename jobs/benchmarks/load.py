"""Start a server, and load it with clients that each wait for their reply."""

import asyncio
import itertools
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil
import requests
from urllib3 import encode_multipart_formdata

Body = tuple[bytes, str]  # With its content type.
_CHUNK_BYTES = 2**20


class Server(NamedTuple):
    url: str
    process: psutil.Process


class Reply(NamedTuple):
    status: int  # 0 for a broken connection.
    sent: float
    seconds: float
    content: bytes


def body_of(files: Sequence[Path]) -> Body:
    return encode_multipart_formdata([("file", ("slice", file.read_bytes())) for file in files])


@contextmanager
def running(*command: object) -> Iterator[Server]:
    """`{port}` in the command stands for a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([port if part == "{port}" else str(part) for part in command]) as process:
        try:
            while not _is_ready(url):
                if process.poll() is not None:
                    raise SystemExit("The server ended before it was ready.")
                time.sleep(0.2)
            yield Server(url, psutil.Process(process.pid))
        finally:
            process.terminate()


def _is_ready(url: str) -> bool:
    with suppress(requests.ConnectionError):
        return requests.get(f"{url}/healthz", proxies={"http": ""}, timeout=60).ok
    return False


async def _in_chunks(body: bytes) -> AsyncIterator[bytes]:
    """Each client would otherwise buffer its own copy of a large body."""
    for start in range(0, len(body), _CHUNK_BYTES):
        yield body[start : start + _CHUNK_BYTES]


def load(url: str, bodies: Sequence[Body], clients: int, seconds: float) -> list[Reply]:
    """The bodies go out in order, round and round, and each at least once."""
    replies: list[Reply] = []
    turns, end = enumerate(itertools.cycle(bodies)), time.monotonic() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        for number, (body, kind) in turns:
            if (sent := time.monotonic()) > end and number >= len(bodies):
                return
            data = _in_chunks(body) if len(body) > _CHUNK_BYTES else body
            headers = {"Content-Type": kind, "Content-Length": str(len(body))}
            try:
                async with session.post(url, data=data, headers=headers) as reply:
                    status, content = reply.status, await reply.read()
            except aiohttp.ClientError:
                status, content = 0, b""
            replies.append(Reply(status, sent, time.monotonic() - sent, content))

    async def crowd() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    asyncio.run(crowd())
    return replies
