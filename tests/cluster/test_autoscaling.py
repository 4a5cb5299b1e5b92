"""The documented `ray job submit` lines, on cluster/local.sh, with everything on S3."""

import csv
import gzip
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import heads
import httpx
import nibabel
import numpy as np
import psutil
import pytest
from helpers import (
    AD_RAY,
    EXACT_TRAINING,
    ROOT,
    SHORT_SWEEP,
    ad_ray,
    background,
    encode,
    free_port,
    is_serving,
    on_own_disk,
    upload,
    wait_until,
)

from ad_ray.inference.bundle import load_bundle
from ad_ray.preprocessing.t1.template import SHAPE
from ad_ray.storage import locate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the local cluster is for Linux")


class LocalCluster:
    def __init__(self, head, env, s3):
        self.head, self.env, self.s3 = head, env, s3

    def processes(self, name):
        found = []
        for process in psutil.Process(self.head.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] * (name in " ".join(process.cmdline()))
        return found

    def worker_nodes(self):
        return [p for p in self.processes("raylet/raylet ") if "CPU,1" in " ".join(p.cmdline())]

    @contextmanager
    def submit(self, *arguments):
        job = "ray", "job", "submit", "--runtime-env", "jobs/runtime-env.yaml", "--", "python"
        with tempfile.TemporaryFile("w+") as printed:
            command = [*job, *map(str, arguments)]
            process = subprocess.Popen(
                command, cwd=ROOT, env=self.env, stdout=printed, stderr=printed
            )
            try:
                yield process
                process.wait(400)
            finally:
                process.kill()
                printed.seek(0)
                process.printed = printed.read()
                print(process.printed)

    def finished_folds(self, prefix):
        """How often each was written, from the bucket's versions."""
        pages = self.s3.get_paginator("list_object_versions").paginate(
            Bucket="bucket", Prefix=prefix
        )
        keys = [version["Key"] for page in pages for version in page.get("Versions", [])]
        return Counter(key for key in keys if "/fold-" in key and "unfinished" not in key)


def kill_node(raylet):
    for process in (raylet, *raylet.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture(scope="module")
def cluster(s3):
    s3.put_bucket_versioning(Bucket="bucket", VersioningConfiguration={"Status": "Enabled"})
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        dashboard, port = free_port(), free_port()
        env = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "PORT": str(port),
            "RAY_health_check_period_ms": "1000",  # A killed node is then missed sooner.
            "DASHBOARD_PORT": str(dashboard),
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
        }
        with background(ROOT / "cluster" / "local.sh", env=env) as head:
            wait_until((Path(folder) / "ray" / "ray_current_cluster").exists, head)
            wait_until(lambda: is_serving(dashboard, "/api/gcs_healthz"), head)
            yield LocalCluster(head, env, s3)


@pytest.fixture(scope="module")
def data(s3, phantoms):
    table = upload(s3, phantoms[1].parent, "cluster/tables") + "/labels.csv"
    return upload(s3, phantoms[0], "cluster/scans"), "--labels", table, "--cache=s3://bucket/cache"


def test_what_the_cluster_can_never_do_is_refused(cluster, data):
    with cluster.submit(
        "train.py", *data, "--recipe=cnn32", "--gpu", "--out=s3://bucket/gpu"
    ) as job:
        pass
    assert job.returncode and "its autoscaler cannot add enough" in job.printed
    with cluster.submit("preprocess.py", *data, "--out=results") as job:
        pass
    assert job.returncode and "which Ray deletes" in job.printed
    assert not cluster.worker_nodes()


def test_a_sweep_outlives_a_worker_a_node_and_its_driver(cluster, data, sweep):
    command = "sweep.py", *data, *SHORT_SWEEP, "--out", "s3://bucket/sweep"

    def wait_for_folds(job, more):
        done = len(cluster.finished_folds("sweep/"))
        wait_until(lambda: len(cluster.finished_folds("sweep/")) >= done + more, job)

    def kill_a_trials_actor():
        return [actor.kill() for actor in cluster.processes("Trainable.train")[:1]]

    assert not cluster.worker_nodes()
    with cluster.submit(*command) as job:
        wait_until(lambda: len(cluster.worker_nodes()) == 2, job)
        wait_for_folds(job, 6)
        for driver in cluster.processes("python sweep.py"):
            driver.kill()
    assert job.returncode and not locate("s3://bucket/sweep/report.html").exists()

    with cluster.submit(*command, "--no-gpu") as job:
        wait_for_folds(job, 4)
        wait_until(kill_a_trials_actor, job)
        wait_for_folds(job, 1)
        kill_node(cluster.worker_nodes()[0])
    assert job.returncode == 0 and "trials are already finished" in job.printed
    assert set(cluster.finished_folds("sweep/").values()) == {1}
    for name in ("trials.csv", "predictions.csv", "winner.toml"):
        assert locate(f"s3://bucket/sweep/{name}").read_bytes() == (sweep[0] / name).read_bytes()


@pytest.fixture(scope="module")
def decoded_on_two_nodes(cluster, tmp_path_factory):
    """Gives the folder that decode_on_cluster.py worked in, and what it printed."""
    folder, rng = tmp_path_factory.mktemp("two-nodes"), np.random.default_rng(0)
    # Noise does not compress: each class is small enough to decode locally, but not both together.
    for label in ("NonDemented", "MildDemented"):
        (folder / "scans" / label).mkdir(parents=True)
        for number in range(1024):
            noise = encode(rng.integers(0, 256, (176, 176), np.uint8), compress_level=0)
            (folder / "scans" / label / f"{label}-{number}.png").write_bytes(noise)
    shutil.copytree(folder / "scans", folder / "damaged", copy_function=os.link)
    (folder / "damaged" / "NonDemented" / "cut-short.png").write_bytes(noise[:9000])

    program = ROOT / "tests" / "programs" / "decode_on_cluster.py"
    printed = subprocess.check_output(
        [sys.executable, program, f"127.0.0.1:{cluster.env['PORT']}", folder],
        env={
            **cluster.env,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_AUTO_CONNECT": "0",  # The local decoding must fail if it reaches for Ray.
        },
    )
    return folder, json.loads(printed)


def test_ray_data_decodes_shards_on_both_nodes(decoded_on_two_nodes):
    _, found = decoded_on_two_nodes
    assert len(set(found["nodes"])) == 2 and set(found["nodes_of_tasks"]) == set(found["nodes"])


def test_ray_data_gives_the_same_pixels_as_local_decoding(decoded_on_two_nodes):
    folder, _ = decoded_on_two_nodes
    with np.load(folder / "cluster.npz") as cluster, np.load(folder / "local.npz") as local:
        assert sorted(cluster) == sorted(local) == ["24x20", "32x32"]
        for size in cluster:
            assert len(np.unique(cluster[size], axis=0)) == 2048
            np.testing.assert_array_equal(cluster[size], local[size])


def test_ray_data_names_the_file_that_cannot_be_decoded(decoded_on_two_nodes):
    folder, found = decoded_on_two_nodes
    heading, problem = found["refusal"].splitlines()
    assert heading.startswith("Replace or remove")
    assert str(folder / "damaged" / "NonDemented" / "cut-short.png") in problem


@pytest.fixture(scope="module")
def prepared_despite_a_lost_node(cluster):
    """Gives the rows of quality.csv."""
    head = heads.head(spacing=3)
    for number in range(8):  # The fewest for which a second node is asked for.
        content = heads.nifti_bytes(replace(head, voxels=head.voxels + number))
        kept = len(content) if number < 4 else 9000 + number  # Damaged ones cost no time.
        locate(f"s3://bucket/raw/sub-{number}_T1w.nii.gz").put(content[:kept])

    def nodes_with_an_actor():
        return {actor.parent() for actor in cluster.processes("ray::MapWorker")}

    def pause_an_actor_at_work():
        paused.extend(cluster.processes("MapWorker(Map(_Actor)).submit")[:1])
        return [actor.suspend() for actor in paused]

    paused = []
    with cluster.submit("prepare.py", "s3://bucket/raw", "--no-gpu", "--out=s3://bucket/t1") as job:
        wait_until(pause_an_actor_at_work, job)  # So that it holds a scan when its node is lost.
        wait_until(lambda: len(nodes_with_an_actor()) == 2, job)
        kill_node(paused[0].parent())
    assert job.returncode == 0
    return list(
        csv.DictReader(locate("s3://bucket/t1/quality.csv").read_bytes().decode().splitlines())
    )


def test_prepare_finishes_on_two_nodes_with_one_of_them_killed(prepared_despite_a_lost_node):
    rows = prepared_despite_a_lost_node
    assert [row["path"] for row in rows] == [f"sub-{number}_T1w.nii.gz" for number in range(8)]
    assert [row["status"] for row in rows] == ["ok"] * 4 + ["refused"] * 4
    assert all("damaged" in row["reason"] for row in rows[4:])


def test_a_submitted_prepare_writes_its_files_to_s3(prepared_despite_a_lost_node):
    out = locate("s3://bucket/t1")
    for row in prepared_despite_a_lost_node[:4]:
        prepared, mask = (
            nibabel.Nifti1Image.from_bytes(gzip.decompress((out / row[column]).read_bytes()))
            for column in ("prepared", "mask")
        )
        assert prepared.shape == SHAPE and mask.shape == (64, 77, 69) and mask.get_fdata().any()
    assert (out / "report.html").read_bytes().count(b"<img") == 4


def test_two_nodes_train_together_and_outlive_the_loss_of_one(cluster, data, two_workers):
    with cluster.submit(
        "train.py", *data, *EXACT_TRAINING, "--workers=2", "--out=s3://bucket/two"
    ) as job:
        wait_until(lambda: len(cluster.processes("ray::RayTrainWorker")) == 2, job)
        nodes = {worker.parent() for worker in cluster.processes("ray::RayTrainWorker")}
        assert len(nodes) == 2
        wait_until(lambda: cluster.finished_folds("two/"), job)
        kill_node(nodes.pop())
    assert job.returncode == 0 and "A worker failed" in job.printed
    assert set(cluster.finished_folds("two/").values()) == {1}
    assert (
        locate("s3://bucket/two/subjects.csv").read_bytes()
        == (two_workers / "subjects.csv").read_bytes()
    )


def test_a_folder_on_the_drivers_own_disk_is_refused(cluster, data, tmp_path):
    arguments = "--recipe=cnn32", "--no-gpu", f"--address=127.0.0.1:{cluster.env['PORT']}"
    result = ad_ray(
        "train",
        *data,
        *arguments,
        "--out",
        tmp_path / "out",
        check=False,
        prefix=on_own_disk(tmp_path, "10m"),
        env={**cluster.env, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"},
    )
    assert result.returncode == 1 and "node cannot see" in result.stderr
    assert "Found" not in result.stderr


def test_the_cluster_shrinks_and_the_winner_is_served_from_s3(cluster, phantoms):
    port, scan = free_port(), next(phantoms[0].rglob("*.jpg")).read_bytes()
    with background(
        *AD_RAY, "serve", "s3://bucket/sweep", "--port", port, "--replicas=1"
    ) as server:
        wait_until(lambda: not cluster.worker_nodes(), cluster.head)
        wait_until(lambda: is_serving(port), server)
        answer = httpx.post(f"http://127.0.0.1:{port}/v1/predict", content=scan, trust_env=False)
    assert answer.json()["model"] == load_bundle("s3://bucket/sweep").id


def test_no_credential_is_stored_or_logged(cluster):
    stored = [
        locate("s3://bucket") / key
        for key in locate("s3://bucket").walk()
        if key.startswith(("sweep/", "two/", "t1/"))
    ]
    logs = [
        file
        for file in Path(cluster.env["RAY_TMPDIR"]).glob("ray/session_latest/logs/**/*")
        if file.is_file()
    ]
    assert logs and any(file.name == "driver.log" for file in stored)
    for file in (*stored, *logs):
        assert not any(
            secret in file.read_bytes() for secret in (b"test-secret-key", b"test-key-id")
        ), file
