"""Data sets from hf://, against a mock of the hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from archive_helpers import zipped
from container_helpers import FILES, README, contents, labels_of, parquet
from huggingface_hub import constants as hub_settings

from ad_ray.data.containers.unpack import unpack
from ad_ray.errors import UserError

REPOS = {
    "tables": {
        "README.md": README,
        "small/train.parquet": parquet([1], named=False),
        "large/train.parquet": b"never downloaded",
    },
    "archive": {"README.md": b"", "scans.zip": zipped(FILES)},
    "images": FILES,
}


class MockHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        path = unquote(urlsplit(self.path).path).removeprefix("/api")
        name, action, revision, file = [*path.split("/", 6)[3:], "", "", ""][:4]
        commit = hashlib.sha1(name.encode()).hexdigest()
        status, headers, body = 200, {"X-Repo-Commit": commit}, b""
        if name == "gated":
            status, headers = 403, {"X-Error-Code": "GatedRepo"}
        elif name not in REPOS:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif revision not in ("", "main", "v1", commit):
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif action == "resolve":
            body = REPOS[name][file]
            headers["ETag"] = hashlib.sha1(body).hexdigest()
        elif action == "tree":
            tree = [
                {"type": "file", "path": p, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for p, c in REPOS[name].items()
            ]
            body = json.dumps(tree).encode()
        else:
            siblings = [{"rfilename": path} for path in REPOS[name]]
            body = json.dumps({"id": f"o/{name}", "sha": commit, "siblings": siblings}).encode()
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Gives the paths and user agents of the requests that it got."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": False,
            "HF_HUB_ETAG_TIMEOUT": 1_500_000_000,  # As some mirrors are set up.
        }.items():
            monkeypatch.setattr(hub_settings, name, value)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        yield server.requests
        server.shutdown()


def test_a_hub_subfolder_is_all_that_is_downloaded_and_works_offline(hub, tmp_path, monkeypatch):
    url = "hf://datasets/o/tables@v1/small"
    result = unpack(url, tmp_path / "cache")
    assert labels_of(result) == {"train/000000.png": "Non"}
    assert hub and not [path for path, agent in hub if "large" in path or "torch" in agent]
    monkeypatch.setattr(hub_settings, "HF_HUB_OFFLINE", True)
    assert unpack(url, tmp_path / "cache") == result
    with pytest.raises(UserError, match="Cannot reach the hub"):
        unpack("hf://datasets/o/images", tmp_path / "cache")


@pytest.mark.parametrize("name", ["archive", "archive/scans.zip", "images"])
def test_a_hub_archive_or_folder_becomes_ordinary_files(hub, tmp_path, name):
    root, table = unpack(f"hf://datasets/o/{name}", tmp_path / "cache")
    assert (contents(root), table) == (FILES, None)
    assert not any(path.is_symlink() for path in root.rglob("*"))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("hf://datasets/o/missing", "not found. If it is private"),
        ("hf://datasets/o/gated", "is gated"),
        ("hf://datasets/o/images@v2", "no such revision"),
        ("hf://datasets/o/tables/tiny", "has no 'tiny'"),
        ("hf://o/images", "not of the form"),
        ("hf://datasets/o/a--b", "not of the form"),
        ("hf://datasets/o/images/../..", "not of the form"),
    ],
)
def test_hub_refusals(hub, tmp_path, url, cause):
    with pytest.raises(UserError, match=cause):
        unpack(url, tmp_path / "cache")
