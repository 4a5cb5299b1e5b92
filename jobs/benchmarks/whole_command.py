"""Time an ad-ray command from start to exit, and sample the memory of all its processes.

python jobs/benchmarks/whole_command.py run DATA --out DIR
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

SECONDS_BETWEEN_SAMPLES = 2


def memory_of_tree(root: psutil.Process) -> int:
    """Proportional set size, so that memory which processes share counts once. Linux only."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak GB of `python ARGUMENTS`, which must succeed."""
    started = time.monotonic()
    command = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    root, peak = psutil.Process(command.pid), 0
    while command.returncode is None:
        peak = max(peak, memory_of_tree(root))
        with suppress(subprocess.TimeoutExpired):
            command.wait(SECONDS_BETWEEN_SAMPLES)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)
    return time.monotonic() - started, peak / 1e9


if __name__ == "__main__":
    print("{:.1f} s, peak memory {:.2f} GB".format(*measure("-m", "ad_ray", *sys.argv[1:])))
