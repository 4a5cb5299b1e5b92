"""Every target for training, on the hardware that is here.

python jobs/benchmarks/speed.py DATA
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def main(data: str, out: Path) -> None:
    manifest = out / "manifest.csv"
    for script, *arguments in (
        ("whole_command.py", "run", data, "--out", out),
        ("training.py", data, manifest),
        ("sweeping.py", data, manifest),
        ("reading.py", data),
    ):
        print(f"\n{script}", flush=True)
        subprocess.run([sys.executable, HERE / str(script), *map(str, arguments)], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
