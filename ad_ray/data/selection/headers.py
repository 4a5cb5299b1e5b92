"""What a DICOM header, or the JSON sidecar that dcm2niix makes of it, says that an image is."""

import json
import re
from collections.abc import Callable
from typing import Any

from ad_ray.data.selection.kinds import Kind
from ad_ray.data.selection.names import Clue, clue_in

_IMAGE_TYPES = {
    Kind.LOCALIZER: {"LOCALIZER"},
    Kind.SCREENSHOT: {"SCREEN SAVE", "SCREENSAVE", "CSA REPORT"},
    Kind.COMPUTED: {"P", "PHASE", "PHASE MAP", "T1 MAP", "T2 MAP", "MIP", "PROJECTION IMAGE"},
    Kind.DIFFUSION: {"DIFFUSION", "ADC", "TRACEW"},
    Kind.FUNCTIONAL: {"FMRI", "PERFUSION", "ASL", "MOSAIC"},
}
_ACQUISITION_CONTRASTS = {
    "T2": Kind.T2,
    "T2_STAR": Kind.SUSCEPTIBILITY,
    "PROTON_DENSITY": Kind.PROTON_DENSITY,
    "FLUID_ATTENUATED": Kind.FLAIR,
    "DIFFUSION": Kind.DIFFUSION,
    "PERFUSION": Kind.FUNCTIONAL,
    "TOF": Kind.ANGIOGRAM,
    "T1": Kind.T1,
}
# In milliseconds. T1 scans have echoes under 30, and FLAIR inverts for 1,800 or more.
_T2_ECHO, _T2_STAR_ECHO, _SHORT_ECHO = 60, 18, 10
_FLAIR_INVERSION, _LONG_REPETITION = 1500, 1800


def kind_in_header(get: Callable[[str], Any], milliseconds: float = 1) -> Kind:
    """Tell an image's kind from its tags, which `get` gives by their DICOM keyword.

    Args:
        milliseconds: The unit of the header's times.
    """

    def words(keyword: str) -> set[str]:
        value = get(keyword) or ()
        values = re.split(r"[\\_]", value) if isinstance(value, str) else value
        return {str(one).strip().upper() for one in values}

    def time(keyword: str) -> float:
        try:
            return float(get(keyword)) * milliseconds
        except (TypeError, ValueError):
            return 0

    if words("Modality") - {"MR", "OT", "SC"}:
        return Kind.NOT_MRI
    image_type = words("ImageType") | words("ComplexImageComponent")
    if kind := next((kind for kind, types in _IMAGE_TYPES.items() if types & image_type), None):
        return kind
    echo, inversion = time("EchoTime"), time("InversionTime")
    timed = _by_timing(words("ScanningSequence"), echo, time("RepetitionTime"), inversion)
    described = clue_in(str(get("SeriesDescription") or ""))
    if described.is_sure:
        return described.kind
    if echo >= _T2_ECHO:
        return timed
    if described.kind == Kind.FLAIR:  # With so short an echo it is GE's "T1 FLAIR".
        return Kind.T1 if echo else Kind.UNKNOWN
    if described.kind not in (Kind.T1, Kind.T2):  # "WM nulled MPRAGE" is no tissue map.
        described = Clue()
    stated = _ACQUISITION_CONTRASTS.get(str(get("AcquisitionContrast")))
    # Not ProtocolName: some scanners give one to all the series of a study.
    return described.kind or stated or timed


def _by_timing(sequence: set[str], echo: float, repetition: float, inversion: float) -> Kind:
    if "EP" in sequence and not inversion:
        return Kind.OTHER_CONTRAST
    if echo >= _T2_ECHO:
        return Kind.FLAIR if inversion >= _FLAIR_INVERSION else Kind.T2
    if "GR" in sequence and echo >= _T2_STAR_ECHO:
        return Kind.SUSCEPTIBILITY
    if "GR" in sequence and 0 < echo < _SHORT_ECHO and 0 < inversion < _FLAIR_INVERSION:
        return Kind.T1
    if sequence == {"SE"} and repetition >= _LONG_REPETITION and not inversion:
        return Kind.PROTON_DENSITY
    return Kind.UNKNOWN


def kind_in_sidecar(content: bytes) -> Kind:
    """Read a BIDS sidecar, whose times are in seconds. Any other file says nothing."""
    try:
        return kind_in_header(json.loads(content).get, milliseconds=1000)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return Kind.UNKNOWN
