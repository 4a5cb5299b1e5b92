import os
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import ad_ray, write_table
from hypothesis import settings

from ad_ray.data.phantoms import write_phantoms

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests must never join a developer's own cluster or fill their cache.
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "AD_RAY_CACHE", "AD_RAY_WEIGHTS"):
    os.environ.pop(name, None)
# Idle threads would otherwise spin on the core that the other test process needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("AD_RAY_TEST_DATA")):
        pytest.skip("AD_RAY_TEST_DATA does not name the folder that holds kaggle-176")
    return Path(folder)


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A folder and its true table. 23 people of 7 slices make every row count awkward."""
    folder = tmp_path_factory.mktemp("phantoms")
    people = {"NonDemented": 11, "VeryMildDemented": 5, "MildDemented": 5, "ModerateDemented": 2}
    rows = write_phantoms(folder, people, slices=7, seed=1)
    return folder, write_table(tmp_path_factory.mktemp("table") / "labels.csv", rows)


@pytest.fixture(scope="session")
def demo(tmp_path_factory, worker_id):
    """Its folder and what it printed. Both test processes share one run."""
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == "master" else base.parent
    out, printed = base / "demo", base / "demo.txt"
    with FileLock(base / "demo.lock"):
        if not printed.exists():
            result = ad_ray("demo", "--out", out)
            printed.write_text(result.stdout + result.stderr, "utf-8")
    return out, printed.read_text("utf-8")
