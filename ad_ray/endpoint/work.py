"""A request's computing: off the event loop, and within its time and its share of memory."""

import asyncio
import math
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from starlette.exceptions import HTTPException

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.grouping import FileGroup, group
from ad_ray.data.formats.reading import peek
from ad_ray.endpoint.asgi import busy
from ad_ray.endpoint.gate import Limits
from ad_ray.endpoint.memory import Memory
from ad_ray.endpoint.pictures import BYTES_A_PICTURE, Picture, Pictures, as_png, preview
from ad_ray.errors import TooLargeError, UnsupportedFormatError, UserError
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor, SliceInputs
from ad_ray.preprocessing.memory import decoded_pixels, decoding_bytes
from ad_ray.recipes.schema import AXIAL

# Takes one request's slices, and runs them together with other requests'.
Batched = Callable[[Sequence[SliceInputs]], Awaitable[Answer]]

_STATUS: dict[type, int] = {TooLargeError: 413, UnsupportedFormatError: 415}


@dataclass(eq=False)
class _Request:
    uploads: list[bytes]
    start_by: float
    infos: list[FileInfo] = field(default_factory=list)
    scans: list[FileGroup] = field(default_factory=list)

    @property
    def slices(self) -> int:
        return sum(scan.slices for scan in self.scans)


class Work:
    """Computes the reply to each route that takes scans. A refusal is an HTTPException."""

    def __init__(self, predictor: Predictor, limits: Limits, batched: Batched | None) -> None:
        self._predictor, self._limits, self._batched = predictor, limits, batched
        # A second thread keeps one long request from holding up all the others.
        self._predicting, self._explaining = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
        self._memory = Memory(limits.decoded_bytes)
        # Its tensors, and their copy in a batch.
        self._bytes_a_slice = 2 * sum(one.height * one.width for one in predictor.preprocessings)

    async def predict(self, uploads: list[bytes]) -> Answer:
        """Answer for the uploaded files, which are one subject's."""

        def prepare(request: _Request) -> tuple[list[SliceInputs], list[str], Answer | None]:
            slices, _ = self._decode(request)
            answer = None if self._batched else self._predictor.predict(slices)
            return slices, [scan.note for scan in request.scans], answer

        async with self._computed(self._predicting, uploads, prepare) as (slices, notes, answer):
            if self._batched:  # Only sound slices join a batch, so a bad file fails no other.
                with _refusing():
                    answer = await self._batched(slices)
        assert answer
        return answer.noting(notes)

    async def explain(
        self, uploads: list[bytes], label: str | None, number: int | None, overlay: bool
    ) -> bytes:
        """Draw one slice as a PNG: that with this `number`, or else the only scan's middle one."""

        def explain(request: _Request) -> bytes:
            if number is None and len(request.scans) > 1:
                raise HTTPException(400, "Send one scan, or choose among the slices with ?slice=.")
            if (chosen := request.slices // 2 if number is None else number) >= request.slices:
                raise HTTPException(422, f"The slices are numbered 0 to {request.slices - 1}.")
            slices, images = self._decode(request, shown=range(chosen, chosen + 1))
            return self._maps(slices, images, label)[1][0] if overlay else as_png(images[0])

        async with self._computed(self._explaining, uploads, explain) as picture:
            return picture

    async def pictures(self, uploads: list[bytes], label: str | None, overlay: bool) -> str:
        """Draw every slice, and return `Pictures` as JSON."""

        def draw(request: _Request) -> str:
            slices, images = self._decode(request, shown=range(request.slices))
            whose, maps = self._maps(slices, images, label) if overlay else (None, [])
            files = [
                scan.files[0] if scan.slices == 1 else None
                for scan in request.scans
                for _ in range(scan.slices)
            ]
            pictures = [
                Picture(
                    file=file,
                    image=b64encode(preview(image)).decode(),
                    map=b64encode(maps[number]).decode() if maps else None,
                )
                for number, (file, image) in enumerate(zip(files, images, strict=True))
            ]
            return Pictures(label=whose, slices=pictures).model_dump_json()

        pool = self._explaining if overlay else self._predicting
        async with self._computed(pool, uploads, draw) as reply:
            return reply

    def _maps(
        self, slices: list[SliceInputs], images: list[np.ndarray], label: str | None
    ) -> tuple[str, list[bytes]]:
        """The whole upload's answer says which members carry weight, whichever slices are shown."""
        label = label or self._predictor.predict(slices).label
        return label, self._predictor.explain(slices, images, label)

    def _decode(
        self, request: _Request, shown: range = range(0)
    ) -> tuple[list[SliceInputs], list[np.ndarray]]:
        """Every slice's tensors, and the pixels of those that are to be shown."""
        self._reserve(request, len(shown))
        prepared: list[list[SliceInputs]] = []
        images: list[np.ndarray] = []
        for scan in request.scans:
            with _refusing(scan):
                views = self._predictor.decode_views([request.uploads[file] for file in scan.files])
                first = sum(map(len, prepared))
                images += [one for n, one in enumerate(views[AXIAL], first) if n in shown]
                prepared.append(self._predictor.check_and_preprocess(views))
                del views
            if len(images) > 1:  # Stretching a slice gives more pixels than its header declares.
                self._require_few_pixels(sum(image.size for image in images))
        kept = self._kept_bytes(request, len(shown), sum(image.size for image in images))
        self._memory.shrink(request, kept)
        names = [f"file {scan.files[0] + 1}" for scan in request.scans]
        return self._predictor.join_scans(prepared, names), images

    def _reserve(self, request: _Request, shown: int) -> None:
        """Scans are decoded one at a time, so only the largest counts."""
        scans = [[request.infos[file] for file in scan.files] for scan in request.scans]
        pixels = sum(sorted(map(decoded_pixels, scans), reverse=True)[:shown])
        kept = self._kept_bytes(request, shown, min(pixels, self._limits.pixels))
        peak = max(decoding_bytes(scan, self._predictor.views) for scan in scans)
        self._memory.reserve(request, kept + peak, request.start_by)

    def _kept_bytes(self, request: _Request, shown: int, pixels: int) -> int:
        return request.slices * self._bytes_a_slice + shown * BYTES_A_PICTURE + pixels

    @asynccontextmanager
    async def _computed[Result](
        self, pool: ThreadPoolExecutor, uploads: list[bytes], compute: Callable[[_Request], Result]
    ) -> AsyncIterator[Result]:
        """The request keeps its memory and its time limit until the block ends."""
        request = _Request(uploads, time.monotonic() + self._limits.queue_seconds)

        def job() -> Result | partial[HTTPException]:
            try:
                if time.monotonic() > request.start_by:
                    raise busy()
                self._read_headers(request)
                with _refusing():
                    return compute(request)
            except HTTPException as error:
                # Its traceback would hold the voxels until the next garbage collection.
                return partial(HTTPException, error.status_code, error.detail, error.headers)

        future = pool.submit(job)
        try:
            async with asyncio.timeout(limit := self._limits.answer_seconds):
                if isinstance(result := await asyncio.wrap_future(future), partial):
                    raise result()
                yield result
        except TimeoutError as error:
            raise HTTPException(504, f"The answer took more than {limit:g} seconds.") from error
        finally:
            # A thread cannot be stopped, so its memory is free only when it ends.
            future.add_done_callback(lambda _: self._memory.release(request))

    def _read_headers(self, request: _Request) -> None:
        """Sizes come from the headers, so that too much is refused before any is decoded."""
        request.infos = list(map(peek, request.uploads))
        request.scans = group(request.infos)
        if len(request.infos) > 1:
            self._require_few_pixels(sum(math.prod(info.shape) for info in request.infos))
        if request.slices > (most := self._limits.files):
            raise HTTPException(413, f"The files make over {most:,} slices in all.")

    def _require_few_pixels(self, count: int) -> None:
        if count > (most := self._limits.pixels):
            raise HTTPException(413, f"The files have over {most:,} pixels in all.")


@contextmanager
def _refusing(scan: FileGroup | None = None) -> Iterator[None]:
    """The fault is in this scan, or else in the request as a whole."""
    try:
        yield
    except UserError as error:
        cause = f"File {scan.files[0] + 1}: {error}." if scan else str(error)
        raise HTTPException(_STATUS.get(type(error), 422), cause) from error
