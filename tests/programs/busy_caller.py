"""Trains while another thread works, and writes down what became of its process."""

import json
import os
import subprocess
import threading
import time
from pathlib import Path

import matplotlib
import torch
from state import changed, state

import ad_ray

STORED = Path(__file__).parent.parent / "stored"
found = {}


def state_with_torch():
    return {**state(), "torch": (torch.get_rng_state().tolist(), torch.get_num_threads())}


def work_meanwhile():
    log = Path("out/logs/driver.log")
    while not (log.exists() and "Started a local Ray" in log.read_text()):
        time.sleep(0.05)
    found["meanwhile"] = changed(before, state_with_torch())
    print("printed meanwhile", flush=True)
    os.environ["SET_MEANWHILE"] = "1"
    children.append(subprocess.Popen(["sleep", "600"]))


matplotlib.use("pdf")
before, children = state_with_torch(), []
threading.Thread(target=work_meanwhile, daemon=True).start()
ad_ray.train(STORED / "phantoms", "tissue-linear", "out", labels=STORED / "labels.csv", folds=2)
found["child_lives"] = children[0].poll() is None
found["variable"] = os.environ.pop("SET_MEANWHILE", None)
children[0].kill()
children[0].wait()
found["afterwards"] = changed(before, state_with_torch())
Path("found.json").write_text(json.dumps(found))
