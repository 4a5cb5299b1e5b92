"""What will not fit in memory is refused before it is allocated."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import recipe

from ad_ray.data.folds import Cohort, assign_folds
from ad_ray.data.split import Synthetic
from ad_ray.errors import UserError
from ad_ray.training import memory
from ad_ray.training.device_dataset import DeviceDataset
from ad_ray.training.process_group import ProcessGroup
from ad_ray.training.protocols import subject_split

MB = 10**6
# A new process, so that memory which an earlier test freed cannot hide the peak.
MEASURE = """
import re, sys, numpy as np, torch
from pathlib import Path
from ad_ray.data.split import Synthetic
from ad_ray.training import device_dataset, samplers

def status(key):
    return 1024 * int(re.search(key + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

def compare(estimate, work, *arguments):
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work(*arguments)
    print((status("VmHWM") - before) / estimate)

for count in (60, 900):
    images = np.random.default_rng(0).integers(0, 256, (count, 160, 160), np.uint8)
    pool = samplers.Pool(images, (np.arange(count) % 3 == 0) * 1, ["a", "b"], 0)
    for sampler in (samplers.smote, samplers.borderline_smote, samplers.adasyn):
        compare(samplers.search_bytes(pool, sampler is not samplers.smote), sampler, pool)
for augmented in (False, True):
    real, made = torch.from_numpy(images), Synthetic.copies_of(np.arange(512), augmented)
    estimate = device_dataset.synthesis_bytes(real, made)
    compare(estimate, device_dataset._synthesize, real, made, torch.device("cpu"))
"""


def blank_images(count, side):
    """They take no memory until they are copied."""
    return np.broadcast_to(np.uint8(0), (count, side, side))


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Lays out the kernel's files for a process in the group /job/step."""

    def lay_out(own, files):
        for name, content in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(content))
        monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(memory, "_CGROUPS", tmp_path)

    return lay_out


@pytest.mark.parametrize("strategy", ["smote", "borderline-smote", "adasyn"])
def test_a_search_that_cannot_fit_is_refused_with_the_amounts_and_a_way_out(strategy):
    labels = (np.arange(100) % 4 == 0).astype(int)
    subject = np.arange(100).repeat(1000)
    cohort = Cohort(["Well", "Ill"], subject, labels, assign_folds(labels, 2, 0), 0)
    images = blank_images(len(subject), 20_000)
    expected = rf"cnn32, {strategy}: .* needs [\d,.]+ GB of memory, and .* is free.*class-weights"
    with pytest.raises(UserError, match=expected):
        subject_split(recipe("cnn32", f"imbalance={strategy}"), cohort, images, 0)


def test_added_rows_that_cannot_fit_are_refused():
    """So large that, without the check, the first allocation fails and does not fill memory."""
    dataset = DeviceDataset(blank_images(2, 200_000), torch.device("cpu"), ProcessGroup(), None)
    copies = Synthetic.copies_of(np.zeros(1000, int), augmented=False)
    with pytest.raises(UserError, match=r"1,002 inputs needs [\d,.]+ GB .*class-weights"):
        dataset.with_synthetic(copies, lambda _: None)


def test_a_temporary_file_that_cannot_fit_is_refused():
    with pytest.raises(UserError, match=r"needs 1,000,000,000\.0 GB of space in .*Set TMPDIR"):
        memory.require_temporary_space(10**18, "Holding them", "")


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux")
def test_the_estimates_are_near_the_measured_peaks():
    printed = subprocess.check_output([sys.executable, "-c", MEASURE], text=True)
    ratios = list(map(float, printed.split()))
    assert len(ratios) == 8 and min(ratios) > 0.6 and max(ratios) < 1.1, ratios


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/memory.max": 300 * MB,
                "job/memory.current": 250 * MB,
                "job/memory.stat": f"active_file {20 * MB}\ninactive_file {30 * MB}",
            },
        ),
        (
            "5:cpu:/\n4:memory:/job/step",
            {
                "memory/memory.limit_in_bytes": 300 * MB,
                "memory/memory.usage_in_bytes": 250 * MB,
                "memory/memory.stat": f"total_active_file 0\ntotal_inactive_file {50 * MB}",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limit_counts_and_its_cached_files_do_not(cgroup, own, files):
    cgroup(own, files)
    assert memory.free_memory() == 90 * MB


def test_trials_take_turns_at_what_fits_only_once(monkeypatch):
    held, both_inside = [], threading.Barrier(2, timeout=2)
    monkeypatch.setattr(memory, "free_memory", lambda: 100 * MB - sum(held))
    monkeypatch.setattr("os.cpu_count", lambda: 2)

    def search(_):
        with memory.reserve_memory(60 * MB, "A search", ""):
            held.append(60 * MB)
            with pytest.raises(threading.BrokenBarrierError):
                both_inside.wait()
            return held.pop()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(search, range(2))) == [60 * MB] * 2
