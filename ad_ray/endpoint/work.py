"""A request's computing, off the event loop and within its time."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from starlette.exceptions import HTTPException

from ad_ray.data.decode import decode
from ad_ray.endpoint.gate import Limits, busy
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError, UserError
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor, Slice

# Takes one request's slices, and runs them together with other requests'.
Batched = Callable[[Sequence[Slice]], Awaitable[Answer]]
Result = TypeVar("Result")

_STATUS = {TooLargeError: 413, UnsupportedFormatError: 415}


class Work:
    def __init__(self, predictor: Predictor, limits: Limits, batched: Batched | None) -> None:
        self._predictor, self._limits, self._batched = predictor, limits, batched
        # A second thread keeps one long request from holding up all the others.
        self._predicting, self._explaining = ThreadPoolExecutor(2), ThreadPoolExecutor(1)

    async def predict(self, uploads: list[bytes]) -> Answer:
        async with self._in_time():
            if not self._batched:
                return await self._run(self._predicting, uploads, self._predictor.predict)
            # Only sound slices join a batch, so a bad file fails no other request.
            return await self._batched(await self._run(self._predicting, uploads, list))

    async def explain(self, upload: bytes, label: str | None) -> bytes:
        def explain(_: list[Slice]) -> bytes:
            try:
                return self._predictor.explain(upload, label)
            except UserError as error:
                raise HTTPException(422, str(error)) from error

        async with self._in_time():
            return await self._run(self._explaining, [upload], explain)

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(limit := self._limits.answer_seconds):
                yield
        except TimeoutError as error:
            raise HTTPException(504, f"The answer took more than {limit:g} seconds.") from error

    async def _run(
        self, pool: ThreadPoolExecutor, uploads: list[bytes], use: Callable[[list[Slice]], Result]
    ) -> Result:
        start_by = time.monotonic() + self._limits.queue_seconds

        def job() -> Result:
            if time.monotonic() > start_by:
                raise busy()
            return use(self._prepare(uploads))

        return await asyncio.get_running_loop().run_in_executor(pool, job)

    def _prepare(self, uploads: list[bytes]) -> list[Slice]:
        slices, pixels = [], 0
        for number, content in enumerate(uploads, start=1):
            try:
                image = decode(content)
                if (pixels := pixels + image.size) > self._limits.pixels:
                    raise TooLargeError(
                        f"the files have over {self._limits.pixels:,} pixels in all"
                    )
                slices.append(self._predictor.prepare_image(image))
            except BadImageError as error:
                status = _STATUS.get(type(error), 422)
                raise HTTPException(status, f"File {number}: {error}.") from error
        return slices
