"""A library call leaves its caller's process as it found it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from failing_job import fail
from helpers import (
    ROOT,
    STORED,
    background,
    holds,
    session_processes,
    short_folder,
    upload,
    wait_until,
)

import ad_ray
from ad_ray.errors import StorageError

PROGRAMS = ROOT / "tests" / "programs"


def run_program(name, folder):
    with short_folder() as temporary:
        done = subprocess.run(
            [sys.executable, PROGRAMS / name],
            cwd=folder,
            env={
                **os.environ,
                **dict.fromkeys(["TMPDIR", "RAY_TMPDIR"], str(temporary)),
                "HOME": str(folder),
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            },
            capture_output=True,
            text=True,
        )
        left = list(temporary.iterdir())
    assert done.returncode == 0, done.stderr
    found = json.loads((folder / "found.json").read_text())
    return SimpleNamespace(**found, printed=done.stdout, left=left)


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    return run_program("busy_caller.py", tmp_path_factory.mktemp("caller"))


def test_the_callers_own_child_lives_on(caller):
    assert caller.child_lives


def test_another_threads_print_arrives(caller):
    assert caller.printed == "printed meanwhile\n"


def test_another_threads_variable_stays(caller):
    assert caller.variable == "1"


def test_nothing_changes_during_the_call_but_that_it_has_a_child(caller):
    assert caller.meanwhile == ["children"]


def test_nothing_has_changed_after_the_call(caller):
    assert caller.afterwards == []


def test_the_call_leaves_no_temporary_file(caller):
    assert caller.left == []


PREDICTING = """
import random, sys
from state import changed, state

drawn = random.getstate()
import ad_ray
assert random.getstate() == drawn
import torch
before = state()
assert isinstance(ad_ray.load(sys.argv[1]).predict(sys.argv[2]), ad_ray.Answer)
print(changed(before, state()))
"""


def test_loading_and_predicting_change_nothing():
    scan = min(STORED.glob("phantoms/train/*/*.jpg"))
    # Without what this process's own imports have set.
    env = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    command = [sys.executable, "-c", PREDICTING, STORED / "bundle-2", scan]
    assert subprocess.check_output(command, cwd=PROGRAMS, env=env, text=True) == "[]\n"


def test_the_callers_own_ray_does_the_work_and_stays_up(tmp_path):
    found = run_program("caller_with_ray.py", tmp_path)
    assert (found.given, found.answer) == (["on True"], 42)


LONG_TRAINING = """
import sys, time
from pathlib import Path
import ad_ray

data, labels, out = map(Path, sys.argv[1:])
try:
    ad_ray.train(data, "cnn32", out, labels=labels, folds=2, overrides=["epochs=100000"])
except BaseException as error:
    print(type(error).__name__, error, file=sys.stderr, flush=True)
    (out / "raised").touch()
    time.sleep(600)
"""


@pytest.fixture
def training(tmp_path):
    """A caller whose job has started its Ray."""
    command = sys.executable, "-c", LONG_TRAINING, STORED / "phantoms", STORED / "labels.csv"
    out, printed = tmp_path / "out", tmp_path / "printed"
    with short_folder() as temporary, printed.open("w") as stderr:
        env = dict.fromkeys(["TMPDIR", "RAY_TMPDIR"], str(temporary))
        with background(*command, out, env=env, stderr=stderr) as process:

            def raised():
                wait_until((out / "raised").exists, process)
                return printed.read_text().splitlines()[-1]

            def leftovers():
                others = [one for one in session_processes(process) if one.pid != process.pid]
                return [*others, *temporary.iterdir()]

            wait_until(lambda: holds(temporary, "ad-ray-fit-*"), process)
            yield SimpleNamespace(process=process, raised=raised, leftovers=leftovers)


def test_ctrl_c_raises_once_the_job_is_gone(training):
    os.killpg(training.process.pid, signal.SIGINT)
    assert training.raised().strip() == "KeyboardInterrupt"
    assert training.leftovers() == []


def test_a_killed_caller_takes_its_job_with_it(training):
    training.process.kill()
    wait_until(lambda: not training.leftovers(), seconds=60)
    assert training.process.wait() == -signal.SIGKILL


def test_a_killed_job_is_an_error_and_leaves_nothing(training):
    (job,) = psutil.Process(training.process.pid).children()
    job.kill()
    assert "ended with status -9" in training.raised()
    wait_until(lambda: not training.leftovers(), training.process, seconds=60)


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("open('/no/such/file')", FileNotFoundError),
        ("import json; json.loads('{')", json.JSONDecodeError),
        ("from ad_ray.errors import StorageError; raise StorageError('full')", StorageError),
        ("raise type('Local', (KeyError,), {})('cannot be pickled')", KeyError),
    ],
)
def test_an_error_keeps_its_type(statement, kind):
    with pytest.raises(kind) as caught:
        fail(statement)
    assert type(caught.value) is kind


def test_a_url_in_a_path_is_no_local_folder(s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = upload(s3, STORED / "phantoms", "in-a-path")
    ad_ray.audit(Path(data), Path("s3://bucket/audited"), labels=STORED / "labels.csv")
    assert ad_ray.Results("s3://bucket/audited").audit["people"] == 10
    assert list(tmp_path.iterdir()) == []
