"""A raw DICOM series through `ad-ray serve`: its time, and what it costs other requests.

python jobs/benchmarks/serving_raw_scan.py MODEL SERIES.zip SLICE

One replica answers everything, so that slices and health checks must share it with the scan.
Times are from the first byte sent to the last byte received.
"""

import json
import statistics
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import requests
from load import Body, Reply, Server, load, running
from urllib3 import encode_multipart_formdata
from whole_command import memory_of_tree

REPEATS = 3


def answered(url: str, bodies: list[Body], seconds: float = 0) -> list[Reply]:
    replies = load(url, bodies, 1, seconds)
    if failed := [reply for reply in replies if reply.status != 200]:
        raise SystemExit(f"{len(failed)} requests failed: {failed[0]}")
    return replies


def health_seconds(url: str) -> float:
    time.sleep(0.05)
    reply = requests.get(f"{url}/healthz", proxies={"http": ""})
    reply.raise_for_status()
    return reply.elapsed.total_seconds()


def cpu_seconds(server: Server) -> float:
    children = server.process.children(recursive=True)
    return sum(sum(one.cpu_times()[:2]) for one in children if "ServeRepl" in one.name())


def report(title: str, seconds: list[float]) -> None:
    figures = statistics.median(seconds), np.percentile(seconds, 95), max(seconds)
    print(f"{title}: median {{:.3f}} s, 95% {{:.3f}} s, slowest {{:.3f}} s".format(*figures))


def main(model: str, archive: Path, picture: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        files = [zipped.read(entry) for entry in zipped.infolist() if not entry.is_dir()]
    as_zip, one_slice = (
        (archive.read_bytes(), "application/zip"),
        (picture.read_bytes(), "image/jpeg"),
    )
    as_files = encode_multipart_formdata([("file", ("slice", file)) for file in files])
    command = "-m", "ad_ray", "serve", model, "--port", "{port}", "--replicas", 1
    with running(sys.executable, *command) as server, ThreadPoolExecutor() as pool:
        url = f"{server.url}/v1/predict"
        print(f"The first scan: {answered(url, [as_zip])[0].seconds:.1f} s")
        for title, query, body in [
            ("The zip", "", as_zip),
            (f"Its {len(files)} files", "", as_files),
            ("The zip, with pictures", "?pictures=true", as_zip),
        ]:
            before = cpu_seconds(server)
            replies = answered(url + query, [body] * REPEATS)
            spent = (cpu_seconds(server) - before) / REPEATS
            report(title, [reply.seconds for reply in replies])
            probabilities = json.loads(replies[0].content)["probabilities"]
            print(f"  {spent:.1f} CPU s in the replica; {probabilities}")
        report("A slice alone", [reply.seconds for reply in answered(url, [one_slice], 3)])

        scans, slices, checks = pool.submit(answered, url, [as_zip] * 2), [], []
        while not scans.done():
            slices += [reply.seconds for reply in answered(url, [one_slice])]
            checks.append(health_seconds(server.url))
        scans.result()
        report("A slice, while scans are prepared", slices)
        report("A health check, while scans are prepared", checks)
        print(f"Memory: {memory_of_tree(server.process) / 1e9:.2f} GB")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
