"""The HTTP routes, as a plain ASGI app."""

from collections.abc import AsyncGenerator
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from ad_ray.data.decode import MAX_FILE_BYTES
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError
from ad_ray.inference.predictor import Answer, Predictor

MAX_FILES = 256
_STATUS = {TooLargeError: 413, UnsupportedFormatError: 415, BadImageError: 422}


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_FILE_BYTES  # Starlette would put larger uploads in a temporary file.


def create_app(predictor: Predictor) -> FastAPI:
    # FastAPI's documentation pages load their scripts from other hosts.
    app = FastAPI(title="ad-ray", docs_url=None, redoc_url=None)

    @app.exception_handler(HTTPException)
    def as_json(request: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ready"}

    @app.get("/v1/model")
    async def model_card() -> dict[str, Any]:
        return predictor.index.card

    @app.post("/v1/predict")
    async def predict(request: Request) -> Answer:
        """One file, as the raw body or the field `file`; several are slices of one person."""
        return await run_in_threadpool(_answer, predictor, await _uploads(request))

    return app


def _answer(predictor: Predictor, uploads: list[bytes]) -> Answer:
    slices = []
    for number, content in enumerate(uploads, start=1):
        try:
            slices.append(predictor.prepare(content))
        except BadImageError as error:
            raise HTTPException(_STATUS[type(error)], f"File {number}: {error}.") from error
    return predictor.predict(slices)


async def _limited_body(request: Request) -> AsyncGenerator[bytes, None]:
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        if received > MAX_FILE_BYTES:
            raise HTTPException(413, f"The request is larger than {MAX_FILE_BYTES >> 20} MiB.")
        yield chunk


async def _uploads(request: Request) -> list[bytes]:
    body = _limited_body(request)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return [b"".join([chunk async for chunk in body])]
    try:
        form = await _InMemoryParser(request.headers, body, max_files=MAX_FILES).parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The multipart body cannot be read: {error}") from error
    fields = form.getlist("file")
    files = [field for field in fields if isinstance(field, UploadFile)]
    if not files or len(files) < len(fields):
        raise HTTPException(400, "Send each image as a file in the multipart field 'file'.")
    return [await file.read() for file in files]
