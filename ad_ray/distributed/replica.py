"""A Serve replica: one process that holds the whole ensemble and answers the HTTP routes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import cv2
import ray
from fastapi import FastAPI
from pydantic import Field
from ray import serve

from ad_ray.distributed.proxy_gate import keep_proxies_gated
from ad_ray.distributed.ray_patches import keep_grpc_on_the_node_address, serve_http_host
from ad_ray.distributed.shared_meter import SharedMeter
from ad_ray.endpoint.api_key import require_key_beyond_loopback
from ad_ray.endpoint.app import create_app
from ad_ray.endpoint.limits import Limits
from ad_ray.endpoint.work import Batched
from ad_ray.errors import UserError
from ad_ray.inference.answer import Answer
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.onnx_member import Graphs
from ad_ray.inference.predictor import Predictor, SliceInputs
from ad_ray.recipes.schema import Recipe, Strict

_BATCH_WAIT_SECONDS = 0.002


class Arguments(Strict):
    """An application's `args` in a Serve config."""

    model: str
    runtime: Literal["onnx", "torch"] = "onnx"  # PyTorch uses the replica's GPU, if it has one.
    batch: int = Field(default=1, ge=1)  # The most requests that run together.
    threads: int = Field(default=1, ge=1)


@dataclass(frozen=True)
class ReplicaConfig:
    """What a replica starts from. `key` is the API key that requests must carry, if any."""

    arguments: Arguments
    graphs: dict[Recipe, Graphs]
    bundle_id: str
    key: bytes | None


@serve.ingress()
class Endpoint:
    """The deployment. Serve calls `__serve_build_asgi_app__` once, after the constructor."""

    def __init__(self, config: ReplicaConfig) -> None:
        keep_grpc_on_the_node_address()
        self.config = config

    def __serve_build_asgi_app__(self) -> FastAPI:
        arguments, key = self.config.arguments, self.config.key
        # Serve keeps the address that it was first given, whatever a later config says.
        require_key_beyond_loopback(serve_http_host(), key)
        keep_proxies_gated()
        cv2.setNumThreads(1)
        bundle = load_bundle(arguments.model)
        if bundle.id != self.config.bundle_id:  # Replicas must never answer differently.
            raise UserError(
                f"{arguments.model} no longer holds the bundle that was deployed from it. "
                "Give each bundle a folder of its own."
            )
        predictor = Predictor(bundle, self.config.graphs, arguments.threads, _device())
        batched = _batching(predictor, arguments.batch) if arguments.batch > 1 else None
        return create_app(predictor, SharedMeter(), Limits(), key, batched)


def _device() -> str:
    """Where PyTorch runs: it prepares raw scans, and runs the members that ONNX does not."""
    if not ray.get_gpu_ids():
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _batching(predictor: Predictor, size: int) -> Batched:
    @serve.batch(max_batch_size=size, batch_wait_timeout_s=_BATCH_WAIT_SECONDS)
    async def predict_batch(
        subjects: list[Sequence[SliceInputs]], ages: list[float | None]
    ) -> list[Answer | UserError]:
        return await asyncio.to_thread(_answer_each, predictor, subjects, ages)

    async def predict(slices: Sequence[SliceInputs], age: float | None) -> Answer:
        # Serve's annotations know only batches of one argument.
        outcome = await cast(Any, predict_batch)(slices, age)
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    return predict


def _answer_each(
    predictor: Predictor, subjects: list[Sequence[SliceInputs]], ages: list[float | None]
) -> list[Answer | UserError]:
    """Return an answer or a refusal for each. If one were raised, the whole batch would get it."""
    try:
        return list(predictor.predict_many(subjects, ages))
    except UserError as error:
        if len(subjects) == 1:
            return [error]
    return [
        _answer_each(predictor, [one], [age])[0] for one, age in zip(subjects, ages, strict=True)
    ]
