"""A lease that is lost, and stores that differ from AWS's."""

import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import STORED, early_refusal, refusal, upload
from s3_stores import (
    allows_only,
    as_aws,
    error,
    ignores_conditions,
    knows_only_md5,
    refuses_conditions,
    store,
)

import ad_ray
from ad_ray.errors import StorageError, UserError
from ad_ray.runs import lock
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.storage import locate, write_bytes

WITHOUT_CONDITIONS = pytest.mark.parametrize("kind", [ignores_conditions, refuses_conditions])


@pytest.fixture
def out(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.3)
    return locate(f"s3://bucket/stores/{tmp_path.name}")


def take_over(s3, out):
    """Twice, since without conditions a renewal that is on its way overwrites the first."""
    for _ in range(2):
        s3.put_object(Bucket="bucket", Key=f"{out.key}/.lock", Body=b"another command's")
        time.sleep(0.5)


def write_as_a_worker(pickled):
    """What another process prints when it writes to a path that it was sent."""
    code = "import pickle, sys; pickle.load(sys.stdin.buffer).put(b'from a worker')"
    return subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True).stderr


@pytest.mark.parametrize("kind", [as_aws, ignores_conditions])
def test_a_command_that_was_taken_over_writes_and_deletes_nothing(s3, out, kind):
    with store(kind), open_run_folder(out):
        write_bytes(out / "report.html", b"before")
        take_over(s3, out)
        for change in (lambda file: write_bytes(file, b"after"), lambda file: file.unlink()):
            with pytest.raises(StorageError, match=r"lost its lock.*another command has taken"):
                change(out / "report.html")
        write_bytes(locate(f"{out}-cache/shard"), b"not in the folder")
    assert (out / "report.html").read_bytes() == b"before"
    assert (out / ".lock").read_bytes() == b"another command's"


@pytest.mark.parametrize("kind", [as_aws, ignores_conditions])
def test_a_command_and_its_workers_write_only_while_it_can_renew(out, kind):
    outage = threading.Event()

    def behave(request, forward):
        is_renewal = request.method == "PUT" and request.key.endswith(".lock")
        if is_renewal and outage.is_set():
            return error(400, "ExpiredToken")
        return kind(request, forward)

    with store(behave), open_run_folder(out):
        sent = pickle.dumps(out / "checkpoint")
        outage.set()
        time.sleep(6)  # The lease runs out.
        with pytest.raises(StorageError, match=r"lost its lock.*could not be renewed for \d+ sec"):
            write_bytes(out / "late", b"late")
        assert b"could not be renewed" in write_as_a_worker(sent)
        outage.clear()
        write_bytes(out / "report.html", b"Nobody took over.")
    assert sorted(out.walk()) == ["report.html", "run.json"]


def test_a_write_is_not_retried_once_the_lease_is_lost(s3, out):
    def behave(request, forward):
        if request.key.endswith("report.html") and not failed:
            failed.append(take_over(s3, out))
            return error(503, "SlowDown")
        return forward()

    failed = []
    with store(behave), open_run_folder(out), pytest.raises(StorageError, match="lost its lock"):
        write_bytes(out / "report.html", b"late")
    assert not (out / "report.html").exists()


def test_rays_workers_stop_writing_checkpoints_when_the_run_is_taken_over(s3, out):
    def behave(request, forward):
        reply = forward()
        if request.method == "PUT" and request.key.endswith("fold-0.safetensors"):
            take_over(s3, out)
        return reply

    data = STORED / "phantoms", "--labels", STORED / "labels.csv"
    with store(behave):
        message = refusal("train", *data, "--recipe=tissue-linear", "--folds=2", "--out", out)
    assert f"lost its lock on {out}" in message
    assert list((out / "checkpoints").walk()) == ["tissue-linear/fold-0.safetensors"]
    assert not (out / "report.html").exists()


@WITHOUT_CONDITIONS
def test_without_conditional_writes_a_second_command_is_refused(out, kind):
    with store(kind):
        with open_run_folder(out):
            with pytest.raises(UserError, match="Another ad-ray"), open_run_folder(out):
                pass
            write_bytes(out / "report.html", b"of the first")
        assert sorted(out.walk()) == ["report.html", "run.json"]


@WITHOUT_CONDITIONS
def test_without_conditional_writes_one_of_two_that_start_together_runs(out, kind, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 2)
    together, both_tried = threading.Barrier(2, timeout=60), threading.Barrier(2, timeout=60)
    writes = []

    def behave(request, forward):
        if request.method == "PUT" and len(writes) < 2:
            writes.append(request)
            together.wait()  # Both have found the folder free.
        return kind(request, forward)

    def command(_):
        try:
            with lock.locked(out):
                both_tried.wait()
                write_bytes(out / "report.html", b"whole")
                return "ran"
        except UserError as refused:
            both_tried.wait()
            return str(refused).split(" command")[0]

    with store(behave), ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(command, range(2))) == ["Another ad-ray", "ran"]


def test_a_store_that_rejects_crc32_is_written_and_read(out, tmp_path):
    with store(knows_only_md5):
        write_bytes(out / "file", b"whole")
        (out / "file").download(tmp_path / "copy")
        assert (out / "file").read_bytes() == (tmp_path / "copy").read_bytes() == b"whole"


def test_damage_on_the_way_up_or_down_is_found_without_crc32(out):
    def damages(request, forward):
        request.body = request.body.upper()
        status, headers, body = knows_only_md5(request, forward)
        return status, headers, body.upper() if status == 200 else body

    write_bytes(out / "file", b"whole")
    with store(damages):
        with pytest.raises(StorageError, match="damaged on its way"):
            write_bytes(out / "file", b"other")
        with pytest.raises(StorageError, match="is damaged: its checksum"):
            (out / "file").read_bytes()
    assert (out / "file").read_bytes() == b"whole"


def test_a_policy_on_prefixes_is_enough_to_audit_and_to_open_a_model(s3):
    data, run = upload(s3, STORED / "phantoms", "only-scans"), "s3://bucket/only-run"
    upload(s3, STORED / "bundle-2", "only-run/model")
    s3.upload_file(STORED / "labels.csv", "bucket", "only.csv")
    with store(allows_only("only-scans/", "only-out/", "only-run/", files=["only.csv"])):
        assert locate(data).exists() and not locate(data).is_file()
        table = locate("s3://bucket/only.csv")
        assert table.is_file() and not table.is_dir()
        results = ad_ray.audit(data, "s3://bucket/only-out", labels=table)
        assert results.audit["images"] == len((STORED / "labels.csv").read_text().split()) - 1
        assert ad_ray.load(run).card == ad_ray.load(STORED / "bundle-2").card
        with pytest.raises(UserError, match=r"has no metrics\.json"):
            results.metrics  # noqa: B018


def test_what_a_policy_refuses_is_not_called_missing(out, tmp_path):
    def lists_but_does_not_read(request, forward):
        return error(403, "AccessDenied") if request.key else forward()

    write_bytes(out / "file", b"there")
    with store(lists_but_does_not_read), pytest.raises(StorageError, match="AccessDenied"):
        (out / "file").read_bytes()
    with store(allows_only("elsewhere/")):
        assert "AccessDenied" in early_refusal("audit", out, "--out", tmp_path)
