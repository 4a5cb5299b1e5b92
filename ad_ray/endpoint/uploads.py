"""Find a request's files, and any age, in its body. The files' names are dropped unread."""

from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.exceptions import HTTPException

from ad_ray.endpoint.body import Body, Part

_FILE = {"type": "string", "format": "binary"}
_AGE = {
    "type": "number",
    "description": "The subject's age in years. Default: the age in a DICOM header.",
}
_CHUNK_BYTES = 2**20
_MOST_OTHER_FIELDS = 1000
_HOW_TO_SEND = "Send each image as a file in the multipart field 'file'."


class Fields(NamedTuple):
    """Where a body has its files, and the values of its `age` fields."""

    files: list[Part]
    ages: list[Part]


def split_body(body: Body, content_type: str, most: int) -> Fields:
    """Find a request's files: its raw body, or at most `most` from its multipart form."""
    if not content_type.lower().startswith("multipart/form-data"):
        return Fields([Part(body, 0, body.size)], [])
    form = _Form(body, most)
    try:
        form.parse(parse_options_header(content_type)[1].get(b"boundary", b""))
    except FormParserError as error:
        raise _unreadable("Invalid multipart data.") from error
    if not form.is_whole:
        raise HTTPException(400, "The multipart body is cut short.")
    if not form.files:
        raise HTTPException(400, _HOW_TO_SEND)
    return Fields(form.files, form.ages)


def _unreadable(cause: str) -> HTTPException:
    return HTTPException(400, f"The multipart body cannot be read: {cause}")


class _Form:
    """Notes where each file lies. Starlette's parser would copy each to a file of its own."""

    def __init__(self, body: Body, most: int) -> None:
        self.files: list[Part] = []
        self.ages: list[Part] = []
        self.is_whole = False
        self._body, self._most, self._other_fields = body, most, 0
        self._chunk, self._chunk_start = b"", 0
        self._begin_part()

    def parse(self, boundary: bytes) -> None:
        if not boundary:
            raise _unreadable("Missing boundary in multipart.")
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": self._begin_part,
                "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_part_data": self._note_data,
                "on_part_end": self._end_part,
                "on_end": self._end,
            },
        )
        for start in range(0, self._body.size, _CHUNK_BYTES):
            self._chunk, self._chunk_start = self._body.read(start, _CHUNK_BYTES), start
            parser.write(self._chunk)
        parser.finalize()
        self._chunk = b""

    def _begin_part(self) -> None:
        self._name, self._value = bytearray(), bytearray()
        self._disposition: dict[bytes, bytes] = {}
        self._start = self._size = 0

    def _end_header(self) -> None:
        if self._name.lower() == b"content-disposition":
            self._disposition = parse_options_header(bytes(self._value))[1]
        self._name.clear()
        self._value.clear()

    def _note_data(self, data: bytes, start: int, end: int) -> None:
        if data is self._chunk:  # Else it is a copy of bytes that the parser took for a boundary.
            self._start = self._chunk_start + start - self._size
        self._size += end - start

    def _end_part(self) -> None:
        if b"name" not in self._disposition:
            raise _unreadable("A field has no name.")
        part = Part(self._body, self._start, self._size)
        if self._disposition[b"name"] == b"age":
            self.ages.append(part)
        if self._disposition[b"name"] != b"file":
            self._other_fields += 1
        elif b"filename" in self._disposition:
            self.files.append(part)
        else:
            raise HTTPException(400, _HOW_TO_SEND)
        if len(self.files) > self._most:
            raise _unreadable(f"Too many files. The limit is {self._most:,}.")
        if self._other_fields > _MOST_OTHER_FIELDS:
            raise _unreadable(f"Too many other fields. The limit is {_MOST_OTHER_FIELDS:,}.")

    def _end(self) -> None:
        self.is_whole = True


def describe_request(most: int) -> dict[str, object]:
    """Describe the body and the age for OpenAPI, which cannot see what is read by hand."""
    field = {"type": "array", "items": _FILE, "maxItems": most}
    form = {"type": "object", "properties": {"file": field, "age": _AGE}, "required": ["file"]}
    raw = ("image/jpeg", "image/png", "application/zip", "application/octet-stream")
    kinds = {"multipart/form-data": form, **dict.fromkeys(raw, _FILE)}
    content = {kind: {"schema": schema} for kind, schema in kinds.items()}
    age = {"name": "age", "in": "query", "schema": _AGE}
    return {"requestBody": {"required": True, "content": content}, "parameters": [age]}
