"""What an image can be. Reasons use only these words, and so never quote a header."""

from enum import StrEnum


class Kind(StrEnum):
    """Each value completes "being ..."."""

    UNKNOWN = ""
    T1 = "a T1 scan"
    T2 = "a T2 scan"
    FLAIR = "a FLAIR scan"
    PROTON_DENSITY = "a proton-density scan"
    OTHER_CONTRAST = "a scan with another contrast than T1"
    SUSCEPTIBILITY = "a T2* or susceptibility scan"
    DIFFUSION = "a diffusion scan"
    FUNCTIONAL = "a functional or perfusion scan"
    ANGIOGRAM = "an angiogram"
    NOT_MRI = "PET, CT or another scan that is not MRI"
    LOCALIZER = "a localizer"
    CALIBRATION = "a calibration scan or field map"
    COMPUTED = "a phase image, projection or other computed map"
    MASK = "a mask or segmentation"
    TISSUE_MAP = "a tissue map"
    SCREENSHOT = "a screenshot or preview"
    NO_IMAGE = "a report or other DICOM object with no image"
