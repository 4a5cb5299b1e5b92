"""The replies that hold pictures: every slice of an upload, and its evidence map."""

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from ad_ray.inference.answer import Answer

_PREVIEW_SIDE = 256
BYTES_A_PICTURE = 2**20  # A preview and a map, each as PNG, as base64 and within the reply.


class Picture(BaseModel):
    file: int | None = Field(description="Which file, from 0. Null within a volume or a zip.")
    image: str = Field(description=f"A PNG in base64, of at most {_PREVIEW_SIDE} pixels a side.")
    map: str | None = Field(description="The slice under its evidence map, as a PNG in base64.")


class Pictures(BaseModel):
    label: str | None = Field(description="Whose evidence the maps show, on one colour scale.")
    slices: list[Picture]


class AnswerWithPictures(Answer):
    pictures: Pictures
    map_error: str | None = Field(description="Why the slices have no maps, if they have none.")
    prepared: list[str] = Field(
        description="For each scan that was prepared, three planes of it as a JPEG in base64."
    )


def as_png(image: np.ndarray) -> bytes:
    """Encode a grey image as a PNG."""
    return cv2.imencode(".png", image)[1].tobytes()


def preview(image: np.ndarray) -> bytes:
    """Encode a grey image as a PNG, shrinking it if it is large."""
    small = Image.fromarray(image)
    small.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    return as_png(np.asarray(small))
