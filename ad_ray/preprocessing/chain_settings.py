"""Which preparation chain a model's volumes go through, and the outline that they are cut with."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ad_ray.data.scans import SLICES_A_VOLUME
from ad_ray.errors import UserError
from ad_ray.preprocessing.view_registry import get_view
from ad_ray.recipes.schema import AXIAL


@dataclass(frozen=True)
class ChainSettings:
    """Where these are None instead, volumes are cut as they are, by the slicing rule."""

    version: int
    # From `pack_outline`: that of the pictures which the model was trained on. A model that was
    # trained on volumes has none, and uses the template's.
    stored_outline: bytes | None = None

    @cached_property
    def key(self) -> str:
        """What tells these settings' pixels from others in the cache."""
        return f"chain {self.version} {hashlib.sha256(self.stored_outline or b'').hexdigest()}"

    @cached_property
    def outline(self) -> np.ndarray | None:
        """Which pixels of the axial slices are kept, as booleans."""
        if self.stored_outline is None:
            return None
        try:
            bits = np.unpackbits(load(self.stored_outline)["outline"])
            return bits.reshape(SLICES_A_VOLUME, *get_view(AXIAL).shape).astype(bool)
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError("The model's outline is damaged.") from error


def pack_outline(outline: np.ndarray) -> bytes:
    """Serialise an outline, at one bit a pixel."""
    return save({"outline": np.packbits(outline)})
