"""Runs requests off the event loop, each within its time and its share of memory."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from starlette.exceptions import HTTPException

from ad_ray.endpoint.asgi import busy
from ad_ray.endpoint.memory import Memory


@dataclass(frozen=True, eq=False)
class Reservation:
    """The memory that one request holds."""

    memory: Memory
    start_by: float

    def wait_for(self, size: int) -> None:
        """Hold `size` bytes from now on, once there is room."""
        self.memory.release(self)
        self.memory.reserve(self, size, self.start_by)

    def shrink(self, size: int) -> None:
        """Lower it to `size` bytes."""
        self.memory.shrink(self, size)


class WorkQueue:
    """Threads of its own for one kind of request, so that it holds up no other kind."""

    def __init__(
        self, threads: int, memory: Memory, most: int, queue_seconds: float, answer_seconds: float
    ) -> None:
        """At most `most` requests wait or run. `answer_seconds` includes the wait."""
        self._pool, self._memory, self._room = ThreadPoolExecutor(threads), memory, most
        self._queue_seconds, self._answer_seconds = queue_seconds, answer_seconds

    @asynccontextmanager
    async def run[Result](self, compute: Callable[[Reservation], Result]) -> AsyncIterator[Result]:
        """Give the result. The request keeps its memory and its time limit until the block ends."""
        if not self._room:
            raise busy()
        reservation = Reservation(self._memory, time.monotonic() + self._queue_seconds)

        def job() -> Result | partial[HTTPException]:
            try:
                if time.monotonic() > reservation.start_by:
                    raise busy()
                return compute(reservation)
            except HTTPException as error:
                # Its traceback would hold the voxels until the next garbage collection.
                return partial(HTTPException, error.status_code, error.detail, error.headers)

        future = self._pool.submit(job)
        self._room -= 1
        try:
            async with asyncio.timeout(limit := self._answer_seconds):
                if isinstance(result := await asyncio.wrap_future(future), partial):
                    raise result()
                yield result
        except TimeoutError as error:
            raise HTTPException(504, f"The answer took more than {limit:g} seconds.") from error
        finally:
            self._room += 1
            # A thread cannot be stopped, so its memory is free only when it ends.
            future.add_done_callback(lambda _: self._memory.release(reservation))
