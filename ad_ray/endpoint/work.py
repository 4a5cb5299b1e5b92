"""A request's computing, off the event loop and within its time."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

import cv2
from starlette.exceptions import HTTPException

from ad_ray.data.formats.scans import Scan, decode_scan, group, peek
from ad_ray.endpoint.asgi import busy
from ad_ray.endpoint.gate import Limits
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
        def prepare() -> tuple[list[Slice], list[str], Answer | None]:
            scans, slices = self._group(uploads), []
            for scan in scans:
                with _naming(scan):
                    slices += self._predictor.prepare_scan([uploads[file] for file in scan.files])
            answer = None if self._batched else self._predictor.predict(slices)
            return slices, [scan.note for scan in scans], answer

        async with self._in_time():
            slices, notes, answer = await self._run(self._predicting, prepare)
            if self._batched:  # Only sound slices join a batch, so a bad file fails no other.
                answer = await self._batched(slices)
        assert answer
        return answer.noting(notes)

    async def explain(
        self, uploads: list[bytes], label: str | None, number: int | None, overlay: bool
    ) -> bytes:
        """Of the slice with this `number` among all the uploads', or else of one scan's middle."""

        def explain() -> bytes:
            scans = self._group(uploads)
            places = [(scan, n) for scan in scans for n in range(scan.slices)]
            if number is None and len(scans) > 1:
                raise HTTPException(400, "Send one scan, or choose among the slices with ?slice=.")
            if (chosen := len(places) // 2 if number is None else number) >= len(places):
                raise HTTPException(422, f"The slices are numbered 0 to {len(places) - 1}.")
            scan, level = places[chosen]
            with _naming(scan):
                images = decode_scan([uploads[file] for file in scan.files])
                slices, image = self._predictor.prepare_slices(images), images[level]
            if not overlay:
                return cv2.imencode(".png", image)[1].tobytes()
            answer = self._predictor.predict(slices)
            try:
                return self._predictor.explain(
                    [image], label or answer.label, answer.calibrated_for
                )[0]
            except UserError as error:
                raise HTTPException(422, str(error)) from error

        async with self._in_time():
            return await self._run(self._explaining, explain)

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(limit := self._limits.answer_seconds):
                yield
        except TimeoutError as error:
            raise HTTPException(504, f"The answer took more than {limit:g} seconds.") from error

    async def _run(self, pool: ThreadPoolExecutor, compute: Callable[[], Result]) -> Result:
        start_by = time.monotonic() + self._limits.queue_seconds

        def job() -> Result:
            if time.monotonic() > start_by:
                raise busy()
            return compute()

        return await asyncio.get_running_loop().run_in_executor(pool, job)

    def _group(self, uploads: list[bytes]) -> list[Scan]:
        """Sizes come from the headers, so that too much is refused before any is decoded."""
        parts, most = list(map(peek, uploads)), self._limits
        scans = group(parts)
        if len(parts) > 1 and sum(math.prod(part.shape) for part in parts) > most.pixels:
            raise HTTPException(413, f"The files have over {most.pixels:,} pixels in all.")
        if sum(scan.slices for scan in scans) > most.files:
            raise HTTPException(413, f"The files make over {most.files:,} slices in all.")
        return scans


@contextmanager
def _naming(scan: Scan) -> Iterator[None]:
    try:
        yield
    except BadImageError as error:
        status = _STATUS.get(type(error), 422)
        raise HTTPException(status, f"File {scan.files[0] + 1}: {error}.") from error
