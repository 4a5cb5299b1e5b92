"""The serving baseline, laid out as in Ray's guide to model composition.

A deployment for each member runs eager PyTorch, behind one that decodes and adds up the votes.
The models, checks and answers are the product's own; Serve's settings are its defaults.

python jobs/benchmarks/stock_serve.py MODEL PORT REPLICAS
"""

import asyncio
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ad_ray.distributed.runtime import ray_session


def main(model: str, port: int, replicas: int) -> None:
    from ray import serve
    from starlette.requests import Request

    from ad_ray.distributed.ray_patches import keep_grpc_on_the_node_address
    from ad_ray.inference.bundle import load_bundle
    from ad_ray.inference.predictor import Predictor

    deployment = serve.deployment(num_replicas=replicas, ray_actor_options={"num_cpus": 0.1})

    class Member:
        def __init__(self, number: int) -> None:
            keep_grpc_on_the_node_address()
            self.run = Predictor(load_bundle(model)).runners[number]

        def __call__(self, images: np.ndarray) -> np.ndarray:
            return self.run(images)

    class Ingress:
        def __init__(self, members: list[Any]) -> None:
            keep_grpc_on_the_node_address()
            self.members, self.predictor = members, Predictor(load_bundle(model))

        async def __call__(self, request: Request) -> dict[str, Any]:
            if request.method == "GET":
                return {"status": "ready"}
            if request.headers.get("content-type", "").startswith("multipart/"):
                files: list[Any] = (await request.form()).getlist("file")
                uploads = [await file.read() for file in files]
            else:
                uploads = [await request.body()]
            slices = [self.predictor.prepare_scan([upload])[0] for upload in uploads]
            combiner, members = self.predictor.combiner, self.predictor.index.members
            level = self.predictor.level_of(slices)
            calls = {
                voter: self.members[voter].remote(
                    np.stack([one[members[voter].recipe.preprocessing] for one in slices])
                )
                for voter in combiner.members_for(level)
            }
            logits = dict(zip(calls, await asyncio.gather(*calls.values()), strict=True))
            return combiner.answer(level, logits).model_dump()

    members = [
        deployment(Member).options(name=member.recipe.name).bind(number)
        for number, member in enumerate(load_bundle(model).index.members)
    ]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(deployment(Ingress).bind(members))
    signal.pause()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory() as logs, ray_session("local", Path(logs)):
        main(str(Path(sys.argv[1]).absolute()), int(sys.argv[2]), int(sys.argv[3]))
