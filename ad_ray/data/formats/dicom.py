"""Read DICOM slices, series and multi-frame files."""

import hashlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pydicom import Dataset

from ad_ray.data.ages import header_age, header_date
from ad_ray.data.formats.dicom_file import holds_no_image, read_frames, read_tags, shape_of
from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.limits import refusing_damage, require_few_voxels, require_usable_size
from ad_ray.data.scans import VolumeScan
from ad_ray.data.selection.headers import kind_in_header
from ad_ray.data.selection.kinds import Kind
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError

MAX_FRAMES = 2048
_LONGEST_SCANNER = 80
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])
_AXIAL = (1, 0, 0, 0, 1, 0)
_UNEVENNESS = 0.2  # Of a step: above rounding in the tags, below a missing slice.
# Where a multi-frame file keeps what other files have at the top of the header.
_IN_GROUPS = {
    "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
    "RepetitionTime": ("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
    "InversionTime": ("MRModifierSequence", "InversionTimes"),
}
_NO_ORIENTATION = "its header gives no orientation, so it is taken as axial, stored front first"
_NO_GEOMETRY = (
    "its header does not place its frames, so they are taken as axial, stored front first, "
    "from bottom to top"
)


@dataclass(frozen=True)
class _Frame:
    """The tags of one frame, whether in its file's header or in a functional group."""

    tags: Dataset
    index: int = 0

    def get(self, group: str, keyword: str) -> Any:
        own = self.tags.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.tags.get("SharedFunctionalGroupsSequence") or []
        holders = [*own[self.index : self.index + 1], *shared[:1]]
        sources = [holder[group][0] for holder in holders if holder.get(group)]
        values = (source.get(keyword) for source in [*sources, self.tags])
        return next((value for value in values if value not in (None, "")), None)

    def position(self) -> tuple[float, ...]:
        values = self.get("PlanePositionSequence", "ImagePositionPatient") or ()
        return tuple(map(float, values[:3]))

    def orientation(self) -> Any:
        return self.get("PlaneOrientationSequence", "ImageOrientationPatient")

    def measure(self, keyword: str) -> Any:
        return self.get("PixelMeasuresSequence", keyword)

    def steps(self) -> np.ndarray:
        """To the next row and to the next column, in LPS millimetres."""
        directions = np.array(self.orientation() or _AXIAL, float).reshape(2, 3)[::-1]
        return directions * np.array(self.measure("PixelSpacing") or (1, 1), float)[:, None]

    def plane(self) -> "_Plane":
        sign = -1 if self.tags.get("PhotometricInterpretation") == "MONOCHROME1" else 1
        slope = self.get("PixelValueTransformationSequence", "RescaleSlope") or 1
        intercept = self.get("PixelValueTransformationSequence", "RescaleIntercept") or 0
        position = self.position() if _is_placed(self) else ()
        return _Plane(position, self.steps(), sign * float(slope), sign * float(intercept))


@dataclass(frozen=True)
class _Plane:
    """All that is kept of a frame's tags: a series' headers can outweigh its voxels."""

    position: tuple[float, ...]  # Empty if the header does not place it.
    steps: np.ndarray
    slope: float
    intercept: float


def peek(content: bytes) -> FileInfo:
    """Read the header alone."""
    if holds_no_image(content):
        return FileInfo("dicom", header=Kind.NO_IMAGE)
    tags = read_tags(content)
    shape, first = shape_of(tags), _Frame(tags)
    person = hashlib.sha256(
        f"{tags.get('PatientName')}/{tags.get('PatientBirthDate')}".encode(errors="replace")
    )
    born, scanned = (header_date(_tag(first, name)) for name in ("PatientBirthDate", "StudyDate"))
    info = partial(
        FileInfo,
        "dicom",
        patient=sys.intern(str(tags.get("PatientID") or "").strip()),
        header=_kind(first),
        person=sys.intern(person.hexdigest()),
        age=header_age(_tag(first, "PatientAge"), born, scanned),
        day=scanned.toordinal() if scanned else 0,
        scanner=sys.intern(_scanner(first)),
    )
    if shape[0] > 1:
        return info(shape, note="" if _is_placed(first) else _NO_GEOMETRY)
    if not _is_placed(first):
        return info(shape[1:], note="" if first.orientation() else _NO_ORIENTATION)
    return info(shape[1:], series=sys.intern(_series_of(tags)), position=first.position())


def _series_of(tags: Dataset) -> str:
    is_placed_slice = shape_of(tags)[0] == 1 and _is_placed(_Frame(tags))
    return str(tags.get("SeriesInstanceUID") or "") if is_placed_slice else ""


def _tag(first: _Frame, keyword: str) -> Any:
    try:
        own = first.tags.get(keyword)
        return first.get(*_IN_GROUPS[keyword]) if keyword in _IN_GROUPS and not own else own
    except Exception:  # A tag that cannot be parsed says nothing, and the pixels may be sound.
        return None


def _scanner(first: _Frame) -> str:
    """The kind of machine. Its serial number and its station's name would identify a clinic."""
    words = [str(_tag(first, name) or "") for name in ("Manufacturer", "ManufacturerModelName")]
    if isinstance(tesla := _tag(first, "MagneticFieldStrength"), float) and tesla > 0:
        words.append(f"{tesla:.2g}T")
    return " ".join(re.findall(r"[\w.+-]+", " ".join(words)))[:_LONGEST_SCANNER]


def _kind(first: _Frame) -> Kind:
    get = partial(_tag, first)
    is_grey = str(get("PhotometricInterpretation") or "MONOCHROME").startswith("MONOCHROME")
    is_text = get("BurnedInAnnotation") == "YES" and not _is_placed(first)
    kind = kind_in_header(get)
    return Kind.SCREENSHOT if kind in (Kind.T1, Kind.UNKNOWN) and (is_text or not is_grey) else kind


@refusing_damage(instead="its DICOM header or pixels cannot be decoded")
def read(contents: Sequence[bytes]) -> VolumeScan:
    """Read one file, or the files of one series in any order, as (frames, rows, columns)."""
    _require_few_frames(len(contents))
    planes: list[_Plane] = []
    shapes, series = [], set()
    for content in contents:
        tags = read_tags(content)
        shapes.append(shape := shape_of(tags))
        _require_few_frames(len(planes) + shape[0])
        require_few_voxels((len(planes) + shape[0], *shape[1:]))
        require_usable_size(*shape[1:])
        if "MOSAIC" in (tags.get("ImageType") or ()):
            raise UnsupportedFormatError("the file is a Siemens mosaic; convert it with dcm2niix")
        if shape != shapes[0]:
            raise BadImageError("the series' slices differ in size")
        series.add(_series_of(tags))
        if len(series) > 1:
            raise BadImageError("the files are not one series")
        planes += [_Frame(tags, index).plane() for index in range(shape[0])]

    order, steps = _stack(planes, _Frame(tags) if len(contents) == 1 else None)
    # A file at a time, so that a series' stored values are never all in memory.
    stored = (pixels for content in contents for pixels in read_frames(content, shapes[0]))
    voxels = np.empty((len(planes), *shapes[0][1:]), np.float32)
    for level, plane, pixels in zip(np.argsort(order), planes, stored, strict=True):
        voxels[level] = pixels
        if (plane.slope, plane.intercept) != (1, 0):
            voxels[level] = voxels[level] * plane.slope + plane.intercept
    origin = planes[order[0]].position
    affine = np.eye(4)
    affine[:3, :3] = _LPS_TO_RAS @ steps.T
    affine[:3, 3] = _LPS_TO_RAS @ origin if len(origin) == 3 else 0
    return VolumeScan(voxels, affine)


def _require_few_frames(count: int) -> None:
    if count > MAX_FRAMES:
        raise TooLargeError(f"the series has more than {MAX_FRAMES:,} slices")


def _is_placed(frame: _Frame) -> bool:
    """In a multi-frame file, the header's one position says nothing of the other frames."""
    each_placed = shape_of(frame.tags)[0] == 1 or "PerFrameFunctionalGroupsSequence" in frame.tags
    return bool(each_placed and frame.orientation() and frame.position())


def _stack(planes: list[_Plane], sole_file: _Frame | None) -> tuple[Sequence[int], np.ndarray]:
    """The planes' order in space, and the steps to the next plane, row and column."""
    in_plane = planes[0].steps
    normal = np.cross(in_plane[1], in_plane[0])
    normal /= np.linalg.norm(normal)
    if len(planes) == 1:
        return [0], np.vstack([normal * np.linalg.norm(in_plane[0]), in_plane])
    if sole_file and not planes[0].position:
        gap = sole_file.measure("SpacingBetweenSlices") or sole_file.measure("SliceThickness") or 1
        return range(len(planes)), np.vstack([normal * abs(float(gap)), in_plane])

    if not all(plane.position for plane in planes):
        raise BadImageError("some of the series' slices have no position")
    if not np.allclose([plane.steps for plane in planes], in_plane, atol=0.01):
        raise BadImageError("the series' slices differ in plane or pixel size, as a localizer's do")
    positions = np.array([plane.position for plane in planes])
    order = np.argsort(positions @ normal).tolist()
    moves = np.diff(positions[order], axis=0)
    if (moves @ normal).min() < 0.01:
        raise BadImageError(
            "the series has several images at one position (echoes, time points or copies); "
            "keep one at each"
        )
    usual = np.median(moves, axis=0)
    if np.linalg.norm(moves - usual, axis=1).max() > _UNEVENNESS * np.linalg.norm(usual):
        raise BadImageError("the series' slices are unevenly spaced, so some are missing")
    # The lowest plane's steps, so that the order of the files cannot matter.
    return order, np.vstack([moves.mean(axis=0), planes[order[0]].steps])
