"""The reply to each route that takes scans."""

from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing

import numpy as np
from starlette.exceptions import HTTPException

from ad_ray.endpoint.asgi import refusing
from ad_ray.endpoint.decoding import Decoding, Upload
from ad_ray.endpoint.limits import Limits
from ad_ray.endpoint.memory import Memory
from ad_ray.endpoint.pictures import AnswerWithPictures, Picture, Pictures, as_png, preview
from ad_ray.endpoint.queues import Reservation, WorkQueue
from ad_ray.errors import UserError
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor, SliceInputs

# Takes one request's slices and age, and runs them together with other requests'.
Batched = Callable[[Sequence[SliceInputs], float | None], Awaitable[Answer]]


class Work:
    """Computes the replies. A refusal is an HTTPException."""

    def __init__(self, predictor: Predictor, limits: Limits, batched: Batched | None) -> None:
        self._predictor, self._limits, self._batched = predictor, limits, batched
        memory, seconds = (
            Memory(limits.decoded_bytes),
            (limits.queue_seconds, limits.answer_seconds),
        )
        # A second thread keeps one long request from holding up all the others.
        self._predicting = WorkQueue(2, memory, limits.requests, *seconds)
        self._explaining = WorkQueue(1, memory, limits.requests, *seconds)
        self._volumes = WorkQueue(
            1,
            Memory(limits.decoded_bytes),
            limits.volume_requests,
            *(limit + limits.volume_seconds for limit in seconds),
        )

    async def predict(self, upload: Upload) -> Answer:
        """Answer for the uploaded files, which are one subject's."""
        decoding = Decoding(upload, self._predictor, self._limits)

        def prepare(reservation: Reservation) -> tuple[list[SliceInputs], Answer | None]:
            slices, _ = decoding.decode(reservation)
            age = decoding.age.years
            return slices, None if self._batched else self._predictor.predict(slices, age)

        async with self._computed(self._predicting, decoding, prepare) as (slices, answer):
            if self._batched:  # Only sound slices join a batch, so a bad file fails no other.
                with refusing():
                    answer = await self._batched(slices, decoding.age.years)
        assert answer
        return decoding.annotate(answer)

    async def predict_with_pictures(self, upload: Upload) -> str:
        """Answer and draw from one decoding, and return `AnswerWithPictures` as JSON."""
        decoding = Decoding(upload, self._predictor, self._limits, with_previews=True)

        def answer_and_draw(reservation: Reservation) -> str:
            slices, images = decoding.decode(reservation, range(decoding.slice_count))
            age = decoding.age.years
            answer = decoding.annotate(self._predictor.predict(slices, age))
            try:
                maps, problem = self._predictor.explain(slices, images, answer.label, age), None
            except UserError as error:
                maps, problem = [], str(error)
            return AnswerWithPictures(
                **dict(answer),
                pictures=_pictures(decoding, images, answer.label if maps else None, maps),
                map_error=problem,
                prepared=list(map(_as_text, decoding.previews)),
            ).model_dump_json()

        try:
            async with self._computed(self._explaining, decoding, answer_and_draw) as reply:
                return reply
        except HTTPException as error:
            if decoding.previews:
                shown = {"error": error.detail, "prepared": list(map(_as_text, decoding.previews))}
                error.detail = shown  # type: ignore[assignment]
            raise

    async def explain(
        self, upload: Upload, label: str | None, number: int | None, overlay: bool
    ) -> bytes:
        """Draw one slice as a PNG: that with this `number`, or else the only scan's middle one."""
        decoding = Decoding(upload, self._predictor, self._limits)

        def require_slice(chosen: int) -> None:
            if chosen >= decoding.slice_count:
                raise UserError(f"The slices are numbered 0 to {decoding.slice_count - 1}.")

        def explain(reservation: Reservation) -> bytes:
            if number is None and len(decoding.scans) > 1:
                raise HTTPException(400, "Send one scan, or choose among the slices with ?slice=.")
            require_slice(chosen := decoding.slice_count // 2 if number is None else number)
            slices, images = decoding.decode(reservation, range(chosen, chosen + 1))
            require_slice(chosen)  # Quality control may have left a scan out.
            if not overlay:
                return as_png(images[0])
            return self._maps(slices, images, label, decoding.age.years)[1][0]

        async with self._computed(self._explaining, decoding, explain) as picture:
            return picture

    async def pictures(self, upload: Upload, label: str | None, overlay: bool) -> str:
        """Draw every slice, and return `Pictures` as JSON."""
        decoding = Decoding(upload, self._predictor, self._limits)

        def draw(reservation: Reservation) -> str:
            slices, images = decoding.decode(reservation, range(decoding.slice_count))
            age = decoding.age.years
            whose, maps = self._maps(slices, images, label, age) if overlay else (None, [])
            return _pictures(decoding, images, whose, maps).model_dump_json()

        queue = self._explaining if overlay else self._predicting
        async with self._computed(queue, decoding, draw) as reply:
            return reply

    def _maps(
        self,
        slices: list[SliceInputs],
        images: list[np.ndarray],
        label: str | None,
        age: float | None,
    ) -> tuple[str, list[bytes]]:
        """The whole upload's answer says which members carry weight, whichever slices are shown."""
        label = label or self._predictor.predict(slices, age).label
        return label, self._predictor.explain(slices, images, label, age)

    @asynccontextmanager
    async def _computed[Result](
        self, for_slices: WorkQueue, decoding: Decoding, compute: Callable[[Reservation], Result]
    ) -> AsyncIterator[Result]:
        """A request that turns out to hold more than slices moves on to the queue for volumes."""

        def job(reservation: Reservation) -> Result:
            with closing(decoding), refusing():
                decoding.choose_scans(reservation)
                return compute(reservation)

        def job_if_slices(reservation: Reservation) -> Result | None:
            with refusing():
                return job(reservation) if decoding.has_only_slices() else None

        if not decoding.is_large:
            async with for_slices.run(job_if_slices) as result:
                if result is not None:
                    yield result
                    return
        async with self._volumes.run(job) as result:
            yield result


def _pictures(
    decoding: Decoding, images: list[np.ndarray], label: str | None, maps: list[bytes]
) -> Pictures:
    pictures = [
        Picture(file=file, image=_as_text(preview(image)), map=_as_text(maps[n]) if maps else None)
        for n, (file, image) in enumerate(zip(decoding.file_of_each_slice(), images, strict=True))
    ]
    return Pictures(label=label, slices=pictures)


def _as_text(picture: bytes) -> str:
    return b64encode(picture).decode()
