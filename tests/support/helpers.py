"""Running the real command, and small inputs for the parts below it."""

import csv
import fnmatch
import io
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from html.parser import HTMLParser
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image

from ad_ray.cli.app import app
from ad_ray.data.folds import Cohort, assign_folds
from ad_ray.data.phantoms import phantom_head
from ad_ray.errors import UserError
from ad_ray.inference.integrity import with_checksum
from ad_ray.preprocessing.steps import THUMBNAIL, preprocess
from ad_ray.recipes.loading import load_recipes

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"
AD_RAY = [sys.executable, "-m", "ad_ray"]
_NO_DROPOUT = "--set=dropout=0", "--set=map_dropout=0", "--set=learning_rate=1e-3"
SHORT_SWEEP = "--recipe=cnn32", "--task=three-stage", "--folds=2", "--set=epochs=12", *_NO_DROPOUT
EXACT_TRAINING = (
    "--recipe=cnn32",
    "--task=four-stage",
    "--folds=3",
    "--set=epochs=2",
    "--no-gpu",
    *_NO_DROPOUT,
)


def ad_ray(*arguments, check=True, prefix=(), env=None):
    result = subprocess.run(
        [*prefix, *AD_RAY, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
    )
    if check:
        assert result.returncode == 0, result.stderr
    return result


def refusal(*arguments):
    """The error that the command ends with, which must be short."""
    result = ad_ray(*arguments, check=False)
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    assert len(result.stderr.splitlines()) <= 10
    return result.stderr[result.stderr.index("Error: ") :]


def early_refusal(*arguments):
    """The same without a new process, whose imports take seconds. For what needs no Ray."""
    with pytest.raises(UserError) as caught:
        app(list(map(str, arguments)), standalone_mode=False)
    return str(caught.value)


@contextmanager
def background(*command, env=None, stderr=None):
    """Leads its own process group, as a terminal's foreground job does."""
    process = subprocess.Popen(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        stderr=stderr,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        for leftover in session_processes(process):
            with suppress(psutil.NoSuchProcess):
                leftover.kill()


def session_processes(leader):
    """Everything alive that descends from `leader`, orphans included."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getsid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def wait_until(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert not process or process.poll() is None, "the command ended first"
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


@contextmanager
def short_folder():
    """For Ray's sockets, whose paths may have only about 100 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def holds(folder, pattern):
    """At any depth. Unlike pathlib's, this search bears folders that vanish meanwhile."""
    return any(fnmatch.filter(folders + files, pattern) for _, folders, files in os.walk(folder))


def free_port():
    """Below the ports that the system hands out, any of which a starting Ray may take first."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label", "subject"), *rows])
    return path


def shuffle_diagnoses(rows, seed):
    """Deals the diagnoses out again between subjects; each subject still has one."""
    diagnosis = {subject: label for _, label, subject in rows}
    dealt = np.random.default_rng(seed).permutation(list(diagnosis.values()))
    shuffled = dict(zip(diagnosis, dealt.tolist(), strict=True))
    return [(path, shuffled[subject], subject) for path, _, subject in rows]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def metrics_of(out):
    return json.loads((out / "metrics.json").read_text())


def partition(items, groups):
    members = {}
    for item, group in zip(items, groups, strict=True):
        members.setdefault(group, set()).add(item)
    return {frozenset(group) for group in members.values()}


def encode(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def recipe(name, *overrides):
    return load_recipes([name], overrides)[0]


def phantom_cohort(subjects=20, slices=4, folds=3, seed=0):
    """Raw slices and their cohort: every other subject has marked atrophy."""
    rng = np.random.default_rng(seed)
    labels = np.arange(subjects) % 2
    stages = ("NonDemented", "ModerateDemented")
    images = np.concatenate([phantom_head(stages[label], slices, rng) for label in labels])
    subject = np.arange(subjects).repeat(slices)
    folds = assign_folds(labels, folds, seed)
    return images, Cohort(["NonDemented", "Demented"], subject, labels, folds, seed)


def tensor_for(images, settings):
    return np.stack([preprocess(image, settings) for image in images])


def share_accepted(check, images):
    thumbnails = (preprocess(np.ascontiguousarray(image), THUMBNAIL) for image in images)
    return np.mean([not check.objection(thumbnail) for thumbnail in thumbnails])


def is_serving(port, route="/healthz"):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}{route}", trust_env=False).status_code == 200
    return False


def upload(client, folder, prefix):
    for file in folder.rglob("*"):
        if file.is_file():
            key = f"{prefix}/{file.relative_to(folder).as_posix()}"
            client.put_object(Bucket="bucket", Key=key, Body=file.read_bytes())
    return f"s3://bucket/{prefix}"


def edited_bundle(source, target, edit):
    """A copy of a bundle, whose index `edit` has changed in place."""
    shutil.copytree(source, target)
    index = json.loads((target / "bundle.json").read_bytes())
    edit(index)
    if index["format_version"] < 3:
        del index["checksum"]
    else:
        index = with_checksum(index)
    (target / "bundle.json").write_text(json.dumps(index))
    return target


@contextmanager
def steady_load(url, scan, clients=4, headers=None, pause=0.05):
    """Gives a growing list of each reply's model, or else its status or error."""
    outcomes, stop = [], threading.Event()

    def client():
        with httpx.Client(trust_env=False, timeout=120, headers=headers) as session:
            while not stop.wait(pause):
                try:
                    reply = session.post(url, content=scan)
                    outcomes.append(
                        reply.json()["model"] if reply.is_success else reply.status_code
                    )
                except httpx.TransportError as error:
                    outcomes.append(type(error))

    threads = [threading.Thread(target=client) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def black_png(side):
    """Made row by row, since the whole image would not fit in memory."""

    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    packer, row = zlib.compressobj(1), bytes(1 + side // 8)
    pixels = b"".join(packer.compress(row) for _ in range(side)) + packer.flush()
    header = chunk(b"IHDR", side.to_bytes(4) * 2 + bytes([1, 0, 0, 0, 0]))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def on_own_disk(folder, size):
    """A prefix for a command, which alone then has a disk of this size at `folder`."""
    mount = f'mount -t tmpfs -o size={size} none "$0" && "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs mount namespaces")
    return prefix
