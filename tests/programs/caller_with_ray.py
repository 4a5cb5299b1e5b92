"""Trains on a Ray of its own, and writes down what the training worker was given."""

import json
import os
from pathlib import Path
from unittest.mock import patch

import ray

import ad_ray

STORED, HERE = Path(__file__).parent.parent / "stored", Path.cwd()


def note_what_was_given():
    given = f"{os.environ.get('CALLERS_SETTING')} {Path('uploaded.txt').exists()}"
    (HERE / f"worker-{os.getpid()}").write_text(given)


Path("project").mkdir()
Path("project/uploaded.txt").write_text("For every worker.")
runtime_env = {
    "working_dir": "project",
    "env_vars": {"CALLERS_SETTING": "on"},
    "worker_process_setup_hook": note_what_was_given,
}
with patch("ray._private.node.Node.start_api_server"):  # It would ask cloud metadata addresses.
    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, runtime_env=runtime_env)
ad_ray.train(STORED / "phantoms", "tissue-linear", "out", labels=STORED / "labels.csv", folds=2)
workers = [a for a in ray._private.state.actors().values() if "TrainWorker" in a["ActorClassName"]]
found = {
    "given": [Path(f"worker-{worker['Pid']}").read_text() for worker in workers],
    "answer": ray.get(ray.remote(lambda: 42).remote()),
}
Path("found.json").write_text(json.dumps(found))
ray.shutdown(wait_for_processes=True)
