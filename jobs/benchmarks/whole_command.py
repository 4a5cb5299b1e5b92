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


def main() -> int:
    started = time.monotonic()
    command = subprocess.Popen([sys.executable, "-m", "ad_ray", *sys.argv[1:]])
    root, peak = psutil.Process(command.pid), 0
    while command.returncode is None:
        peak = max(peak, memory_of_tree(root))
        with suppress(subprocess.TimeoutExpired):
            command.wait(SECONDS_BETWEEN_SAMPLES)
    print(f"{time.monotonic() - started:.1f} s, peak memory {peak / 1e9:.2f} GB")
    return command.returncode


if __name__ == "__main__":
    sys.exit(main())
