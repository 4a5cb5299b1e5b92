"""S3 and its faults, against moto's server."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import ad_ray, early_refusal, read_csv, upload

from ad_ray import s3 as our_s3
from ad_ray.data.folders import list_files
from ad_ray.data.source import read_source
from ad_ray.errors import StorageError, UserError
from ad_ray.runs import lock
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.storage import for_each, locate, read_within, write_bytes


def test_a_listing_has_every_page_and_no_clutter_or_neighbour(s3):
    names = [f"a é+/{number:04d}.png" for number in range(1010)]
    extras = ["many/.DS_Store", "many/__MACOSX/a/0.png", "many/a é+/", "many-more/a/0.png"]
    files = [locate("s3://bucket") / key for key in (*(f"many/{n}" for n in names), *extras)]
    for_each(files, lambda file: write_bytes(file, b"four"))
    assert list_files(locate("s3://bucket/many/")) == (names, [])
    assert (read_within(files[0], 4), read_within(files[0], 3)) == (b"four", None)
    assert not locate("s3://bucket/man").exists() and not locate("s3://bucket/many").is_file()


def test_data_and_a_table_on_s3_give_the_manifest_of_the_disk(s3, phantoms):
    data, table = upload(s3, phantoms[0], "scans"), upload(s3, phantoms[1].parent, "tables")
    there = read_source(locate(data), locate(table) / "labels.csv")
    assert there.images.equals(read_source(*phantoms).images)


def test_a_folder_is_predicted_from_s3_to_s3(s3, demo, tmp_path):
    scans = upload(s3, demo[0] / "phantoms" / "test" / "MildDemented", "batch")
    ad_ray("predict", demo[0], scans, "--csv", "s3://bucket/answers.csv")
    s3.download_file("bucket", "answers.csv", tmp_path / "answers.csv")
    rows = read_csv(tmp_path / "answers.csv")
    assert len(rows) == 30 and all(r["label"] and r["path"].startswith(scans) for r in rows)


def test_a_folder_is_locked_while_its_command_lives_and_no_longer(s3, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.2)
    out = locate("s3://bucket/locked")
    with (
        open_run_folder(out),
        pytest.raises(UserError, match="Another ad-ray"),
        open_run_folder(out),
    ):
        pass
    assert not (out / ".lock").exists()
    write_bytes(out / ".lock", b"left by a killed command")
    with open_run_folder(out):
        assert (out / ".lock").read_bytes() != b"left by a killed command"


def test_a_missing_bucket_is_named(s3, phantoms, tmp_path):
    assert "no bucket absent" in early_refusal("audit", phantoms[0], "--out", "s3://absent/out")
    assert "no bucket absent" in early_refusal("audit", "s3://absent/scans", "--out", tmp_path)


@contextmanager
def scripted_s3(replies):
    """A server that gives these (status, body, declared length) in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", length or len(body))
            self.end_headers()
            self.wfile.write(body)

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        threading.Thread(target=server.serve_forever).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        patch.setattr(time, "sleep", lambda _: None)
        our_s3._client.cache_clear()
        try:
            yield locate("s3://bucket/file")
        finally:
            server.shutdown()
            our_s3._client.cache_clear()


def test_throttling_and_a_body_that_breaks_off_are_retried(s3):
    replies = [
        (503, b"<Error><Code>SlowDown</Code></Error>", 0),
        (200, b"wh", 5),
        (200, b"whole", 0),
    ]
    for read in (lambda file: file.read_bytes(), lambda file: read_within(file, 100)):
        with scripted_s3([*replies]) as file:
            assert read(file) == b"whole"


def test_an_empty_page_does_not_end_a_listing(s3):
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken>"
    pages = more, "<Contents><Key>file</Key></Contents>"
    replies = [(200, f"<ListBucketResult>{p}</ListBucketResult>".encode(), 0) for p in pages]
    with scripted_s3(replies) as file:
        assert file.is_file()


def test_a_lease_outlives_a_lost_reply(s3):
    lease = lock._Lease(locate("s3://bucket/lost-reply/.lock"))
    lease._write(IfNoneMatch="*")
    before = lease._etag
    lease._write(IfMatch=before)
    lease._write(IfMatch=before)  # As if it had not heard of its last write.
    lease._write(IfMatch=lease._etag)
    with pytest.raises(FileExistsError):
        lock._Lease(locate("s3://bucket/lost-reply/.lock"))._write(IfMatch=before)


def test_refused_credentials_are_named_but_not_repeated(s3):
    body = b"<Error><Code>InvalidAccessKeyId</Code><Message>test-key-id</Message></Error>"
    with scripted_s3([(403, body, 0)]) as file, pytest.raises(StorageError) as caught:
        file.read_bytes()
    assert "InvalidAccessKeyId" in str(caught.value) and "credentials" in str(caught.value)
    assert "test-key-id" not in str(caught.value) and caught.value.__suppress_context__


def test_a_credential_that_cannot_be_sent_is_not_printed(s3, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "test-token\n")
    with scripted_s3([]) as file, pytest.raises(StorageError, match="line break") as caught:
        file.read_bytes()
    assert "test-token" not in str(caught.value)
