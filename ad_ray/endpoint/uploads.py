"""A request's files. They stay in memory, and their names are dropped unread."""

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ad_ray.data.limits import MAX_FILE_BYTES

_FILE = {"type": "string", "format": "binary"}


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_FILE_BYTES  # Starlette would put larger uploads in a temporary file.
    is_whole = False

    def on_end(self) -> None:
        self.is_whole = True


async def read_uploads(request: Request, most: int) -> list[bytes]:
    """Return a request's files: its raw body, or at most `most` from its multipart form."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return [await request.body()]
    parser = _InMemoryParser(request.headers, request.stream(), max_files=most)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The multipart body cannot be read: {error}") from error
    if not parser.is_whole:  # Starlette would drop the unfinished file without a word.
        raise HTTPException(400, "The multipart body is cut short.")
    fields = form.getlist("file")
    files = [field for field in fields if isinstance(field, UploadFile)]
    if not files or len(files) < len(fields):
        raise HTTPException(400, "Send each image as a file in the multipart field 'file'.")
    return [await file.read() for file in files]


def describe_body(most: int) -> dict[str, object]:
    """Describe the request's body for OpenAPI, which cannot see one that is read by hand."""
    field = {"type": "array", "items": _FILE, "maxItems": most}
    form = {"type": "object", "properties": {"file": field}, "required": ["file"]}
    raw = dict.fromkeys(("image/jpeg", "image/png", "application/octet-stream"), _FILE)
    kinds = {"multipart/form-data": form, **raw}
    content = {kind: {"schema": schema} for kind, schema in kinds.items()}
    return {"requestBody": {"required": True, "content": content}}
