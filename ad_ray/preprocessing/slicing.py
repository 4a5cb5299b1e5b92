"""From a whole scan to each view's images. Training, prediction and serving all come here."""

from collections.abc import Iterable, Sequence
from typing import TypeGuard

import numpy as np

from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.limits import refusing_damage
from ad_ray.data.scans import SLICES_A_VOLUME, PictureScan, Scan, VolumeScan, is_volume
from ad_ray.errors import BadImageError
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.preprocessing.t1.chain import is_prepared, is_stripped, prepare_t1
from ad_ray.preprocessing.t1.frame import axial_slices
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.template import AFFINE
from ad_ray.preprocessing.view_registry import View, get_view
from ad_ray.preprocessing.volumes import prepare_volume
from ad_ray.recipes.schema import AXIAL


class ViewImages(dict[str, list[np.ndarray]]):
    """By the view's name: its uint8 images of one scan."""

    prepared: PreparedScan | None = None  # What they were cut from, if the chain made it.


class RefusedScanError(BadImageError):
    """A scan that quality control refused. `prepared` is fit only for a preview."""

    def __init__(self, prepared: PreparedScan) -> None:
        super().__init__(prepared)
        self.prepared = prepared

    def __str__(self) -> str:
        return self.prepared.refusal


def is_whole_volume(scan: Scan) -> TypeGuard[VolumeScan]:
    """Tell whether a scan is more than a single slice."""
    return isinstance(scan, VolumeScan) and is_volume(scan.voxels.shape)


def may_have_face(scan: Scan) -> bool:
    """Tell whether a scan is a volume with its skull on."""
    with refusing_damage():
        return is_whole_volume(scan) and not (is_prepared(scan) or is_stripped(scan))


def is_own_preparation(scan: VolumeScan) -> bool:
    """Tell whether a volume was stripped, and by another program than `ad-ray prepare`."""
    with refusing_damage():
        return is_stripped(scan) and not is_prepared(scan)


def apply_chain(
    scan: VolumeScan, names: Iterable[str], chain: ChainSettings, device: str = "cpu"
) -> ViewImages:
    """Prepare a whole volume, and make each named view's images. Raises BadImageError."""
    return views_of_prepared(prepare_t1(scan, device), names, chain)


def views_of_prepared(
    prepared: PreparedScan, names: Iterable[str], chain: ChainSettings
) -> ViewImages:
    """Make each named view's images of a scan that the chain prepared. Raises BadImageError.

    The axial view is in the papers' frame. Any other gets the volume on the template's grid, where
    one box holds the same part of every brain.
    """
    if prepared.refusal:
        raise RefusedScanError(prepared)
    images = ViewImages({AXIAL: list(axial_slices(prepared, chain.outline))})
    if others := [name for name in names if name != AXIAL]:
        images |= apply_views(VolumeScan(prepared.voxels.astype(np.float32), AFFINE), others)
    images.prepared = prepared
    return images


def apply_views(scan: Scan, names: Iterable[str]) -> ViewImages:
    """Make each named view's images of a scan as it is, without the chain. Raises BadImageError.

    Every view gives SLICES_A_VOLUME images of a volume, and one of a single slice. A volume's
    voxels are overwritten, so ask for all its views in one call.
    """
    views = list(map(get_view, dict.fromkeys(names)))
    if isinstance(scan, PictureScan):
        _require_single_slices_taken(views)
        return ViewImages({view.name: [scan.pixels] for view in views})
    if not (is_whole := is_volume(scan.voxels.shape)):
        _require_single_slices_taken(views)
    with refusing_damage():
        volume = prepare_volume(scan)
    # Absurd geometry makes a view's arithmetic fail. Any other error is a fault in the view.
    with refusing_damage((ValueError, ArithmeticError)):
        return ViewImages({view.name: _checked(view, view.cut(volume), is_whole) for view in views})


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
    """Decode one scan's files to its axial view, without the chain."""
    return apply_views(decode_scan(contents), [AXIAL])[AXIAL]
