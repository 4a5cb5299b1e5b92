"""What one file's header says."""

from dataclasses import dataclass

from ad_ray.data.selection.kinds import Kind


@dataclass(frozen=True, slots=True)
class FileInfo:
    """Enough to group files into scans, and to know their size before decoding them."""

    kind: str  # "picture", "nifti", "mgh", "header" (of a pair), "dicom" or "other" (an .img?).
    shape: tuple[int, ...] = ()
    patient: str = ""
    series: str = ""  # Only of a DICOM file that holds one slice and says where it lies.
    position: tuple[float, ...] = ()
    note: str = ""
    tile_pixels: int = 0  # Of a TIFF.
    is_deep: bool = False  # Of a picture: whether it has more than 8 bits.
    header: Kind = Kind.UNKNOWN  # What a DICOM header says that the image is.
    person: str = ""  # A hash of the patient's name and birth date, for pseudonyms.
    age: float | None = None  # In whole years, from a DICOM header.
    day: int = 0  # The ordinal of a DICOM study's date, for matching only: never show or store it.
    scanner: str = ""  # Its maker, model and field strength, from a DICOM header.
