"""The HTTP routes, as a FastAPI app."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from ad_ray.endpoint.asgi import as_json
from ad_ray.endpoint.decoding import Upload
from ad_ray.endpoint.gate import BODY, Gate
from ad_ray.endpoint.limits import Limits
from ad_ray.endpoint.local_only import LocalOnly
from ad_ray.endpoint.metrics import Meter, Metered
from ad_ray.endpoint.pictures import AnswerWithPictures, Pictures
from ad_ray.endpoint.uploads import describe_request
from ad_ray.endpoint.work import Batched, Work
from ad_ray.inference.answer import Answer
from ad_ray.inference.bundle import NOTICE
from ad_ray.inference.predictor import Predictor

_PAGE = Path(__file__).parent / "page"
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_PRIVATE = {"Cache-Control": "no-store"}


class Refusal(BaseModel):
    error: str
    prepared: list[str] = Field([], description="With `pictures`, as in `AnswerWithPictures`.")


_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": cause}
    for status, cause in {
        400: "A multipart body that is malformed, or has no `file` or too many",
        401: "No API key, or a wrong one, where the server has one",
        403: "A foreign `Host` or `Origin`, where the server has no API key",
        408: "The upload took too long",
        413: "Too many bytes, files or pixels",
        415: "Not a JPEG, PNG, TIFF, NIfTI, Analyze, MGH, DICOM or zip file",
        422: "Damaged, not a T1 scan, refused by a check, not one person's, or a bad age",
        429: "The server is full; see `Retry-After`",
        504: "The answer took too long",
        507: "The server's disk has no room for the upload",
    }.items()
}


def create_app(
    predictor: Predictor,
    meter: Meter,
    limits: Limits,
    key: bytes | None = None,
    batched: Batched | None = None,
) -> FastAPI:
    """Make the app that serves one model.

    Args:
        predictor: The model.
        meter: Where replies are counted.
        limits: What the app accepts.
        key: The API key's digest. Without one, only local requests are answered.
        batched: Answers several requests in one pass. Without it, each is answered alone.
    """
    # FastAPI's own documentation page loads its scripts from another host.
    app = FastAPIOffline(
        title="ad-ray", description=NOTICE, version=version("ad-ray"), redoc_url=None
    )
    app.add_middleware(Gate, limits, key)
    if not key:
        app.add_middleware(LocalOnly)
    app.add_middleware(Metered, meter)
    work = Work(predictor, limits, batched)
    keyed = [Security(HTTPBearer(auto_error=False))] * bool(key)  # For OpenAPI; the gate checks it.
    guarded: dict[str, Any] = {"dependencies": keyed, "responses": _REFUSALS}

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        reply = as_json(error)
        reply.headers.update(_PRIVATE)  # It may show the scan.
        return reply

    @app.exception_handler(RequestValidationError)
    async def refuse_query(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return as_json(HTTPException(422, f"{problem['loc'][-1]}: {problem['msg']}."))

    @app.post(
        "/v1/predict",
        response_model=Answer | AnswerWithPictures,
        openapi_extra=describe_request(limits.files),
        **guarded,
    )
    async def predict(request: Request, pictures: bool = False) -> Response:
        """One file or zip, as the raw body or the field `file`; several are of one subject.

        With `pictures`, the reply also has the slices, their maps and the prepared scan.
        """
        if pictures:
            reply = await work.predict_with_pictures(_upload(request))
        else:
            reply = (await work.predict(_upload(request))).model_dump_json()
        return Response(reply, headers=_PRIVATE, media_type="application/json")

    @app.post(
        "/v1/explain", response_class=_Png, openapi_extra=describe_request(limits.files), **guarded
    )
    async def explain(
        request: Request,
        label: str | None = None,
        number: Annotated[int | None, Query(alias="slice", ge=0)] = None,
        overlay: bool = True,
    ) -> Response:
        """A slice, by default a volume's middle one, under the map for `label` or the answer."""
        return _Png(await work.explain(_upload(request), label, number, overlay), headers=_PRIVATE)

    @app.post(
        "/v1/slices",
        response_model=Pictures,
        openapi_extra=describe_request(limits.files),
        **guarded,
    )
    async def slices(request: Request, label: str | None = None, overlay: bool = True) -> Response:
        """Every slice, plain and under the evidence map for `label` or the upload's answer."""
        pictures = await work.pictures(_upload(request), label, overlay)
        return Response(pictures, headers=_PRIVATE, media_type="application/json")

    @app.get("/v1/model", dependencies=keyed)
    async def model_card() -> dict[str, Any]:
        """What the model holds, and how it scored on unseen subjects."""
        return predictor.bundle.card

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """200 once the model is ready."""
        return {"status": "ready"}

    @app.get("/metrics", dependencies=keyed, response_class=Response)
    async def metrics() -> Response:
        """For Prometheus: the replies and their times, over all replicas."""
        return Response(await meter.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def upload_page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    app.mount("/page", StaticFiles(directory=_PAGE))
    return app


def _upload(request: Request) -> Upload:
    content_type = request.headers.get("content-type", "")
    return Upload(request.scope[BODY], content_type, request.query_params.getlist("age"))


class _Png(Response):
    media_type = "image/png"
