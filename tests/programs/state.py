"""What a library call could change in the process that makes it."""

import logging
import os
import random
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil


def state():
    root, matplotlib = logging.getLogger(), sys.modules.get("matplotlib")
    torch = sys.modules.get("torch")
    return {
        "torch": torch
        and (
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.backends.cudnn.allow_tf32,
        ),
        "environment": dict(os.environ),
        "excepthook": sys.excepthook,
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "logging": (root.level, list(root.handlers), logging.getLogRecordFactory()),
        "streams": (sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino),
        "random": random.getstate(),
        "numpy": np.random.get_state()[1].tobytes(),  # noqa: NPY002
        "matplotlib": matplotlib and dict(dict.items(matplotlib.rcParams)),
        "folders": (Path.cwd(), tempfile.gettempdir(), list(sys.path)),
        "children": set(psutil.Process().children(recursive=True)),
    }


def changed(before, after):
    return sorted(name for name in before if before[name] != after[name])
