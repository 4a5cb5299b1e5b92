"""What local.sh needs and `ray start` has no flag for. Ray calls it through RAY_START_HOOK."""

import os
import shutil
import site
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import yaml
from ray._private.node import Node
from ray._private.parameter import RayParams


def prepare(params: RayParams, head: bool) -> None:
    # Jobs inherit this environment, and need neither the hook nor its folder.
    del os.environ["RAY_START_HOOK"]
    if inherited := os.environ.pop("PYTHONPATH").partition(os.pathsep)[2]:
        os.environ["PYTHONPATH"] = inherited

    params.ray_client_server_port = None  # Unused here, and on a fixed port.

    folder = Path(tempfile.mkdtemp(prefix="ad-ray-cluster-"))
    config = yaml.safe_load(Path(params.autoscaling_config).read_text())
    config["provider"]["gcs_address"] = f"127.0.0.1:{os.environ.get('PORT') or 6379}"
    params.autoscaling_config = str(folder / "ray_bootstrap_config.yaml")
    Path(params.autoscaling_config).write_text(yaml.safe_dump(config))

    # The dashboard asks the cloud metadata addresses where it runs, unless that file is in its
    # home folder. Only it gets another home, so jobs still find ~/.aws and their caches.
    home = {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}
    Node.start_api_server = patch.dict(os.environ, home)(Node.start_api_server)

    stop_head = Node.kill_all_processes

    def stop_all_nodes(node: Node, *args: object, **kwargs: object) -> None:
        """The head does not stop worker nodes, which would outlive it by a minute."""
        descendants = psutil.Process().children(recursive=True)
        try:
            stop_head(node, *args, **kwargs)
        finally:
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            shutil.rmtree(folder, ignore_errors=True)

    Node.kill_all_processes = stop_all_nodes
