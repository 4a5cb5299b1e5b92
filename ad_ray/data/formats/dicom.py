"""DICOM slices, series and multi-frame files to oriented voxels."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydicom import Dataset

from ad_ray.data.decode import require_usable_size
from ad_ray.data.formats.dicom_file import read_frames, read_tags, shape_of
from ad_ray.data.formats.part import Part, require_few_voxels
from ad_ray.data.formats.volume import Volume
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError

MAX_FRAMES = 2048
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])
_AXIAL = (1, 0, 0, 0, 1, 0)
_UNEVENNESS = 0.2  # Of a step: above rounding in the tags, below a missing slice.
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
        return tuple(map(float, self.get("PlanePositionSequence", "ImagePositionPatient") or ()))

    def orientation(self) -> Any:
        return self.get("PlaneOrientationSequence", "ImageOrientationPatient")

    def measure(self, keyword: str) -> Any:
        return self.get("PixelMeasuresSequence", keyword)

    def steps(self) -> np.ndarray:
        """To the next row and to the next column, in LPS millimetres."""
        directions = np.array(self.orientation() or _AXIAL, float).reshape(2, 3)[::-1]
        return directions * np.array(self.measure("PixelSpacing") or (1, 1), float)[:, None]

    def brightness(self, stored: np.ndarray) -> np.ndarray:
        slope = self.get("PixelValueTransformationSequence", "RescaleSlope") or 1
        intercept = self.get("PixelValueTransformationSequence", "RescaleIntercept") or 0
        values = stored.astype(np.float32) * float(slope) + float(intercept)
        return -values if self.tags.PhotometricInterpretation == "MONOCHROME1" else values


def peek(content: bytes) -> Part:
    tags = read_tags(content)
    return replace(_describe(tags), tags=len(tags))


def _describe(tags: Dataset) -> Part:
    shape, first = shape_of(tags), _Frame(tags)
    patient = sys.intern(str(tags.get("PatientID") or "").strip())
    if shape[0] > 1:
        return Part("dicom", shape, patient, note="" if _is_placed(first) else _NO_GEOMETRY)
    if not _is_placed(first):
        return Part(
            "dicom", shape[1:], patient, note="" if first.orientation() else _NO_ORIENTATION
        )
    series = sys.intern(str(tags.get("SeriesInstanceUID") or ""))
    return Part("dicom", shape[1:], patient, series, first.position())


def read(contents: Sequence[bytes]) -> Volume:
    """One file, or the files of one series in any order."""
    _require_few_frames(len(contents))
    frames: list[_Frame] = []
    shapes, series = [], set()
    for content in contents:
        tags = read_tags(content)
        shapes.append(shape := shape_of(tags))
        _require_few_frames(len(frames) + shape[0])
        require_few_voxels((len(frames) + shape[0], *shape[1:]))
        require_usable_size(*shape[1:])
        if "MOSAIC" in (tags.get("ImageType") or ()):
            raise UnsupportedFormatError("the file is a Siemens mosaic; convert it with dcm2niix")
        if shape != shapes[0]:
            raise BadImageError("the series' slices differ in size")
        series.add(_describe(tags).series)
        if len(series) > 1:
            raise BadImageError("the files are not one series")
        frames += [_Frame(tags, index) for index in range(shape[0])]

    order, steps = _stack(frames)
    # A file at a time, so that a series' stored values are never all in memory.
    stored = (pixels for content in contents for pixels in read_frames(content, shapes[0]))
    voxels = np.empty((len(frames), *shapes[0][1:]), np.float32)
    for level, frame, pixels in zip(np.argsort(order), frames, stored, strict=True):
        voxels[level] = frame.brightness(pixels)
    return Volume(voxels, _LPS_TO_RAS @ steps.T)


def _require_few_frames(count: int) -> None:
    if count > MAX_FRAMES:
        raise TooLargeError(f"the series has more than {MAX_FRAMES:,} slices")


def _is_placed(frame: _Frame) -> bool:
    """In a multi-frame file, the header's one position says nothing of the other frames."""
    each_placed = shape_of(frame.tags)[0] == 1 or "PerFrameFunctionalGroupsSequence" in frame.tags
    return bool(each_placed and frame.orientation() and frame.position())


def _stack(frames: list[_Frame]) -> tuple[Sequence[int], np.ndarray]:
    """The frames' order in space, and the steps to the next frame, row and column."""
    first = frames[0]
    in_plane = first.steps()
    normal = np.cross(in_plane[1], in_plane[0])
    normal /= np.linalg.norm(normal)
    if len(frames) == 1:
        return [0], np.vstack([normal * np.linalg.norm(in_plane[0]), in_plane])
    if not _is_placed(first) and first.tags is frames[-1].tags:
        gap = first.measure("SpacingBetweenSlices") or first.measure("SliceThickness") or 1
        return range(len(frames)), np.vstack([normal * abs(float(gap)), in_plane])

    if not all(map(_is_placed, frames)):
        raise BadImageError("some of the series' slices have no position")
    if not np.allclose([frame.steps() for frame in frames], in_plane, atol=0.01):
        raise BadImageError("the series' slices differ in plane or pixel size, as a localizer's do")
    positions = np.array([frame.position() for frame in frames])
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
    # The lowest frame's steps, so that the order of the files cannot matter.
    return order, np.vstack([moves.mean(axis=0), frames[order[0]].steps()])
