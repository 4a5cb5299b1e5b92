"""Every target for training, on the hardware that is here.

With a GPU, it runs the GPU tests first, and times all of `reproduce` last.

python jobs/benchmarks/speed.py DATA
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).parent


def main(data: str, out: Path) -> None:
    manifest, on_gpu = out / "run/manifest.csv", torch.cuda.is_available()
    if on_gpu:
        tests = HERE.parents[1] / "tests/gpu"
        subprocess.run([sys.executable, "-m", "pytest", tests], check=True)
    papers = "whole_command.py", "reproduce", data, "--out", out / "papers"
    for script, *arguments in (
        ("whole_command.py", "run", data, "--out", out / "run"),
        ("training.py", data, manifest),
        ("sweeping.py", data, manifest),
        ("reading.py", data),
        *[papers] * on_gpu,
    ):
        print(f"\n{script}", flush=True)
        subprocess.run([sys.executable, HERE / str(script), *map(str, arguments)], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
