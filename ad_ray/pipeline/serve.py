"""Serve a bundle until interrupted."""

import signal
import tempfile
from pathlib import Path

from ad_ray.distributed.runtime import ray_session
from ad_ray.inference.predictor import Predictor
from ad_ray.pipeline.reporter import Reporter


def run_server(model: Path, port: int, address: str | None, reporter: Reporter) -> None:
    notice = Predictor(model).notice  # A bad bundle is refused here, rather than inside Ray.
    logs = Path(tempfile.mkdtemp(prefix="ad-ray-serve-logs-"))
    reporter.say(f"Starting Ray Serve; its logs go to {logs}.")
    with ray_session(address, logs) as cluster:
        from ad_ray.distributed.serve import HOST, serving

        with serving(model, port, cluster):
            reporter.say(f"Ready: POST a scan to http://{HOST}:{port}/v1/predict\n{notice}")
            while True:
                signal.pause()
