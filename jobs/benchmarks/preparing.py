"""The whole `prepare` command: a cohort on two cores against one core, and few scans against many.

Each cohort repeats the given scans in turn, with a different header each time so that none is
found in the cache. Every run starts from an empty folder. Linux only.

python jobs/benchmarks/preparing.py SCAN_OR_FOLDER... [--scans 40] [--few 1 4]
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import nibabel
import psutil

from ad_ray.data.inventory import load_scan
from ad_ray.data.scans import VolumeScan
from ad_ray.runs.preparation.listing import find_volumes

SECONDS_BETWEEN_SAMPLES = 0.5


class Measured(NamedTuple):
    seconds: float
    workers: int
    worker_gb: float  # The most that any one worker held at any moment.
    driver_gb: float


def read_images(places: Sequence[Path], cache: Path) -> list[nibabel.Nifti1Image]:
    listings = [find_volumes(place, cache) for place in places]
    scans = [load_scan(listing.root, scan) for listing in listings for scan in listing.scans]
    return [
        nibabel.Nifti1Image(scan.voxels, scan.affine, dtype="int16")
        for scan in scans
        if isinstance(scan, VolumeScan)
    ]


def write_cohort(images: Sequence[nibabel.Nifti1Image], count: int, folder: Path) -> Path:
    folder.mkdir()
    for number, image in zip(range(count), cycle(images)):
        image.header["descrip"] = f"copy {number}"
        nibabel.save(image, folder / f"sub-{number:04d}_T1w.nii.gz")
    return folder


def peak_gb(pid: int) -> float:
    """The kernel's own record of the peak resident memory, which sampling cannot miss."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max((int(n.split()[1]) * 1024 / 1e9 for n in lines if n.startswith("VmHWM")), default=0)


def measure(cohort: Path, cores: Sequence[int]) -> Measured:
    with tempfile.TemporaryDirectory() as out:
        words = [sys.executable, "-m", "ad_ray", "prepare", str(cohort), "--no-gpu", "--out", out]
        started = time.monotonic()
        command = subprocess.Popen(
            ["taskset", "-c", ",".join(map(str, cores)), *words, "--cache", f"{out}/cache"],
            stderr=subprocess.DEVNULL,
        )
        workers: dict[int, float] = {}
        driver = 0.0
        while command.returncode is None:
            with suppress(psutil.NoSuchProcess, OSError):
                driver = max(driver, peak_gb(command.pid))
                for process in psutil.Process(command.pid).children(recursive=True):
                    if process.name().startswith("ray::MapWorker"):
                        workers[process.pid] = max(
                            workers.get(process.pid, 0), peak_gb(process.pid)
                        )
            with suppress(subprocess.TimeoutExpired):
                command.wait(SECONDS_BETWEEN_SAMPLES)
        seconds = time.monotonic() - started
        if command.returncode:
            raise subprocess.CalledProcessError(command.returncode, command.args)
        with Path(out, "quality.csv").open() as table:
            passed = sum(row["status"] == "ok" for row in csv.DictReader(table))
    found = Measured(seconds, len(workers), max(workers.values(), default=0), driver)
    print(
        f"{passed:4d} of {len(list(cohort.iterdir())):4d} scans, {len(cores)} cores: "
        f"{found.seconds:6.1f} s; {found.workers} workers of at most {found.worker_gb:.2f} GB; "
        f"driver {found.driver_gb:.2f} GB",
        flush=True,
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", type=Path, nargs="+")
    parser.add_argument("--scans", type=int, default=40)
    parser.add_argument("--few", type=int, nargs="*", default=[1, 4])
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as folder:
        images = read_images(options.places, Path(folder, "cache"))
        for count in options.few:
            measure(write_cohort(images, count, Path(folder, f"few-{count}")), cores)
        cohort = write_cohort(images, options.scans, Path(folder, "many"))
        two, one = measure(cohort, cores), measure(cohort, cores[:1])
    print(f"Two cores against one: {one.seconds / two.seconds:.2f}× (target 1.7×)")
    print(f"A worker's peak memory: {max(one.worker_gb, two.worker_gb):.2f} GB (target 3 GB)")


if __name__ == "__main__":
    main()
