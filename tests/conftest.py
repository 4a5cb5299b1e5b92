import logging
import os
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import EXACT_TRAINING, SHORT_SWEEP, ad_ray, read_csv, write_table
from hypothesis import settings

from ad_ray.data.phantoms import write_phantoms
from ad_ray.process.caller import in_this_process

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests must never join a developer's own cluster or fill their cache.
for name in (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "AD_RAY_CACHE",
    "AD_RAY_WEIGHTS",
    "AD_RAY_API_KEY",
):
    os.environ.pop(name, None)
# Idle threads would otherwise spin on the core that the other test process needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# The files whose tests call the parts directly. The others run commands, servers or clusters.
QUICK_FILES = {
    *("audit", "cache", "calibration", "containers", "parquet", "hub", "decode", "folds"),
    *("input_check", "layouts", "papers", "subjects", "recipes", "scores", "sources"),
    *("reference_losses", "losses", "methods", "networks", "registry", "views", "protocols"),
    *("results", "command_line", "early_stopping", "ray_patches", "only_public_ray"),
    *("gpu_choice", "simulated_gpu", "step", "tables", "tracing", "training", "volumes"),
    *("selection", "formats", "privacy", "outline", "pool_size", "output_names"),
    *("criteria", "cohort_tables", "visit_folds", "visit_scores", "beside_age"),
}
# These call the parts directly too, but are too long for daily use.
LONGER_FILES = {"backbones", "grad_cam", "imbalance", "stored", "t1_chain"}


def topic_of(item):
    return item.path.stem.removeprefix("test_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_long = item.get_closest_marker("slow") or {"run_once", "real_data"} & {
            *item.fixturenames
        }
        if topic_of(item) in QUICK_FILES and not is_long:
            item.add_marker("quick")
    # The longest file goes first, beside files that start no Ray and so leave its nodes a core.
    light = QUICK_FILES | LONGER_FILES
    items.sort(key=lambda item: (topic_of(item) != "autoscaling", topic_of(item) not in light))


@pytest.fixture(scope="module")
def no_child():
    """For a file with many library calls: each child interpreter takes seconds to start."""
    with in_this_process():
        yield


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("AD_RAY_TEST_DATA")):
        pytest.skip("AD_RAY_TEST_DATA does not name the folder that holds kaggle-176")
    return Path(folder)


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A folder and its true table. 23 subjects of 7 slices make every row count awkward."""
    folder = tmp_path_factory.mktemp("phantoms")
    subjects = {"NonDemented": 11, "VeryMildDemented": 5, "MildDemented": 5, "ModerateDemented": 2}
    rows = write_phantoms(folder, subjects, slices=7, seed=1)
    return folder, write_table(tmp_path_factory.mktemp("table") / "labels.csv", rows)


@pytest.fixture(scope="session")
def run_once(tmp_path_factory, worker_id):
    """Gives a command's folder and what it printed. Both test processes share one run.

    So do several calls of pytest, if AD_RAY_TEST_RUNS names a folder for the runs.
    """
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == "master" else base.parent
    base = Path(os.environ.get("AD_RAY_TEST_RUNS", base))

    def run(name, *arguments):
        out, printed = base / name, base / f"{name}.txt"
        with FileLock(base / f"{name}.lock"):
            if not printed.exists():
                result = ad_ray(*arguments, "--out", out)
                printed.write_text(result.stdout + result.stderr, "utf-8")
        return out, printed.read_text("utf-8")

    return run


@pytest.fixture(scope="session")
def demo(run_once):
    return run_once("demo", "demo")


@pytest.fixture(scope="session")
def sweep(run_once, phantoms):
    return run_once(
        "sweep", "sweep", phantoms[0], "--labels", phantoms[1], *SHORT_SWEEP, "--no-gpu"
    )


@pytest.fixture(scope="session")
def two_workers(run_once, phantoms):
    data = phantoms[0], "--labels", phantoms[1]
    return run_once("two-workers", "train", *data, *EXACT_TRAINING, "--workers=2")[0]


def files_of_subject(demo, row):
    rows = read_csv(demo[0] / "manifest.csv")
    return [demo[0] / "phantoms" / r["path"] for r in rows if r["subject"] == rows[row]["subject"]]


@pytest.fixture(scope="session")
def subject(demo):
    """The files of one of the demo's subjects."""
    return files_of_subject(demo, 0)


@pytest.fixture(scope="session")
def other_subject(demo):
    return files_of_subject(demo, -1)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An S3 server on loopback, which this process and its children use; gives a client."""
    import boto3  # Only now, so that the GPU tests run on a host without them.
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    nowhere = str(tmp_path_factory.mktemp("aws") / "none")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        for name, value in {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_ACCESS_KEY_ID": "test-key-id",
            "AWS_SECRET_ACCESS_KEY": "test-secret-key",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": nowhere,
            "AWS_SHARED_CREDENTIALS_FILE": nowhere,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        client = boto3.client("s3")
        client.create_bucket(Bucket="bucket")
        yield client
    server.stop()
