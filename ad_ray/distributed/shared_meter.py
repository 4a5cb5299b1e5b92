"""One set of metrics for all replicas, so that a scrape is the same whichever one answers it."""

import asyncio
from contextlib import suppress

import ray
from ray import serve
from ray.serve.config import DeploymentActorConfig
from starlette.exceptions import HTTPException

from ad_ray.endpoint.metrics import Reply, Totals

_NAME = "totals"
_SECONDS_BETWEEN_REPORTS = 0.25


def totals_actor() -> DeploymentActorConfig:
    """Describe the actor that keeps the totals of all replicas. Serve starts and restarts it."""
    return DeploymentActorConfig(
        name=_NAME, actor_class=ray.remote(Totals), actor_options={"num_cpus": 0}
    )


class SharedMeter:
    """One replica's meter, which sends what it records to the totals actor in batches."""

    def __init__(self) -> None:
        self._unreported: list[Reply] = []

    def record(self, reply: Reply) -> None:
        """Count a reply, without waiting for the actor."""
        if not self._unreported:
            loop = asyncio.get_running_loop()
            loop.call_later(_SECONDS_BETWEEN_REPORTS, self._report)
        self._unreported.append(reply)

    def _report(self) -> None:
        replies, self._unreported = self._unreported, []
        with suppress(ValueError):  # Serve is replacing the actor; answers must not wait for it.
            serve.get_deployment_actor(_NAME).record.remote(*replies)

    async def exposition(self) -> bytes:
        """Return the totals of all replicas, in Prometheus's text format."""
        await asyncio.sleep(1.5 * _SECONDS_BETWEEN_REPORTS)  # For the other replicas' reports.
        try:
            return await serve.get_deployment_actor(_NAME).exposition.remote()
        except (ValueError, ray.exceptions.RayActorError) as error:
            raise HTTPException(503, "The metrics are restarting; try again shortly.") from error
