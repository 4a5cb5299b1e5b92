"""Packed data comes out as the folder that went in, or is refused with nothing left behind."""

import gzip
import hashlib
import io
import json
import os
import struct
import tarfile
import tempfile
import threading
import time
import unicodedata
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from archive_helpers import CLUTTER, packed, tarred, write, zipped
from helpers import encode, read_csv
from huggingface_hub import constants as hub_settings
from hypothesis import given, settings
from hypothesis import strategies as st

from ad_ray.data.containers import archives, budget
from ad_ray.data.containers.unpack import unpack
from ad_ray.data.folders import MAX_IMAGES
from ad_ray.errors import UserError
from ad_ray.s3 import S3Path

PNG, JPEG = (encode(np.eye(8, dtype=np.uint8), kind) for kind in ("PNG", "JPEG"))
FILES = {"set/Très léger/a b.png": PNG, "set/None/1.jpg": JPEG}
SUFFIXES = ["zip", "tar", "tar.gz", "tgz", "tar.bz2", "tar.xz"]
FEATURES = {"features": {"label": {"names": ["Mild", "Non"], "_type": "ClassLabel"}}}
README = b"""---
dataset_info:
  features:
  - name: image
    dtype: image
  - name: label
    dtype:
      class_label:
        names:
          '0': Mild
          '1': Non
---
"""


def parquet(labels, images=None, named=True, **columns):
    images = [{"bytes": image, "path": None} for image in images or [PNG] * len(labels)]
    metadata = {"huggingface": json.dumps({"info": FEATURES})} if named else None
    table = pa.table({"image": images, "label": labels, **columns}, metadata=metadata)
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


def contents(root):
    if isinstance(root, S3Path):
        names = root.walk()
    else:
        names = (p.relative_to(root).as_posix() for p in root.rglob("*") if p.is_file())
    return {name: (root / name).read_bytes() for name in names if not name.startswith(".")}


def unpack_file(folder, name, content):
    return unpack(write(folder, {name: content}) / name, folder / "cache")


def labels_of(result):
    return {row["path"]: row["label"] for row in read_csv(result.table)}


def assert_refused(folder, name, content, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        unpack_file(folder, name, content)
    assert name in str(refusal.value)
    assert {path.name for path in folder.rglob("*")} == {name, "cache", "unpacked"}


words = st.text("ab éüñ脑_", min_size=1, max_size=5)
paths = st.builds(
    lambda up, name: "/".join([*up, f"{name}.png"]), st.lists(words, max_size=3), words
)


@settings(max_examples=40)
@given(
    st.dictionaries(paths, st.binary(max_size=40), min_size=1, max_size=5),
    st.sampled_from(SUFFIXES),
    st.sampled_from(["NFC", "NFD"]),
    st.sampled_from(["", "./"]),
)
def test_an_archive_gives_back_its_files_without_clutter(files, suffix, form, prefix):
    members = {prefix + unicodedata.normalize(form, n): c for n, c in (CLUTTER | files).items()}
    with tempfile.TemporaryDirectory() as folder:
        result = unpack_file(Path(folder), f"my data.{suffix}", packed(members, suffix))
        assert (contents(result.root), result.table) == (files, None)


@settings(max_examples=80)
@given(st.sampled_from([*SUFFIXES, "parquet"]), st.integers(0, 999), st.integers(0, 255))
def test_a_changed_byte_is_refused_or_read_and_never_crashes(suffix, place, mask):
    content = bytearray(parquet([0, 1]) if suffix == "parquet" else packed(FILES, suffix))
    content[place * min(len(content), 3000) // 1000] ^= mask
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = contents(unpack_file(Path(folder), f"d.{suffix}", content).root)
        except UserError:
            assert mask and not any(Path(folder, "cache", "unpacked").iterdir())
        else:
            assert found == FILES or suffix in ("tar", "parquet")  # Their data has no checksum.


@pytest.mark.parametrize("encoding", ["utf-8", "cp850", "cp1251"])
def test_zip_names_without_the_utf8_flag(tmp_path, encoding):
    name = "мозг.png" if encoding == "cp1251" else "São léger.png"
    raw = name.encode(encoding)
    info = zipfile.ZipInfo("x" * len(raw))
    if encoding == "cp1251":  # Info-ZIP on Windows adds the true name in an extra field.
        field = struct.pack("<BI", 1, zlib.crc32(raw)) + name.encode()
        info.extra = struct.pack("<HH", 0x7075, len(field)) + field
    content = zipped({info: PNG}).replace(b"x" * len(raw), raw)
    assert contents(unpack_file(tmp_path, "d.zip", content).root) == {name: PNG}


def test_backslashes_and_hard_links(tmp_path):
    result = unpack_file(tmp_path, "d.zip", zipped({"a\\": b"", "a\\b.png": PNG}))
    assert contents(result.root) == {"a/b.png": PNG}
    result = unpack_file(tmp_path, "d.tar", tarred({"a": PNG, "b/c": (tarfile.LNKTYPE, "./a")}))
    assert contents(result.root) == {"a": PNG, "b/c": PNG}


@pytest.mark.parametrize("suffix", ["zip", "tar"])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "C:\\x", "{}/x"])
def test_an_escaping_member_is_refused(tmp_path, suffix, name):
    content = packed(FILES | {name.format(tmp_path): b"x"}, suffix)
    assert_refused(tmp_path, f"d.{suffix}", content, "escapes its folder")


def zip_with_link():
    info = zipfile.ZipInfo("link")
    info.external_attr = 0o120777 << 16
    return zipped({info: b"a"})


def zip_with_entry_byte(offset, value):
    content = bytearray(zipped(FILES))
    content[content.index(b"PK\1\2") + offset] = value
    return content


BAD_FILES = {
    "link.zip": (zip_with_link(), "symbolic link"),
    "link.tar": (tarred({"a": (tarfile.SYMTYPE, "b")}), "symbolic link"),
    "pipe.tar": (tarred({"a": (tarfile.FIFOTYPE, "")}), "device or pipe"),
    "hard.tar": (tarred({"a": (tarfile.LNKTYPE, "../../../../hard.tar")}), "escapes"),
    "dangling.tar": (tarred({"a": (tarfile.LNKTYPE, "b")}), "does not hold"),
    "twice.zip": (zipped({"a": b"1", "./a": b"2"}), "two members with one name"),
    "file-and-folder.tar": (tarred({"a": b"1", "a/b/c": b"2"}), "two members with one name"),
    "long.zip": (zipped({"a" * 300: b""}), "too long"),
    "deep.zip": (zipped({"a/" * 100 + "b": b""}), "too long"),
    "secret.zip": (zip_with_entry_byte(8, 1), "encrypted"),
    "long-comment.zip": (zip_with_entry_byte(32, 255), "damaged"),
    "bzip.zip": (zipped(FILES, zipfile.ZIP_BZIP2), "unsupported compression"),
    "empty.zip": (zipped(CLUTTER), "holds no files"),
    "between-members.tar": (tarred({"a": PNG, "b": PNG})[:1024], "truncated"),
    "no-checksum.tgz": (tarred(FILES, "gz")[:-6], "truncated"),
    **{f"cut.{suffix}": (packed(FILES, suffix)[:150], "truncated") for suffix in SUFFIXES},
    "cut.parquet": (parquet([0])[:-9], "truncated"),
    "unnamed.parquet": (parquet([0], named=False), "no class names.*dataset_infos.json"),
    "unknown.parquet": (parquet([2]), "the label 2"),
    "linked.parquet": (parquet([0, 1], [PNG, None]), "no image bytes"),
    "text.parquet": (parquet([0], ["words"]), "column of encoded images"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name):
    assert_refused(tmp_path, name, *BAD_FILES[name])


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE])
def test_a_tar_bomb_is_refused_whether_in_a_member_or_a_header(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(budget, "ANY_RATIO_BYTES", 2**20)
    info = tarfile.TarInfo("zeros")
    info.size, info.type = 2**30, kind
    content = gzip.compress(info.tobuf()) + gzip.compress(bytes(2**22)) * 2
    assert_refused(tmp_path, "d.tgz", content, "200 times its size")


def test_a_zip_bomb_is_refused_at_once(tmp_path):
    content = zipped({"zeros": bytes(budget.ANY_RATIO_BYTES)})
    start = time.process_time()
    assert_refused(tmp_path, "d.zip", content, "200 times its size")
    assert time.process_time() - start < 1


def test_mostly_empty_volumes_are_no_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "ANY_RATIO_BYTES", 0)
    files = {"brain.nii": bytes(980_000) + np.random.default_rng(0).bytes(20_000)}
    assert contents(unpack_file(tmp_path, "d.tgz", tarred(files, "gz")).root) == files


@pytest.mark.parametrize("suffix", ["zip", "tar"])
@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (archives, "MAX_FILES", 1, "more than 1 members"),
        (budget, "MAX_BYTES", 5000, "GiB"),
        (budget.shutil, "disk_usage", lambda _: SimpleNamespace(free=5000), "free disk space"),
    ],
)
def test_the_other_limits(tmp_path, monkeypatch, suffix, owner, name, value, cause):
    monkeypatch.setattr(owner, name, value)
    assert_refused(tmp_path, f"d.{suffix}", packed(FILES, suffix), cause)


def test_too_many_rows_are_refused(tmp_path):
    content = parquet([0] * (MAX_IMAGES + 1))
    assert_refused(tmp_path, "d.parquet", content, "more than 100,000 slices")


def test_a_plain_or_missing_folder_comes_back_and_the_cache_is_untouched(tmp_path):
    data = write(tmp_path / "data", FILES | {"train.parquet": b"", "old.zip": b""})
    for path in (data, tmp_path / "missing", tmp_path / "missing.zip"):
        assert unpack(path, tmp_path / "cache") == (path, None)
    assert not (tmp_path / "cache").exists()


def test_a_folder_is_reused_by_content_and_mended_if_damaged(tmp_path):
    content = zipped(FILES)
    root = unpack_file(tmp_path, "a.zip", content).root
    file = root / "set/None/1.jpg"
    written = file.stat().st_mtime_ns
    assert root.parent == tmp_path / "cache" / "unpacked"
    assert unpack_file(tmp_path, "b.zip", content).root == root
    assert file.stat().st_mtime_ns == written

    file.write_bytes(b"")
    abandoned = write(root.parent / ".draft-old", FILES)
    in_use = write(root.parent / ".draft-new", FILES)
    os.utime(abandoned, (0, 0))
    assert contents(unpack_file(tmp_path, "a.zip", content).root) == FILES
    assert set(root.parent.iterdir()) == {root, in_use}
    assert contents(unpack_file(tmp_path, "a.zip", zipped({"x": PNG})).root) == {"x": PNG}


def test_commands_share_a_cache(tmp_path):
    files = {f"{n}.png": PNG for n in range(100)}
    data = write(tmp_path / "data", {"d.zip": zipped(files), "README.md": b""})
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: contents(unpack(data, tmp_path / "cache").root), range(4))
    assert list(found) == [files] * 4
    assert len(list((tmp_path / "cache" / "unpacked").iterdir())) == 1


rows = st.tuples(st.sampled_from([PNG, JPEG]), st.sampled_from([0, 1, -1, None]), words)


@settings(max_examples=20)
@given(st.lists(st.lists(rows, min_size=1, max_size=40), min_size=1, max_size=3))
def test_parquet_gives_back_its_rows_in_order(shards):
    files = {}
    for n, shard in enumerate(shards):
        images, labels, subjects = zip(*shard, strict=True)
        files[f"data/train-{n}.parquet"] = parquet(labels, images, subject=subjects)
    with tempfile.TemporaryDirectory() as folder:
        result = unpack(write(Path(folder, "set"), files | CLUTTER), Path(folder, "cache"))
        found = [((result.root / r["path"]).read_bytes(), r) for r in read_csv(result.table)]
    assert found == [
        (
            image,
            {
                "path": f"train/{n:06}.{'png' if image == PNG else 'jpg'}",
                "label": {0: "Mild", 1: "Non"}.get(label, ""),
                "subject": subject,
            },
        )
        for n, (image, label, subject) in enumerate(row for shard in shards for row in shard)
    ]


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize(
    "card",
    [{"README.md": README}, {"dataset_infos.json": json.dumps({"a--b": FEATURES}).encode()}],
)
def test_class_names_come_from_the_card(tmp_path, card, archived):
    files = {
        "data/train-00000-of-00001.parquet": parquet([1, 0], named=False),
        "data/test-00000-of-00001.parquet": parquet([1.0, float("nan")], named=False),
        "preview.png": PNG,
    }
    files = {f"wrapper/{name}": content for name, content in (files | card).items()}
    data = write(tmp_path / "set", {"d.zip": zipped(files)} if archived else files)
    assert labels_of(unpack(data, tmp_path / "cache")) == {
        "test/000000.png": "Non",
        "test/000001.png": "",
        "train/000000.png": "Non",
        "train/000001.png": "Mild",
    }


def test_text_labels_and_scalar_columns_are_kept(tmp_path):
    content = parquet(["AD"], named=False, age=[71.5], path=["a.png"], boxes=[[1, 2]])
    assert read_csv(unpack_file(tmp_path, "d.parquet", content).table) == [
        {"path": "000000.png", "label": "AD", "age": "71.5", "source_path": "a.png"}
    ]


def test_one_of_several_configurations_must_be_named(tmp_path):
    infos = {"large": {"features": {"label": {"names": ["Other"]}}}, "small": FEATURES}
    files = {f"{name}/val/0.parquet": parquet([0], named=False) for name in infos}
    data = write(tmp_path / "set", files | {"dataset_infos.json": json.dumps(infos).encode()})
    with pytest.raises(UserError, match="several folders: large, small"):
        unpack(data, tmp_path / "cache")
    for name, label in {"small": "Mild", "large": "Other"}.items():
        result = unpack(data / name, tmp_path / "cache")
        assert labels_of(result) == {"validation/000000.png": label}


def test_data_and_cache_on_s3(s3, tmp_path):
    top = S3Path("bucket", "containers")
    (top / "d.tgz").put(tarred(FILES, "gz"))
    (top / "set/README.md").put(README)
    (top / "set/data/test.parquet").put(parquet([1], named=False))
    assert labels_of(unpack(top / "set", tmp_path)) == {"test/000000.png": "Non"}
    table = unpack(top / "set", top / "cache").table
    assert table.read_bytes() == b"path,label\r\ntest/000000.png,Non\r\n"

    root = unpack(top / "d.tgz", top / "cache").root
    assert unpack(root, top / "cache") == (root, None)
    for name in (".receipt.json", "set/None/1.jpg"):  # As an interrupted upload leaves it.
        (root / name).unlink()
    assert contents(unpack(top / "d.tgz", top / "cache").root) == FILES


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
