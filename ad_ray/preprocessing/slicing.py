"""From a whole scan to each view's images. Training, prediction and serving all come here."""

from collections.abc import Iterable, Sequence

import numpy as np

from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.limits import refusing_damage
from ad_ray.data.scans import SLICES_A_VOLUME, PictureScan, Scan, is_volume
from ad_ray.errors import BadImageError
from ad_ray.preprocessing.view_registry import View, get_view
from ad_ray.preprocessing.volumes import prepare_volume
from ad_ray.recipes.schema import AXIAL

ViewImages = dict[str, list[np.ndarray]]  # By the view's name: its uint8 images of one scan.


def apply_views(scan: Scan, names: Iterable[str]) -> ViewImages:
    """Make each named view's images of a scan. Raises BadImageError.

    Every view gives SLICES_A_VOLUME images of a volume, and one of a single slice. A volume's
    voxels are overwritten, so ask for all its views in one call.
    """
    views = list(map(get_view, dict.fromkeys(names)))
    if isinstance(scan, PictureScan):
        _require_single_slices_taken(views)
        return {view.name: [scan.pixels] for view in views}
    if not (is_whole := is_volume(scan.voxels.shape)):
        _require_single_slices_taken(views)
    with refusing_damage():
        volume = prepare_volume(scan)
    # Absurd geometry makes a view's arithmetic fail. Any other error is a fault in the view.
    with refusing_damage((ValueError, ArithmeticError)):
        return {view.name: _checked(view, view.cut(volume), is_whole) for view in views}


def _require_single_slices_taken(views: Iterable[View]) -> None:
    """Raise BadImageError if one of these views needs a whole volume."""
    for view in views:
        if not view.takes_single_slices:
            raise BadImageError(
                f"the scan is a single slice, and the {view.name} view needs a whole volume; "
                "give a NIfTI file or a DICOM series"
            )


def _checked(view: View, images: np.ndarray, is_whole: bool) -> list[np.ndarray]:
    """Any other number of images would put later scans' pixels under the wrong labels."""
    promised = (SLICES_A_VOLUME, *view.shape) if is_whole else (1, *images.shape[-2:])
    if images.shape != promised or images.dtype != np.uint8:
        raise BadImageError(
            f"the {view.name} view gave {images.dtype} {images.shape}, "
            f"and must give uint8 {promised}"
        )
    return list(np.ascontiguousarray(images))


def decode_slices(contents: Sequence[bytes]) -> list[np.ndarray]:
    """Decode one scan's files to the slices that people are shown: its axial view."""
    return apply_views(decode_scan(contents), [AXIAL])[AXIAL]
