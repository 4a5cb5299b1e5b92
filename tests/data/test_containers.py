"""Packed data comes out as the folder that went in, or is refused with nothing left behind."""

import gzip
import os
import struct
import tarfile
import tempfile
import time
import unicodedata
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from archive_helpers import CLUTTER, packed, tarred, write, zipped
from container_helpers import (
    FILES,
    PNG,
    README,
    assert_refused,
    contents,
    labels_of,
    parquet,
    unpack_file,
    words,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from ad_ray.data.containers import archives, budget
from ad_ray.data.containers.unpack import unpack
from ad_ray.data.folders import MAX_IMAGES
from ad_ray.errors import UserError
from ad_ray.s3 import S3Path

paths = st.builds(
    lambda up, name: "/".join([*up, f"{name}.png"]), st.lists(words, max_size=3), words
)
SUFFIXES = ["zip", "tar", "tar.gz", "tgz", "tar.bz2", "tar.xz"]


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


def test_several_archives_on_s3(s3, tmp_path):
    top = S3Path("bucket", "several")
    for name in "ab":
        (top / f"set/{name}.tgz").put(tarred(FILES, "gz"))
    expected = {f"{name}/{path}": content for name in "ab" for path, content in FILES.items()}
    for cache in (tmp_path, top / "cache"):
        assert contents(unpack(top / "set", cache).root) == expected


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
