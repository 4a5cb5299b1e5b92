"""A small picture of a prepared scan, for checking it by eye."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.template import load_template

MEDIA_TYPE = "image/jpeg"
# Orange and sky blue, which colour-blind people can tell apart.
_MASK_COLOUR, _TEMPLATE_COLOUR = (230, 159, 0), (86, 180, 233)
_GAIN = 1.3
_REFUSED_MARGIN_MM = 12


def preview(prepared: PreparedScan) -> bytes:
    """Return a JPEG of three planes. The mask is outlined in orange, and the template in blue."""
    grey = (_planes(prepared.voxels) * _GAIN).clip(0, 255).astype(np.uint8)
    if prepared.refusal:  # A failed registration can put the face inside the template's region.
        grey *= ndimage.binary_dilation(_planes(prepared.brain), iterations=_REFUSED_MARGIN_MM)
    picture = np.stack([grey] * 3, axis=-1)
    for mask, colour in ((load_template().brain, _TEMPLATE_COLOUR), (prepared.brain, _MASK_COLOUR)):
        inside = _planes(mask)
        picture[inside & ~ndimage.binary_erosion(inside)] = colour
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "JPEG", quality=80, subsampling=0)
    return content.getvalue()


def _planes(voxels: np.ndarray) -> np.ndarray:
    """Axial, coronal and sagittal, side by side, with the subject's right on the left."""
    planes = voxels[-15:15:-1, 15:-15, 87], voxels[-15:15:-1, 114], voxels[90, 15:-15]
    height = planes[0].shape[1]
    upright = [np.rot90(plane) for plane in planes]
    return np.hstack([np.pad(plane, ((0, height - len(plane)), (0, 0))) for plane in upright])
